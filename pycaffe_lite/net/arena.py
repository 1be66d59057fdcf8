"""Flat device memory for parameters, which knows what changed and what the passes that are still open saw."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from pycaffe_lite.graph import functions as fn
from pycaffe_lite.graph.device import Device
from pycaffe_lite.graph.plan import Plan
from pycaffe_lite.graph.view import Buffer, Shape, View
from pycaffe_lite.net.loan import Loan

_ALIGNMENT = 16


def download(device: Device, view: View) -> np.ndarray:
    out = np.empty(view.shape, np.float32)
    device.download(view, out)
    return out


class Era:
    """The time between two writes. Whoever holds one can get back what the arena held then."""

    __slots__ = ("__weakref__", "parts", "whole")

    def __init__(self) -> None:
        self.whole: View | None = None
        self.parts: dict[View, np.ndarray] = {}  # Older than `whole`.


@dataclass
class _Backup:
    view: View
    copy: Plan
    eras: weakref.WeakSet[Era]


class Slot:
    """One parameter's place in an arena, as a flat view. `initial` runs only if nothing is written first."""

    arena: Arena
    offset: int

    def __init__(self, shape: Shape, initial: Callable[[], np.ndarray] | None = None) -> None:
        self.shape = shape
        self.initial = initial
        self.draft: Loan | None = None  # What a Python layer's `setup` sees, before there is an arena.
        self._view = View.dense((prod(shape),), buffer=Buffer(prod(shape), owner=object()))

    @property
    def is_placed(self) -> bool:
        return hasattr(self, "arena")

    @property
    def view(self) -> View:
        view = self._view
        if view.buffer.storage is None:
            view.buffer.storage = self.arena.whole.buffer.storage[self.offset : self.offset + view.size]
            if self.draft is not None:
                self.arena.adopt(view, self.draft)
            elif self.initial is not None:
                self.arena.device.upload(view, self._initial_values())
            self.initial = self.draft = None
        return view

    def lend(self) -> np.ndarray:
        if self.is_placed:
            return self.arena.lend(self.view)
        self.draft = self.draft or Loan(self._initial_values().copy())
        return self.draft.lend()

    def read(self) -> np.ndarray:
        return self.arena.read(self.view).reshape(self.shape)

    def write(self, values: np.ndarray) -> None:
        self.initial = None
        self.arena.write(self.view, np.asarray(values, np.float32).reshape(-1))

    def _initial_values(self) -> np.ndarray:
        return np.asarray(self.initial() if self.initial else np.zeros(self.shape), np.float32).reshape(-1)


