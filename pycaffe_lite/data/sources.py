"""Where images come from: a compact database, a database of Datums, or files and arrays."""

import logging
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from pycaffe_lite.data.transform import Images
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.databases import Database, Labelling, open_database
from pycaffe_lite.formats.images import decode_image, read_image, resize_image, with_channels
from pycaffe_lite.formats.lists import NO_LABEL, ImageList
from pycaffe_lite.formats.paths import StrPath
from pycaffe_lite.formats.records import parse_datum, record_name, split_compact
from pycaffe_lite.proto import caffe_pb2

log = logging.getLogger(__name__)

_COLOUR_SAMPLES = 8


class ImageSource(ABC):
    """Images and labels by position. `channels` is what they are decoded to, and `size` what a feed stretches to."""

    size: tuple[int, int] | None = None

    def __init__(self, path: str, records: int, labelling: Labelling, channels: int | None) -> None:
        self.path, self.records, self.labelling, self.channels = path, records, labelling, channels

    @abstractmethod
    def read(self, positions: Sequence[int]) -> tuple[Images, list[int]]: ...

    @abstractmethod
    def labels(self, positions: Sequence[int]) -> list[int]:
        """Return the labels alone, without decoding."""

    @abstractmethod
    def name(self, position: int) -> str: ...

    def close(self) -> None:  # noqa: B027 (most sources hold nothing open)
        """Release files."""

    def resized(self, images: Images) -> Images:
        return images if self.size is None else [resize_image(image, self.size) for image in images]

    def sample(self) -> list[np.ndarray]:
        """Read a few images from across the source."""
        positions = range(0, self.records, math.ceil(self.records / _COLOUR_SAMPLES))
        return [self.read([position])[0][0] for position in positions]

    def _settle_channels(self) -> None:
        """With no channel count given, use colour if a sample of the images has any."""
        if self.channels is None:
            self.channels = max(image.shape[2] for image in self.sample())


class _DatabaseSource(ImageSource):
    def __init__(self, database: Database, channels: int | None) -> None:
        super().__init__(str(database.path), len(database.keys), database.labelling, channels)
        self._database = database

    def name(self, position: int) -> str:
        return record_name(self._database.keys[position])

    def close(self) -> None:
        self._database.close()

    def _decode(self, content: bytes, position: int) -> np.ndarray:
        try:
            return decode_image(content, self.channels, "its image")
        except CaffeError as error:
            raise CaffeError(f"{self._place(position)}: {error}") from error

    def _place(self, position: int) -> str:
        return f"Record {self.name(position)} of {self.path}"


def holds_datums(database: Database) -> bool:
    """Tell a database of Datums from a compact one."""
    return parse_datum(database.values([0])[0]) is not None


def open_source(path: StrPath, channels: int | None) -> ImageSource:
    """Open a database of either form."""
    database = open_database(path)
    return (DatumSource if holds_datums(database) else CompactSource)(database, channels)


class CompactSource(_DatabaseSource):
    """The fork's records. They are grey unless `channels` says otherwise."""

    def __init__(self, database: Database, channels: int | None) -> None:
        super().__init__(database, channels)
        if holds_datums(database):
            raise CaffeError(f"{self.path} holds Datums. Use a Data layer, or pack with convert_imageset_compact.")
        if channels is None:
            if any(np.ptp(image, axis=2).any() for image in self.sample()):
                log.warning("The colour images in %s are being made grey. For colour, set force_color.", self.path)
            self.channels = 1

    def read(self, positions: Sequence[int]) -> tuple[Images, list[int]]:
        labels, contents = zip(*map(split_compact, self._database.values(positions)), strict=True)
        return list(map(self._decode, contents, positions)), list(labels)

    def labels(self, positions: Sequence[int]) -> list[int]:
        return [split_compact(value)[0] for value in self._database.values(positions)]


