"""Folders of images, read as lists."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.images import IMAGE_SUFFIXES
from pycaffe_lite.formats.lists import ImageList, number_classes
from pycaffe_lite.formats.paths import StrPath

log = logging.getLogger(__name__)

_SYSTEM_FILES = frozenset({"__MACOSX", "Thumbs.db", "desktop.ini"})


def find_images(root: StrPath) -> list[str]:
    """Return the images anywhere under `root`, as sorted relative names. Hidden files are left out."""
    if not Path(root).is_dir():
        raise CaffeError(f"There is no folder {root}. Check the path.")
    names: list[str] = []
    others: list[str] = []

    def visit(folder: Path, prefix: str, above: frozenset[Path]) -> None:
        with os.scandir(folder) as entries:
            visible = [entry for entry in entries if entry.name[0] != "." and entry.name not in _SYSTEM_FILES]
        for entry in visible:
            if not entry.is_dir():
                is_image = entry.name[entry.name.rfind(".") :].lower() in IMAGE_SUFFIXES
                (names if is_image else others).append(prefix + entry.name)
            elif (child := Path(entry).resolve()) not in above:  # a link may lead back up
                visit(child, f"{prefix}{entry.name}/", above | {child})

    visit(Path(root), "", frozenset({Path(root).resolve()}))
    if not names:
        raise CaffeError(f"There are no images in {root}. Their names must end in .jpg, .png or the like.")
    if others:
        log.info("Left out %d file(s) in %s that are not named as images, such as %s.", len(others), root, min(others))
    return sorted(names)


def read_image_folder(root: StrPath, class_names: Sequence[str] | None = None) -> ImageList:
    """Read `root`/CLASS/image as labelled images, or `root`/image as unlabelled ones."""
    names = find_images(root)
    known = None if class_names is None else list(class_names)
    loose = [name for name in names if "/" not in name]
    if len(loose) == len(names):
        return ImageList(os.fspath(root), names, None, known)
    if loose:
        raise CaffeError(
            f"{root} has class folders, but {loose[0]} is in none of them. Move it, or give a list of the images."
        )
    classes = [name.partition("/")[0] for name in names]
    numbers, known = number_classes(dict.fromkeys(classes, os.fspath(root)), known)
    return ImageList(os.fspath(root), names, [numbers[name] for name in classes], known)
