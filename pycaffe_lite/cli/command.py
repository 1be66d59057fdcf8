'''What a subcommand is. To add one, give it a row in `main.COMMANDS` and a module of the same name:

    class Command(BaseCommand):
        """What it does, and an example. This text is its --help."""

        source: str = argument("The file to read.")
        passes: int = flag("How many passes to average.", 1, minimum=1)

        def run(self) -> None:
            from pycaffe_lite.heavy import work  # Imported here, so that --help stays quick.

            work(self.source, self.passes)

A field is a str, Path, int, float, bool or Literal, optionally `| None`, or a list of one of those. A field with no
default is required. A list flag may be repeated or hold commas; a list argument takes all the remaining words.
Commands share flags by inheriting from a class that holds them.
'''

import copy
import dataclasses
from typing import Any, dataclass_transform


def flag(help: str, default: Any = dataclasses.MISSING, *, minimum: float | None = None) -> Any:
    """Declare a `--name=value` flag."""
    return _field(default, help=help, minimum=minimum, positional=False)


def argument(help: str, default: Any = dataclasses.MISSING) -> Any:
    """Declare a positional argument."""
    return _field(default, help=help, minimum=None, positional=True)


def _field(default: Any, **metadata: Any) -> Any:
    if isinstance(default, list):
        return dataclasses.field(default_factory=lambda: copy.copy(default), metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


@dataclass_transform(kw_only_default=True)
@dataclasses.dataclass(kw_only=True)
class BaseCommand:
    """A subcommand: its fields are its arguments and flags."""

    threads: int | None = flag(
        "How many threads to use. Default: every core that this process may use.", None, minimum=1
    )

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, kw_only=True)

    @staticmethod
    def fence(words: list[str]) -> list[str]:
        """Put `--` before the words that are another program's, and so must not be read as flags."""
        return words

    def run(self) -> int | None:
        """Do the work, and return the exit status if it is not 0."""
        raise NotImplementedError
