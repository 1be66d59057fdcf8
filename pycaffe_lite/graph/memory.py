"""Let temporary buffers whose lifetimes do not overlap share one arena."""

from bisect import insort
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from pycaffe_lite.graph.device import Call, Device
from pycaffe_lite.graph.view import Buffer

Offsets = dict[Buffer, int]
Events = list[tuple[Buffer, bool]]  # A buffer is born (True) or dies (False).

_ALIGNMENT = 64  # Words.
_LOCALITY_WORDS = 8 * 2**20  # How much more memory it is worth to keep each thread to its own lines.


@dataclass(eq=False)
class _Slot:
    """The room on each side of the point where its buffers have their middles."""

    before: int = 0
    after: int = 0

    def fit(self, room: int) -> tuple[bool, int]:
        """Greatest for the smallest slot that is large enough, or else for the largest."""
        spare = self.before + self.after - room
        return spare >= 0, -abs(spare)

    def admit(self, buffer: Buffer) -> None:
        self.before, self.after = max(self.before, _middle(buffer)), max(self.after, _room(buffer) - _middle(buffer))


def pack(calls: Sequence[Call], lasting: Collection[Buffer], device: Device) -> tuple[Offsets, int]:
    """Return the offset of each buffer that has no storage, and the arena's size. `lasting` ones never share."""
    linger = device.overlapping_calls
    last_use = {b: i for i, call in enumerate(calls) for b in (*call.reads, *call.writes) if b.storage is None}
    kept = [buffer for buffer in last_use if buffer in lasting]
    events = list(_events(calls, {b: index + linger for b, index in last_use.items() if b not in lasting}))
    offsets = _in_slots(events, any_size=device.threads <= 2)
    if (allowed := _end(offsets) - _LOCALITY_WORDS) > 0 and _end(tight := _first_fit(events)) < allowed:
        offsets = tight
    offsets |= zip(kept, accumulate(map(_room, kept), initial=_end(offsets)), strict=False)
    return offsets, _end(offsets)


def _room(buffer: Buffer) -> int:
    """With a gap, which keeps buffers of one size off the same cache sets."""
    return (-(-buffer.size // _ALIGNMENT) + 1) * _ALIGNMENT


def _middle(buffer: Buffer) -> int:
    return (buffer.filled or buffer.size) // (2 * _ALIGNMENT) * _ALIGNMENT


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


def _in_slots(events: Events, any_size: bool) -> Offsets:
    """Buffers take turns in slots, so that each thread writes to lines that it has, not to those in another's cache.

    Threads share out buffers of one size alike. Two threads do so for `any_size`, since the middles are lined up.
    """
    slots: dict[Buffer, _Slot] = {}
    free: defaultdict[int, list[_Slot]] = defaultdict(list)
    for buffer, is_born in events:
        vacant = free[0 if any_size else buffer.size]
        if not is_born:
            vacant.append(slots[buffer])
            continue
        vacant.sort(key=lambda slot: slot.fit(_room(buffer)))
        slots[buffer] = vacant.pop() if vacant else _Slot()
        slots[buffer].admit(buffer)
    distinct = dict.fromkeys(slots.values())
    starts = dict(zip(distinct, accumulate((slot.before + slot.after for slot in distinct), initial=0), strict=False))
    return {buffer: starts[slot] + slot.before - _middle(buffer) for buffer, slot in slots.items()}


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