class Arena:
    """Memory is taken when it is first used. A program that writes to it runs between `before_write` and `wrote`."""

    def __init__(self, device: Device, slots: Sequence[Slot]) -> None:
        self.device = device
        self.size = 0
        for slot in slots:
            slot.arena, slot.offset = self, self.size
            self.size += -(-prod(slot.shape) // _ALIGNMENT) * _ALIGNMENT
        self.clock = 0  # Moves at every change.
        self._changed_at: dict[Hashable, int] = {}
        self._all_changed_at = 0
        self._loans: dict[View, Loan] = {}
        self._mirrored: set[View] = set()
        self._era: Era | None = None
        self._eras: weakref.WeakSet[Era] = weakref.WeakSet()
        self._backups: list[_Backup] = []
        self._clearing: Plan | None = None

    @cached_property
    def whole(self) -> View:
        return self.device.new_view((self.size,))

    def lend(self, view: View) -> np.ndarray:
        """An array whose edits take effect whenever they are made."""
        self.before_write([view])
        if view not in self._loans:
            own = self.device.host_array(view)
            self._loans[view] = Loan(download(self.device, view) if own is None else own)
            if own is None:
                self._mirrored.add(view)
        return self._loans[view].lend()

    def adopt(self, view: View, mirror: Loan) -> None:
        self.device.upload(view, mirror.array)
        self._loans[view] = mirror
        self._mirrored.add(view)

    def read(self, view: View) -> np.ndarray:
        self.take_edits()
        return download(self.device, view)

    def write(self, view: View, values: np.ndarray) -> None:
        self.take_edits()
        self.before_write([view])
        self.device.upload(view, values)
        self.wrote([view])

    def clear(self) -> None:
        if self.size:
            self.take_edits()
            self.before_write()
            self._clearing = self._clearing or Plan(self.device, [[fn.assign({fn.source(self.whole): 0.0})]])
            self._clearing.run()
            self.wrote()

    @contextmanager
    def editing(self) -> Iterator[np.ndarray]:
        """The whole arena as one host array, to be changed in place."""
        self.take_edits()
        self.before_write()
        own = self.device.host_array(self.whole)
        array = download(self.device, self.whole) if own is None else own
        yield array
        if own is None:
            self.device.upload(self.whole, array)
        self.wrote()

    def take_edits(self) -> None:
        """Whatever is lent may have been written to: for as long as it is out, and once more."""
        if self._loans:
            self._era = None
            self._mark(self._loans)
            for view, loan in list(self._loans.items()):
                is_out = loan.is_out()
                if view in self._mirrored:
                    self.device.upload(view, loan.array)
                if not is_out:
                    del self._loans[view]
                    self._mirrored.discard(view)

    def open(self) -> Era:
        """Make the arena ready for a pass, and return the era that the pass sees."""
        if self._loans:
            self.take_edits()
        if self._era is None:
            self._era = Era()
            self._era.parts = {view: download(self.device, view) for view in self._loans}  # No edit announces itself.
            self._eras.add(self._era)
        return self._era

    def before_write(self, views: Iterable[View] | None = None) -> None:
        """Save `views`, or everything, for the eras that someone still holds."""
        self._era = None
        eras = [era for era in self._eras if era.whole is None] if self._eras else []
        if eras and views is None:
            backup = next((backup for backup in self._backups if not backup.eras), None) or self._new_backup()
            backup.copy.run()
            backup.eras.update(eras)
            for era in eras:
                era.whole = backup.view
        elif eras and views is not None:
            for view in views:
                if lacking := [era for era in eras if view not in era.parts]:
                    values = download(self.device, view)
                    for era in lacking:
                        era.parts[view] = values

    def wrote(self, views: Iterable[View] | None = None) -> None:
        self._mark(views)
        for view in self._mirrored:
            self.device.download(view, self._loans[view].array)

    def changed_since(self, clock: int, owners: Iterable[Hashable]) -> list[Hashable]:
        return [owner for owner in owners if max(self._changed_at.get(owner, 0), self._all_changed_at) > clock]

    @contextmanager
    def rewound(self, era: Era | None, scratch: Iterable[View]) -> Iterator[None]:
        """Hold the contents of `era` for a while. Whatever is written to `scratch` meanwhile is undone too."""
        self.take_edits()
        past = {} if era is None else era.parts
        if era is not None and era.whole is not None:
            past = {self.whole: download(self.device, era.whole)} | past
        present = {view: download(self.device, view) for view in {*past, *scratch}}
        try:
            self._put(past)
            yield
        finally:
            self._put(present)

    def _put(self, contents: dict[View, np.ndarray]) -> None:
        for view, values in contents.items():
            self.device.upload(view, values)
        if contents:
            self._mark(None if self.whole in contents else contents)

    def _mark(self, views: Iterable[View] | None) -> None:
        self.clock += 1
        if views is None:
            self._all_changed_at = self.clock
        else:
            self._changed_at.update((view.buffer.owner, self.clock) for view in views)

    def _new_backup(self) -> _Backup:
        view = self.device.new_view((self.size,))
        copy = Plan(self.device, [[fn.assign({fn.source(view): fn.source(self.whole)})]])
        self._backups.append(_Backup(view, copy, weakref.WeakSet()))
        return self._backups[-1]
