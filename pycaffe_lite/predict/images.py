"""The images that a user names: files, arrays, a folder, a list or a database."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np

from pycaffe_lite.data.feed import open_list
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.databases import is_database
from pycaffe_lite.formats.folders import find_images
from pycaffe_lite.formats.images import IMAGE_SUFFIXES
from pycaffe_lite.formats.lists import ImageList, number_classes
from pycaffe_lite.formats.paths import StrPath

log = logging.getLogger(__name__)

Images: TypeAlias = StrPath | ImageList | np.ndarray | Sequence[StrPath | np.ndarray]
Found: TypeAlias = Path | ImageList | np.ndarray | Sequence[StrPath | np.ndarray]


def find(images: Images, class_names: list[str] | None, root: StrPath = "") -> Found:
    """Work out what `images` is; a Path is a database. Folders and words get their labels from `class_names`."""
    if isinstance(images, str | os.PathLike):
        images = [images]
    if isinstance(images, np.ndarray):
        return images[None] if images.ndim == 2 or (images.ndim == 3 and images.shape[2] in (1, 3)) else images
    if isinstance(images, ImageList) or len(images) != 1 or isinstance(path := images[0], np.ndarray):
        return images
    if is_database(path):
        return Path(path)
    if Path(path).is_dir():
        return _folder(os.fspath(path), class_names)
    if not Path(path).exists():
        raise CaffeError(f"There is no image, folder or list {path}. Check the path.")
    if Path(path).suffix.lower() in IMAGE_SUFFIXES:
        return images
    return open_list(os.fspath(path), os.fspath(root), class_names)


def _folder(root: str, class_names: list[str] | None) -> ImageList:
    names = find_images(root)
    folders = [name.partition("/")[0] for name in names if "/" in name]
    if len(folders) < len(names):
        return ImageList(root, names, None, class_names)
    if class_names is None and all(map(str.isdecimal, folders)):
        return ImageList(root, names, list(map(int, folders)))
    try:
        numbers, _ = number_classes(dict.fromkeys(folders, root), class_names or [])
    except CaffeError as error:
        log.warning("The folders are not taken as labels. %s", error if class_names else "For that, give --classes.")
        return ImageList(root, names, None, class_names)
    return ImageList(root, names, [numbers[folder] for folder in folders], class_names)
