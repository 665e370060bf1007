"""A chart's points. One may stand for many verdicts, and then shows the worst of them."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from faultlens.streams.records import Observation

STEPS = tuple(8 * 4**level for level in range(11))  # the verdicts that a stored point stands for


class Worst(Struct, gc=False):
    """A signal if there is one, and otherwise the value nearest to its limit."""

    value: float
    limit: float
    sequence: int
    signals: int
    lowest: Annotated[float, Meta(description="The lowest of all the values.")]

    @property
    def badness(self) -> tuple[bool, float]:
        return self.signals > 0, self.value / (self.limit or 1e-12)


class Point(Struct, gc=False):
    sequence: Annotated[int, Meta(description="Of its first verdict, as is `time`.")]
    count: int
    time: datetime
    signals: int
    not_scored: int
    charts: dict[str, Worst]

    def absorb(self, later: "Point") -> None:
        self.count += later.count
        self.signals += later.signals
        self.not_scored += later.not_scored
        for name, other in later.charts.items():
            if (worst := self.charts.get(name)) is None:
                self.charts[name] = Worst(other.value, other.limit, other.sequence, other.signals, other.lowest)
                continue
            if other.badness > worst.badness:
                worst.value, worst.limit, worst.sequence = other.value, other.limit, other.sequence
            worst.signals += other.signals
            worst.lowest = min(worst.lowest, other.lowest)


def point_of(verdict: Observation) -> Point:
    charts = {
        name: Worst(chart.value, chart.limit, verdict.sequence, int(bool(chart.signal)), chart.value)
        for name, chart in verdict.charts.items()
        if chart.value is not None and abs(chart.value) < float("inf")
    }
    signals, not_scored = int(verdict.status == "out_of_control"), int(verdict.status == "not_scored")
    return Point(verdict.sequence, 1, verdict.moment, signals, not_scored, charts)


def merged(points: Iterable[Point | None]) -> Point | None:
    whole = None
    for point in filter(None, points):
        whole = whole or Point(point.sequence, 0, point.time, 0, 0, {})
        whole.absorb(point)
    return whole


def carry(unfinished: list[Point | None], point: Point) -> Iterator[Point]:
    """Add a verdict's point, as a counter carries from digit to digit. Yields the points that it completes."""
    for level, step in enumerate(STEPS):
        if level == len(unfinished):
            unfinished.append(None)
        if (growing := unfinished[level]) is None:
            growing = unfinished[level] = Point(point.sequence, 0, point.time, 0, 0, {})
        growing.absorb(point)
        if growing.count < step:
            return
        point, unfinished[level] = growing, None
        yield point
