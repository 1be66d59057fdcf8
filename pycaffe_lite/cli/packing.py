"""What the two packing commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pycaffe_lite.cli.command import BaseCommand, argument, flag
from pycaffe_lite.cli.parsing import UsageError

if TYPE_CHECKING:
    from pycaffe_lite.data.packing import CompactFormat, DatumFormat


class PackingCommand(BaseCommand):
    root: str = argument("The folder that holds the images.")
    listfile: str | None = argument(
        "A file with an image and its label on each line. Without it, each folder in ROOT is a class, and images "
        "directly in ROOT are unlabelled.",
        None,
    )
    db: str = argument("The database to make.")
    backend: Literal["leveldb", "lmdb"] = flag("The kind of database.", "leveldb")
    shuffle: bool | None = flag("Store the images in random order. Default: only when packing class folders.", None)
    classes: str | None = flag(
        "The class names in label order: a file with one on each line, a sample submission, or a database packed "
        "earlier. Default: sorted by name.",
        None,
    )
    valid_db: str | None = flag("Hold out a share of each class, and pack it as this second database.", None)
    valid_fraction: float | None = flag("That share. Default: 0.1.", None)
    random_seed: int = flag("Decides the shuffle and the split.", 0)
    skip_bad: bool = flag("Leave out missing and damaged images, in place of stopping.", False)
    gray: bool = flag("Store the images as grey.", False)
    resize_height: int = flag("Stretch the images to this height.", 0, minimum=0)
    resize_width: int = flag("Stretch the images to this width.", 0, minimum=0)

    def pack(self, form: "CompactFormat | DatumFormat") -> None:
        from pycaffe_lite.data import packing
        from pycaffe_lite.formats.folders import read_image_folder
        from pycaffe_lite.formats.lists import read_image_list
        from pycaffe_lite.simd.threads import thread_count

        if self.listfile is None and Path(self.db).is_file():
            raise UsageError(f"Missing DB: {self.db} is a file, so it was taken for the list.")
        if self.valid_fraction is not None and not self.valid_db:
            raise UsageError("--valid_fraction needs --valid_db, to name the second database.")
        if self.valid_db and Path(self.valid_db).resolve() == Path(self.db).resolve():
            raise UsageError("--valid_db is the same as DB. Give it another name.")

        classes = packing.read_classes(self.classes) if self.classes else None
        if self.listfile is None:
            images = read_image_folder(self.root, classes)
        else:
            images = read_image_list(self.listfile, self.root, classes)
        databases = {self.db: images}
        if self.valid_db:
            fraction = 0.1 if self.valid_fraction is None else self.valid_fraction
            databases[self.db], databases[self.valid_db] = packing.stratified_split(images, fraction, self.random_seed)
        if self.shuffle or (self.shuffle is None and self.listfile is None and images.labels is not None):
            databases = {path: packing.shuffled(part, self.random_seed) for path, part in databases.items()}
        packing.pack(databases, form, self.backend, self.skip_bad, thread_count())
