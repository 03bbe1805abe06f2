"""A row of results, its targets, and how they print."""

from dataclasses import dataclass
from typing import NamedTuple

from benchmark.running import Measure

HEADINGS = ("Job", "Episodio", "Fastest peer", "Limit", "Against the peer", "Against the limit")


class Figure(NamedTuple):
    text: str
    margin: float  # Below 1, the target is missed.


@dataclass(frozen=True)
class Row:
    job: str
    ours: Measure
    peers: list[Measure]
    speed_target: float | None
    limit: Measure | None = None
    limit_target: float | None = None

    @property
    def peer(self):
        return min(self.peers, key=lambda peer: peer.seconds)

    def speed(self):
        ratio = self.peer.seconds / self.ours.seconds
        if self.speed_target is None:
            return Figure(f"{ratio:.2f}x as fast", float("inf"))
        return _figure(f"{ratio:.2f}x as fast", f"target {self.speed_target:g}x", ratio / self.speed_target)

    def distance(self):
        ratio = self.ours.seconds / self.limit.seconds
        if self.limit_target is None:
            return Figure(f"{ratio:.2f}x the time", float("inf"))
        return _figure(f"{ratio:.2f}x the time", f"target {self.limit_target:g}x", self.limit_target / ratio)

    def worst(self):
        speed, distance = self.speed(), self.limit and self.distance()
        if distance and distance.margin < speed.margin:
            return Figure(f"{self.job}, against the limit: {distance.text}", distance.margin)
        return Figure(f"{self.job}, against {self.peer.name}: {speed.text}", speed.margin)

    def cells(self):
        limit = f"{self.limit.name}: {self.limit.seconds:.2f} s" if self.limit else ""
        peer, distance = f"{self.peer.name}: {_cost(self.peer)}", self.distance().text if self.limit else ""
        return self.job, _cost(self.ours), peer, limit, self.speed().text, distance

    def slower_peers(self):
        return [f"{self.job}, {peer.name}: {_cost(peer)}" for peer in self.peers if peer is not self.peer]


def _figure(ratio, target, margin):
    return Figure(f"{ratio} ({target}{'' if margin >= 1 else ': MISSED'})", margin)


def _cost(measure):
    whole = "" if measure.seconds == measure.process_seconds else f" ({measure.process_seconds:.1f} s)"
    return f"{measure.seconds:.2f} s{whole}, {measure.megabytes:.0f} MB"


def table_line(cells):
    return f"| {' | '.join(cells)} |"
