"""Let temporary buffers whose lifetimes do not overlap share one arena."""

from bisect import insort
from collections import defaultdict
from collections.abc import Collection, Sequence

from pycaffe_lite.graph.device import Call
from pycaffe_lite.graph.view import Buffer

_ALIGNMENT = 64  # Words. A gap of one more keeps equal-sized buffers off the same cache sets.


def pack(calls: Sequence[Call], lasting: Collection[Buffer], linger: int = 0) -> tuple[dict[Buffer, int], int]:
    """Return the offset of each buffer that has no storage, and the arena's size. `lasting` ones never share.

    A buffer keeps its memory for `linger` calls after its last use.
    """
    last_use = {b: i for i, call in enumerate(calls) for b in (*call.reads, *call.writes) if b.storage is None}
    ending: defaultdict[int, list[Buffer]] = defaultdict(list)
    offsets: dict[Buffer, int] = {}
    taken: list[tuple[int, int]] = []

    def extent(buffer: Buffer) -> tuple[int, int]:
        return offsets[buffer], offsets[buffer] + (-(-buffer.size // _ALIGNMENT) + 1) * _ALIGNMENT

    base = 0
    for buffer in last_use:
        if buffer in lasting:
            offsets[buffer] = base
            base = extent(buffer)[1]

    size = base
    for index, call in enumerate(calls):
        for buffer in (*call.reads, *call.writes):
            if buffer.storage is None and buffer not in offsets:
                offsets[buffer] = base
                for start, end in taken:  # First fit, so that recently used memory is used again.
                    if extent(buffer)[1] <= start:
                        break
                    offsets[buffer] = end
                insort(taken, extent(buffer))
                size = max(size, extent(buffer)[1])
                ending[last_use[buffer] + linger].append(buffer)
        for buffer in ending.pop(index, ()):
            taken.remove(extent(buffer))
    return offsets, size
