"""The layer that writes blobs to a file."""

from collections.abc import Sequence

from pycaffe_lite import extras
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.layers.base import Blobs, HostLayer
from pycaffe_lite.layers.indexing import clear_diffs
from pycaffe_lite.layers.registry import register
from pycaffe_lite.layers.shapes import require


@register()
class HDF5Output(HostLayer):
    """Writes its bottoms to the datasets `data` and `label` of the file `file_name`, with at least 4 axes.

    The first pass replaces the file, and each later one adds its rows. It needs the `hdf5` extra.
    """

    bottoms, tops = (2, 2), (0, 0)
    options = ("hdf5_output_param",)
    _written: list[tuple[int, ...]] | None = None  # The shape of a row of each dataset.

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        require(self.spec.hdf5_output_param.file_name, "it needs a file_name in hdf5_output_param.")
        extras.require("h5py", "hdf5")

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        path = self.spec.hdf5_output_param.file_name
        data, label = arrays = [blob.data.reshape(*blob.shape, *[1] * (4 - len(blob.shape))) for blob in bottom]
        shapes = [array.shape[1:] for array in arrays]
        require(len(data) == len(label), f"it has {len(data)} rows of data, but {len(label)} of labels.")
        require(self._written in (None, shapes), f"{path} has rows of {self._written}, and cannot take {shapes}.")
        try:
            with extras.require("h5py", "hdf5").File(path, "r+" if self._written else "w") as file:
                for name, array in ("data", data), ("label", label):
                    if not self._written:
                        file.create_dataset(name, data=array[:0], maxshape=(None, *array.shape[1:]))
                    start = len(file[name])
                    file[name].resize(start + len(array), axis=0)
                    file[name][start:] = array
        except OSError as error:
            raise CaffeError(
                f"cannot write {path} ({error}). Check the path, its permissions and free space."
            ) from error
        self._written = shapes

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        clear_diffs(bottom, propagate_down)
