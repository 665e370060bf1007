"""Verdicts as columns, before they are written in any format."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from operator import itemgetter
from typing import Literal, NamedTuple

import numpy as np

from faultlens.arrays import Bools, Floats, Ints, kernel
from faultlens.charts.chart import Reading
from faultlens.charts.ram import Blame
from faultlens.diagnosis.diagnoser import Diagnosis
from faultlens.model.summary import NAMED_VARIABLES, movement_sentence

Status = Literal["in_control", "not_scored", "out_of_control"]
STATUSES: tuple[Status, ...] = ("in_control", "not_scored", "out_of_control")  # from best to worst
IN_CONTROL, NOT_SCORED, OUT_OF_CONTROL = range(3)


class Ranking(NamedTuple):
    """The explained rows' largest contributions, end to end."""

    ends: Ints  # where each row's entries stop
    variables: Ints
    numbers: Floats  # value, expected and d, a line each
    flagged: Bools
    moved: Ints  # for each row: how many variables are flagged, then the first few as ±(place + 1)


@dataclass(slots=True)
class Verdicts:
    variables: tuple[str, ...]
    values: Floats
    status: Ints
    charts: dict[str, Reading]
    explained: Ints  # the rows that `blame` covers
    blame: Blame
    signalled: Ints  # the rows that `diagnoses` covers
    diagnoses: list[Diagnosis] | None
    ids: list[str | None] | None = None
    times: list[datetime | None] | None = None

    def ranking(self, top: int) -> Ranking:
        blame = self.blame
        return Ranking(*_rank(self.values, self.explained, blame.d, blame.expected, blame.flagged, top))

    def movements(self, ranking: Ranking) -> Iterator[str]:
        """For each explained row, a sentence on what moved."""
        sentences: dict[tuple[int, ...], str] = {}
        for moved in map(tuple, ranking.moved.tolist()):
            if moved not in sentences:
                named = tuple([(self.variables[abs(code) - 1], code > 0) for code in moved[1:] if code])
                sentences[moved] = movement_sentence(named, moved[0])
            yield sentences[moved]

    def missing(self) -> dict[int, list[str]]:
        """The absent variables of each row that has any."""
        rows, columns = np.isnan(self.values).nonzero()
        gaps = zip(rows.tolist(), columns.tolist(), strict=True)
        return {row: [self.variables[at] for _, at in cells] for row, cells in groupby(gaps, itemgetter(0))}


@kernel
def _largest(d: Floats, allowed: Bools, best: Ints) -> int:
    """Fill `best` with the places of the largest allowed d, largest first. Returns how many there are."""
    count = 0
    for column in range(len(d) if len(best) else 0):
        if allowed[column] and d[column] >= 0 and (count < len(best) or d[column] > d[best[-1]]):
            count = min(count + 1, len(best))
            at = count - 1
            while at and d[column] > d[best[at - 1]]:
                best[at] = best[at - 1]
                at -= 1
            best[at] = column
    return count


@kernel
def _rank(
    values: Floats, rows: Ints, d: Floats, expected: Floats, flagged: Bools, top: int
) -> tuple[Ints, Ints, Floats, Bools, Ints]:
    top = min(top, d.shape[1])
    ends, variables = np.empty(len(rows), np.int64), np.zeros(len(rows) * top, np.int64)
    numbers, flags = np.zeros((3, len(variables))), np.zeros(len(variables), np.bool_)
    moved = np.zeros((len(rows), 1 + NAMED_VARIABLES), np.int64)
    every, end = np.ones(d.shape[1], np.bool_), 0
    for at, row in enumerate(rows):
        start = end
        ends[at] = end = start + _largest(d[at], every, variables[start : start + top])
        for entry in range(start, end):
            column = variables[entry]
            numbers[0, entry], numbers[1, entry] = values[row, column], expected[at, column]
            numbers[2, entry], flags[entry] = d[at, column], flagged[at, column]
        moved[at, 0] = flagged[at].sum()
        named = moved[at, 1 : 1 + min(moved[at, 0], NAMED_VARIABLES)]
        _largest(d[at], flagged[at], named)
        for place, column in enumerate(named):
            named[place] = column + 1 if values[row, column] > expected[at, column] else -column - 1
    return ends, variables, numbers, flags, moved