class DatumSource(_DatabaseSource):
    """Caffe's records: raw bytes, floats or an encoded image. As in Caffe, `channels` affects only the last."""

    def __init__(self, database: Database, channels: int | None) -> None:
        super().__init__(database, channels)
        self._settle_channels()

    def read(self, positions: Sequence[int]) -> tuple[Images, list[int]]:
        datums = self._datums(positions)
        labels = [datum.label for datum in datums]
        contents = [datum.data for datum in datums]
        forms = {(datum.encoded, datum.channels, datum.height, datum.width) for datum in datums}
        encoded, *shape = forms.pop()
        if not forms and not encoded and min(shape) > 0 and set(map(len, contents)) == {math.prod(shape)}:
            return np.frombuffer(b"".join(contents), np.uint8).reshape(-1, *shape).transpose(0, 2, 3, 1), labels
        return list(map(self._image, datums, positions)), labels

    def labels(self, positions: Sequence[int]) -> list[int]:
        return [datum.label for datum in self._datums(positions)]

    def _datums(self, positions: Sequence[int]) -> list[caffe_pb2.Datum]:
        datums = []
        for position, value in zip(positions, self._database.values(positions), strict=True):
            if (datum := parse_datum(value)) is None:
                raise CaffeError(
                    f"{self._place(position)} is not a Datum. A database from convert_imageset_compact needs a "
                    "COMPACT_DATA layer; otherwise pack it again."
                )
            datums.append(datum)
        return datums

    def _image(self, datum: caffe_pb2.Datum, position: int) -> np.ndarray:
        if datum.encoded:
            return self._decode(datum.data, position)
        values = np.frombuffer(datum.data, np.uint8) if datum.data else np.asarray(datum.float_data, np.float32)
        shape = datum.channels, datum.height, datum.width
        if min(shape) <= 0 or values.size != math.prod(shape):
            raise CaffeError(f"{self._place(position)} has shape {shape} but {values.size} values. Pack it again.")
        return values.reshape(shape).transpose(1, 2, 0)


class ListSource(ImageSource):
    """Image files, or `arrays` in their place: height x width, with or without channels (BGR), from 0 to 255."""

    def __init__(
        self,
        path: str,
        images: ImageList,
        channels: int | None,
        size: tuple[int, int] | None,
        arrays: dict[int, np.ndarray] | None = None,
    ) -> None:
        super().__init__(path, len(images.names), Labelling(images.labels is not None, images.class_names), channels)
        self._images, self._arrays, self.size = images, arrays or {}, size
        self._settle_channels()

    @classmethod
    def of(
        cls, images: Sequence[str | os.PathLike[str] | np.ndarray], channels: int | None, size: tuple[int, int] | None
    ) -> "ListSource":
        """Wrap file names and arrays. An array's name is its position."""
        arrays = {at: image for at, image in enumerate(images) if isinstance(image, np.ndarray)}
        floats = [array for array in list(arrays.values())[:8] if array.dtype.kind == "f"]
        if floats and 0 < max(array.max(initial=0) for array in floats) <= 1:
            log.warning("The images run from 0 to 1, as load_image's do, but are taken as BGR from 0 to 255.")
        names = [str(at if at in arrays else image) for at, image in enumerate(images)]
        return cls("the given images", ImageList("", names), channels, size, arrays)

    def read(self, positions: Sequence[int]) -> tuple[Images, list[int]]:
        return [self._image(position) for position in positions], self.labels(positions)

    def labels(self, positions: Sequence[int]) -> list[int]:
        labels = self._images.labels
        return [NO_LABEL if labels is None else labels[position] for position in positions]

    def name(self, position: int) -> str:
        return self._images.names[position]

    def _image(self, position: int) -> np.ndarray:
        if position not in self._arrays:
            return read_image(self._images.path(position), self.channels)
        array = self._arrays[position]
        if array.ndim not in (2, 3) or array.size == 0 or array.dtype.kind not in "uif":
            raise CaffeError(f"Image {position} is {array.dtype} {array.shape}. Give height x width x channels.")
        return with_channels(array if array.dtype == np.uint8 else array.astype(np.float32), self.channels)
