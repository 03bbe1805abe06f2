"""A reader's open files and decoded blocks."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")

_INHERITED: list[Any] = []  # Closing a forked copy of a decoder would wait for threads that did not come along.


class LruCache:
    """The last few things made, shared by threads. It pickles as empty, so its owner pickles as a location."""

    def __init__(self, capacity: int = 8, finds_used: bool = False) -> None:
        """`finds_used`: an older thing that is still in use elsewhere is given again, and not made twice."""
        self._capacity, self._finds_used = capacity, finds_used
        self._start_empty()

    def _start_empty(self) -> None:
        self._process, self._lock = os.getpid(), threading.Lock()
        self._slots: OrderedDict[Hashable, tuple[threading.Lock, list[Any]]] = OrderedDict()
        self._used: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()
        self._latest: tuple[Hashable, Any] | None = None

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        if self._process != os.getpid():  # A forked loader worker must not share its parent's file positions.
            _INHERITED.append(self._slots)
            self._start_empty()
        if (latest := self._latest) and latest[0] == key:  # Short episodes ask for one thing again and again.
            return latest[1]
        self._latest = None
        with self._lock:
            if key not in self._slots:
                self._slots[key] = (threading.Lock(), [])
            self._slots.move_to_end(key)
            making, made = self._slots[key]
            if len(self._slots) > self._capacity:
                self._slots.popitem(last=False)
        with making:
            if not made:
                made.append(make() if (used := self._used.get(key)) is None else used)
                if self._finds_used:
                    self._used[key] = made[0]
        self._latest = key, made[0]
        return made[0]

    def __reduce__(self) -> tuple[type, tuple[int, bool]]:
        return LruCache, (self._capacity, self._finds_used)
