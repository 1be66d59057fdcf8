"""pycaffe-lite run"""

import runpy
import sys
import traceback
from pathlib import Path

from pycaffe_lite.cli.command import BaseCommand, argument
from pycaffe_lite.errors import CaffeError


class Command(BaseCommand):
    """Run a Python script in which `import caffe` gives pycaffe-lite. All that follows the script's name is its own.

    Example:
      pycaffe-lite run --threads=2 classify.py cat.jpg --gpu
    """

    script: str = argument("The Python file.")
    arguments: list[str] = argument("The script's own arguments and flags.", [])

    @staticmethod
    def fence(words: list[str]) -> list[str]:
        for position, word in enumerate(words):
            if word == "--":
                break
            if not word.startswith("-") and words[position - 1 : position] not in (["--threads"], ["-threads"]):
                return [*words[:position], "--", *words[position:]]
        return words

    def run(self) -> int:
        from pycaffe_lite.compat.alias import install_as_caffe

        script = Path(self.script)
        if not script.is_file():
            raise CaffeError(f"There is no script {script}. Check the path.")
        install_as_caffe(children=True)
        sys.argv[:] = [self.script, *self.arguments]
        sys.path.insert(0, str(script.resolve().parent))
        try:
            runpy.run_path(self.script, run_name="__main__")
        except Exception as error:
            # As Python would show it: from the script's own frame on.
            frames = error.__traceback__
            while frames and frames.tb_frame.f_code.co_filename != self.script:
                frames = frames.tb_next
            traceback.print_exception(type(error), error, frames)
            return 1
        return 0
