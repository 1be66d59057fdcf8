"""Threads take turns at a net."""

import os
import threading
import weakref


class Turns:
    """`lock` is re-entrant, for Python layers that call their net, and is free in a forked child."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        _everyone.add(self)


def _free_all() -> None:
    for turns in _everyone:
        turns.lock = threading.RLock()


_everyone: weakref.WeakSet[Turns] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_all)
