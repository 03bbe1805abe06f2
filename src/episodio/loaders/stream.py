"""Windows in shuffled order, read in sequence: runs of neighbours are shuffled, and then pass through a buffer."""

import sys
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np

from episodio.loaders.windows import Windows
from episodio.model.errors import UsageError
from episodio.model.limits import positive

T = TypeVar("T")

STATE_VERSION = 1
_BUFFER_BYTES, _BUFFER_WINDOWS = 256 << 20, 10_000
_RUN_WINDOWS, _MOST_RUNS = 32, 16  # An episode is opened once a run, which in RLDS reads all of it.


class Stream:
    """An iterable dataset. Its order follows from the seed, the epoch, the buffer, the workers and the ranks."""

    def __init__(self, windows: Windows, seed: int, buffer: int | None, rank: int | None, ranks: int | None) -> None:
        """Internal: use `Windows.stream`."""
        if (rank is None) != (ranks is None):
            raise UsageError("Give both rank and world_size, or neither.")
        distributed = sys.modules.get("torch.distributed")
        if ranks is None and distributed and distributed.is_available() and distributed.is_initialized():
            rank, ranks = distributed.get_rank(), distributed.get_world_size()
        self._windows, self._seed = windows, _count("seed", seed)
        self._rank, self._ranks = _count("rank", rank or 0), 1 if ranks is None else positive("world_size", ranks)
        if self._rank >= self._ranks:
            raise UsageError(f"rank counts from 0, so it must be under the world_size of {ranks}, not {rank}.")
        fitting = min(_BUFFER_WINDOWS, max(1, _BUFFER_BYTES // max(1, windows._bytes)))
        self._buffer = fitting if buffer is None else positive("buffer", buffer)
        self.set_epoch(0)
        _introduce_to_torch()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        _introduce_to_torch()

    def __len__(self) -> int:
        """This rank's windows. Ranks differ by one at most."""
        return len(_share(range(len(self._windows)), self._rank, self._ranks))

    def __getitem__(self, _: Any) -> Any:
        raise UsageError("A stream has no order to index. For a DataLoader, import torch before calling stream().")

    def set_epoch(self, epoch: int, *, batches_done: int = 0, batch_size: int = 1) -> None:
        """Where the next pass starts. To resume, give the batches that this rank's loader has yielded in that epoch."""
        self._epoch, self._given, self._resumed = _count("epoch", epoch), 0, 0
        self._skipped = _count("batches_done", batches_done), positive("batch_size", batch_size)

    def state_dict(self) -> dict[str, Any]:
        """Of this copy, so with workers it is for torchdata's StatefulDataLoader to call."""
        return self._order() | {"epoch": self._epoch, "given": self._given, "skipped": list(self._skipped)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, value in self._order().items():
            if state.get(name) != value:
                raise UsageError(
                    f"The state was saved with {name} {state.get(name)}, and this stream has {value}, so it would "
                    "repeat and miss windows. Make the same stream, or start the next epoch with set_epoch."
                )
        batches, batch_size = state["skipped"]
        self.set_epoch(state["epoch"], batches_done=batches, batch_size=batch_size)
        self._given = self._resumed = state["given"]

    def _order(self) -> dict[str, int]:
        sizes = {"windows": len(self._windows), "buffer": self._buffer, "workers": _worker()[1]}
        return {"version": STATE_VERSION, "seed": self._seed, "world_size": self._ranks, **sizes}

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self._given, self._resumed = self._resumed, 0
        return self._pass()

    def _pass(self) -> Iterator[dict[str, Any]]:
        worker, workers = _worker()
        own = _share(range(len(self._windows)), self._rank, self._ranks)
        part, skipped = _after_batches([len(_share(own, n, workers)) for n in range(workers)], worker, *self._skipped)
        arrivals = self._arrivals(_share(own, part, workers))
        random = np.random.default_rng([self._seed, self._epoch, self._rank, part, 1])
        waiting = list(islice(arrivals, self._buffer))
        for _ in islice(_shuffled(waiting, arrivals, random), skipped + self._given):
            pass  # Numbers alone, so nothing is read for what is skipped.
        in_order = sorted(waiting)
        windows = self._windows._in_turn(chain(in_order, arrivals))
        slots = list(map(dict(zip(in_order, windows, strict=False)).pop, waiting))
        for window in _shuffled(slots, windows, random):
            self._given += 1
            yield window
        self.set_epoch(self._epoch + 1)

    def _arrivals(self, share: range) -> Iterator[int]:
        """A share of all the windows' numbers, laid out run after run in an order that every rank agrees on."""
        firsts = self._windows._firsts
        counts = np.diff(firsts)
        runs = np.minimum(-(-counts // _RUN_WINDOWS), _MOST_RUNS)
        episodes = np.repeat(np.arange(len(counts)), runs)
        within = np.arange(len(episodes)) - (np.cumsum(runs) - runs)[episodes]
        starts = firsts[episodes] + counts[episodes] * within // runs[episodes]
        order = np.random.default_rng([self._seed, self._epoch]).permutation(len(starts))
        starts, sizes = starts[order], np.diff(starts, append=firsts[-1])[order]
        ends = np.cumsum(sizes)
        for run in np.flatnonzero((ends > share.start) & (ends - sizes < share.stop)):
            place = ends[run] - sizes[run]
            yield from range(starts[run], starts[run] + sizes[run])[max(0, share.start - place) : share.stop - place]

    def __repr__(self) -> str:
        return f"<stream, seed {self._seed}, rank {self._rank} of {self._ranks}, of {repr(self._windows)[1:]}"


def _shuffled(slots: list[T], arrivals: Iterator[T], random: np.random.Generator) -> Iterator[T]:
    """`slots` is up to date whenever an item is given, so that another call can go on from there."""
    while slots:
        slots.extend(islice(arrivals, 1))
        at = int(random.random() * len(slots))
        slots[at], slots[-1] = slots[-1], slots[at]
        yield slots.pop()


def _share(whole: range, part: int, parts: int) -> range:
    return whole[len(whole) * part // parts : len(whole) * (part + 1) // parts]


def _after_batches(sizes: list[int], worker: int, batches: int, batch_size: int) -> tuple[int, int]:
    """A worker's part, and how much of it is done. A loader asks its workers in turn, always from the first."""
    counts = -(-np.array(sizes) // batch_size)
    turns = np.nonzero(np.arange(counts.max())[:, None] < counts)[1] if batches else np.zeros(0, int)
    part = (worker + int(turns[batches])) % len(sizes) if batches < len(turns) else worker
    return part, int((turns[:batches] == part).sum()) * batch_size


def _worker() -> tuple[int, int]:
    info = (data := sys.modules.get("torch.utils.data")) and data.get_worker_info()
    return (info.id, info.num_workers) if info else (0, 1)


def _introduce_to_torch() -> None:
    """A DataLoader goes by the class, and torch is no dependency of ours to inherit from."""
    if data := sys.modules.get("torch.utils.data"):
        data.IterableDataset.register(Stream)


def _count(name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < 0:
        raise UsageError(f"{name} takes a whole number from 0, not {value!r}.")
    return int(value)
