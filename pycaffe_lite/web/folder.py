"""The working folder, outside which the page reads and writes nothing."""

import os
from pathlib import Path

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.databases import is_database
from pycaffe_lite.formats.paths import StrPath

_KINDS = {
    "nets": (".prototxt", ".pbtxt"),
    "weights": (".caffemodel", ".caffemodel.h5"),
    "means": (".binaryproto",),
    "data": (".txt", ".csv"),
}
_DEEPEST, _MOST_LISTED = 4, 500


class Folder:
    def __init__(self, root: StrPath) -> None:
        self.root = Path(os.path.realpath(root))
        if not self.root.is_dir():
            raise CaffeError(f"{root} is not a folder. Give the one that holds your models and their data.")

    def holds(self, name: StrPath) -> bool:
        return "\0" not in str(name) and Path(os.path.realpath(self.root / name)).is_relative_to(self.root)

    def path(self, name: StrPath) -> Path:
        """Where `name` is, unless it leads out of the folder, by itself or through a link."""
        if not self.holds(name):
            raise CaffeError(
                f"{name} leads outside the working folder, where this page reads nothing. "
                "Copy it in, choose other data, or start the page in a folder that holds it."
            )
        return self.root / name

    def listing(self) -> dict[str, list[str]]:
        """The files that can be chosen, by kind."""
        found: dict[str, list[str]] = {kind: [] for kind in _KINDS}
        for place, folders, files in os.walk(self.root):
            here = Path(place).relative_to(self.root)
            folders[:] = sorted(name for name in folders if not name.startswith(".") and len(here.parts) < _DEEPEST)
            if is_database(place):
                found["data"].append(here.as_posix())
                continue
            for kind, endings in _KINDS.items():
                named = (here / name for name in sorted(files) if name.lower().endswith(endings))
                found[kind] += [name.as_posix() for name in named if self.holds(name)]
        found["nets"] = [name for name in found["nets"] if "solver" not in Path(name).name.lower()]
        found["data"] = [name for name in found["data"] if not name.endswith("_metrics.csv")]
        return {kind: names[:_MOST_LISTED] for kind, names in found.items()}
