"""pycaffe-lite convert_imageset"""

from pycaffe_lite.cli.command import flag
from pycaffe_lite.cli.packing import PackingCommand
from pycaffe_lite.cli.parsing import UsageError


class Command(PackingCommand):
    """Pack images into a database of Datums, for Data layers here and in Caffe.

    Examples:
      pycaffe-lite convert_imageset --shuffle --resize_height=32 --resize_width=32 images/ train.txt train_db
      pycaffe-lite convert_imageset --gray images/ train_db --valid_db=valid_db
    """

    encoded: bool = flag("Store image files in place of raw pixels.", False)
    encode_type: str = flag("Store them as this type, such as png or jpg. Default: each file's own.", "")
    check_size: bool | None = flag("Refuse images of differing sizes. Default: unless they are encoded.", None)

    def run(self) -> None:
        from pycaffe_lite.data.packing import DatumFormat

        if bool(self.resize_height) != bool(self.resize_width):
            raise UsageError("Give both --resize_height and --resize_width, or neither.")
        size = (self.resize_height, self.resize_width) if self.resize_height else None
        encoding = f".{self.encode_type.lstrip('.').lower()}" if self.encode_type else "" if self.encoded else None
        check_size = encoding is None if self.check_size is None else self.check_size
        self.pack(DatumFormat(1 if self.gray else 3, size, encoding, check_size))
