"""LMDB trusts its file: a zeroed or changed page makes it abort the process. So its tree is checked before it walks it.

The layout is that of version 0.9 on a 64-bit machine, which is what Caffe writes.
"""

import mmap
import struct
from pathlib import Path

_PAGE = struct.Struct("<Q2xHH2x")  # Its number, its kind, and the end of its list of nodes.
_META = struct.Struct("<20xI16xI44x6xH32xQ8xQ")  # The version, the page size, the depth, the root, the transaction.
_NODE = struct.Struct(
    "<IHH"
)  # The size of the value, flags, the size of the key. A branch has a page in the first two.
_BRANCH, _LEAF, _VALUE_IS_ELSEWHERE, _VALUE_HAS_DUPLICATES = 1, 2, 1, 4
_VERSION = 1


def is_sound(path: Path) -> bool:
    """Whether every page that holds keys is what its parent expects, and every value lies inside the file."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        try:
            version, size, *_ = first = _META.unpack_from(content)
            *_, depth, root, _ = max(first, _META.unpack_from(content, size), key=lambda meta: meta[-1])
            pages = [root]
            for level in range(depth if version == _VERSION else 0):
                kind = _LEAF if level == depth - 1 else _BRANCH
                pages = [child for page in pages for child in _children(content, page, size, kind)]
                if len(set(pages)) < len(pages):
                    return False
        except (struct.error, ValueError, OverflowError):
            return False
    return version != _VERSION or depth > 0 or root == 2**64 - 1  # An empty tree has no root.


def _children(content: mmap.mmap, number: int, size: int, kind: int) -> list[int]:
    page, children = content[number * size : (number + 1) * size], []
    own_number, own_kind, end = _PAGE.unpack_from(page)
    count = (end - _PAGE.size) // 2
    if (own_number, own_kind) != (number, kind) or count < (2 if kind == _BRANCH else 1):
        raise ValueError
    for start in struct.unpack_from(f"<{count}H", page, _PAGE.size):
        length, flags, key_length = _NODE.unpack_from(page, start)
        value, limit = start + _NODE.size + key_length, size
        if kind == _BRANCH:
            children.append(length | flags << 32)
            length = flags = 0
        elif flags & _VALUE_IS_ELSEWHERE:
            value, limit = struct.unpack_from("<Q", page, value)[0] * size + _PAGE.size, len(content)
        if start < end or value + length > limit or flags & _VALUE_HAS_DUPLICATES:
            raise ValueError
    return children
