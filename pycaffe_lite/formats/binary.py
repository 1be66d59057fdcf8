"""Reading binary messages, and saying what a file is when it is not what was asked for.

Protobuf files have no signature, and one kind often parses as another, so each kind is known by what it holds.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import DecodeError

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.paths import StrPath, read_bytes
from pycaffe_lite.limits import MAX_MESSAGE_BYTES
from pycaffe_lite.proto import caffe_pb2

COPY_AGAIN = "Copy or download the file again."
HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


@dataclass(frozen=True)
class Kind:
    """One kind of binary file."""

    name: str
    suffix: str
    belongs: str
    message: Any
    holds: Callable[[Any], object]

    def parse(self, content: bytes) -> Any:
        """Return the message in `content`, or None if it is not of this kind."""
        try:
            message = self.message.FromString(content)
        except DecodeError:
            return None
        return message if self.holds(message) else None

    def mistaken_for(self, wanted: "Kind", path: StrPath) -> CaffeError:
        return CaffeError(
            f"{path} is a {self.name} file ({self.suffix}), not a {wanted.name} file. "
            f"Give it to {self.belongs}, or give a {wanted.suffix} file here."
        )


WEIGHTS = Kind(
    "weights",
    ".caffemodel",
    "--weights",
    caffe_pb2.StoredNet,
    lambda net: net.layer or any(layer.HasField("name") or layer.HasField("layer") for layer in net.layers),
)
STATE = Kind(
    "solver state",
    ".solverstate",
    "--snapshot",
    caffe_pb2.SolverState,
    lambda state: state.HasField("iter") and (state.history or state.HasField("learned_net")),
)
MEAN = Kind(
    "mean",
    ".binaryproto",
    "mean_file",
    caffe_pb2.BlobProto,
    lambda blob: (blob.data or blob.double_data or blob.raw_data) and (blob.HasField("shape") or blob.width),
)

_SIGNATURES = {
    b"version https://git-lfs": "a Git LFS pointer to the real file. Fetch that with: git lfs pull",
    b"/annex/objects/": "a git-annex pointer to the real file. Fetch that with: git annex get",
    b"PK\x03\x04": "a zip archive, or a PyTorch or NumPy file in that form. Unpack or convert it first.",
    b"\x1f\x8b": "a gzip archive. Unpack it first.",
    b"\x93NUMPY": "a NumPy .npy file. Convert it first.",
    b"<": "a web page, as a failed download leaves. Download the raw file.",
    HDF5_SIGNATURE: "an HDF5 file. Check the path.",
}


def read_message(path: StrPath, kind: Kind) -> Any:
    """Read a binary file of the given kind."""
    content = read_bytes(path, kind.name, MAX_MESSAGE_BYTES)
    if (message := kind.parse(content)) is not None:
        return message
    for other in (STATE, MEAN, WEIGHTS):
        if other is not kind and other.parse(content) is not None:
            raise other.mistaken_for(kind, path)
    refuse_foreign(path, content, kind.name)
    if is_text(content):
        raise CaffeError(f"{path} is text, such as a prototxt, not a {kind.name} file. Give a {kind.suffix} file.")
    raise CaffeError(f"{path} is cut off or damaged, or is not a {kind.name} file ({kind.suffix}). {COPY_AGAIN}")


def refuse_foreign(path: StrPath, content: bytes, what: str) -> None:
    """Raise if the file is empty, or is one of the things that people have in place of a model's file."""
    if not content:
        raise CaffeError(f"The {what} file {path} is empty. {COPY_AGAIN}")
    start = content[:256].lstrip()
    for signature, description in _SIGNATURES.items():
        if start.startswith(signature):
            raise CaffeError(f"{path} is not a {what} file: it is {description}")


def is_text(content: bytes) -> bool:
    """Whether the file starts without the low control bytes that binary messages are full of."""
    return min(content[:4096], default=0) >= ord("\t")
