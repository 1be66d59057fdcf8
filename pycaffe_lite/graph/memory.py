"""Let temporary buffers whose lifetimes do not overlap share one arena."""

from bisect import insort
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate

from pycaffe_lite.graph.device import Call
from pycaffe_lite.graph.view import Buffer

Offsets = dict[Buffer, int]
Events = list[tuple[Buffer, bool]]  # A buffer is born (True) or dies (False).

_ALIGNMENT = 64  # Words.
_LOCALITY_WORDS = 8 * 2**20  # How much more memory it is worth to keep each thread to its own lines.


def pack(calls: Sequence[Call], lasting: Collection[Buffer], linger: int = 0) -> tuple[Offsets, int]:
    """Return the offset of each buffer that has no storage, and the arena's size. `lasting` ones never share.

    A buffer keeps its memory for `linger` calls after its last use.
    """
    last_use = {b: i for i, call in enumerate(calls) for b in (*call.reads, *call.writes) if b.storage is None}
    kept = [buffer for buffer in last_use if buffer in lasting]
    events = list(_events(calls, {b: index + linger for b, index in last_use.items() if b not in lasting}))
    offsets = _reuse_equal_sizes(events)
    if (allowed := _end(offsets) - _LOCALITY_WORDS) > 0 and _end(tight := _first_fit(events)) < allowed:
        offsets = tight
    offsets |= zip(kept, accumulate(map(_room, kept), initial=_end(offsets)), strict=False)
    return offsets, _end(offsets)


def _room(buffer: Buffer) -> int:
    """With a gap, which keeps buffers of one size off the same cache sets."""
    return (-(-buffer.size // _ALIGNMENT) + 1) * _ALIGNMENT


def _end(offsets: Offsets) -> int:
    return max((offset + _room(buffer) for buffer, offset in offsets.items()), default=0)


def _events(calls: Sequence[Call], last_use: dict[Buffer, int]) -> Iterator[tuple[Buffer, bool]]:
    unborn = dict(last_use)
    dying: defaultdict[int, list[Buffer]] = defaultdict(list)
    for index, call in enumerate(calls):
        for buffer in (*call.reads, *call.writes):
            if buffer in unborn:
                dying[unborn.pop(buffer)].append(buffer)
                yield buffer, True
        yield from ((buffer, False) for buffer in dying.pop(index, ()))


def _reuse_equal_sizes(events: Events) -> Offsets:
    """Threads share out equal buffers alike, so each writes to lines that it has, not to those in another's cache."""
    offsets: Offsets = {}
    free: defaultdict[int, list[int]] = defaultdict(list)
    end = 0
    for buffer, is_born in events:
        if not is_born:
            free[buffer.size].append(offsets[buffer])
        elif free[buffer.size]:
            offsets[buffer] = free[buffer.size].pop()
        else:
            offsets[buffer], end = end, end + _room(buffer)
    return offsets


def _first_fit(events: Events) -> Offsets:
    offsets: Offsets = {}
    taken: list[tuple[int, int]] = []
    for buffer, is_born in events:
        room = _room(buffer)
        if not is_born:
            taken.remove((offsets[buffer], offsets[buffer] + room))
            continue
        offset = 0
        for start, end in taken:
            if offset + room <= start:
                break
            offset = end
        offsets[buffer] = offset
        insort(taken, (offset, offset + room))
    return offsets
