"""Verdicts as the nested JSON answer."""

from collections.abc import Sequence
from datetime import datetime
from itertools import repeat
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from faultlens.diagnosis.diagnoser import Diagnosis
from faultlens.model.summary import IN_CONTROL_SENTENCE, gaps_sentence, suspects_sentence
from faultlens.model.verdicts import NOT_SCORED, OUT_OF_CONTROL, STATUSES, Ranking, Status, Verdicts

_DIRECTIONS: tuple[Literal["low"], Literal["high"]] = ("low", "high")


class ChartValue(Struct, gc=False):
    value: float | None
    limit: float
    signal: bool | None


class Contribution(Struct, gc=False):
    variable: str
    value: float
    expected: Annotated[float, Meta(description="The value that the other variables predict.")]
    d: Annotated[float, Meta(description="How much T² falls without this variable.")]
    direction: Literal["high", "low"]
    flagged: bool


class Verdict(Struct, gc=False):
    row: int
    id: str | None
    time: datetime | None
    status: Annotated[Status, Meta(description="Only `in_control` means good.")]
    summary: str
    charts: dict[str, ChartValue]
    contributions: Annotated[Sequence[Contribution], Meta(description="Largest d first.")]
    diagnosis: Annotated[Diagnosis | None, Meta(description="Null when in control or untrained.")]
    missing: Sequence[str]


class Scored(Struct, gc=False):
    model: str
    version: int
    status: Annotated[Status, Meta(description="The worst of the verdicts.")]
    verdicts: list[Verdict]


def summaries(verdicts: Verdicts, ranking: Ranking, missing: dict[int, list[str]]) -> list[str]:
    status = verdicts.status.tolist()
    texts = [IN_CONTROL_SENTENCE] * len(status)
    for row, movement in zip(verdicts.explained.tolist(), verdicts.movements(ranking), strict=True):
        if status[row] == OUT_OF_CONTROL:
            texts[row] = movement
    sentences: dict[int, str] = {}  # rows that reach the same leaf share one Diagnosis object
    for row, diagnosis in zip(verdicts.signalled.tolist(), verdicts.diagnoses or (), strict=False):
        if id(diagnosis) not in sentences:
            sentences[id(diagnosis)] = " " + suspects_sentence(diagnosis)
        texts[row] += sentences[id(diagnosis)]
    for row, names in missing.items():
        scored = status[row] != NOT_SCORED
        texts[row] = f"{texts[row]} {gaps_sentence(names, True)}" if scored else gaps_sentence(names, False)
    return texts


def _contributions(verdicts: Verdicts, ranking: Ranking) -> list[Sequence[Contribution]]:
    values, expected, d = ranking.numbers.tolist()
    names = map(verdicts.variables.__getitem__, ranking.variables.tolist())
    directions = map(_DIRECTIONS.__getitem__, map(float.__gt__, values, expected))
    entries = list(map(Contribution, names, values, expected, d, directions, ranking.flagged.tolist()))
    by_row: list[Sequence[Contribution]] = [()] * len(verdicts.status)
    start = 0
    for row, end in zip(verdicts.explained.tolist(), ranking.ends.tolist(), strict=True):
        by_row[row], start = entries[start:end], end
    return by_row


def _charts(verdicts: Verdicts) -> list[dict[str, ChartValue]]:
    by_row: list[dict[str, ChartValue]] = [{} for _ in range(len(verdicts.status))]
    for name, reading in verdicts.charts.items():
        for charts, value, limit in zip(by_row, reading.values.tolist(), reading.limits.tolist(), strict=True):
            charts[name] = ChartValue(value, limit, value > limit)
    return by_row


def to_answer(verdicts: Verdicts, model: str, version: int, top: int) -> Scored:
    ranking, missing, status = verdicts.ranking(top), verdicts.missing(), verdicts.status.tolist()
    nothing: Any = repeat(None)
    listed = list(
        map(
            Verdict,
            range(len(status)),
            verdicts.ids or nothing,
            verdicts.times or nothing,
            map(STATUSES.__getitem__, status),
            summaries(verdicts, ranking, missing),
            _charts(verdicts),
            _contributions(verdicts, ranking),
            nothing,
            repeat(()),
        )
    )
    for row, diagnosis in zip(verdicts.signalled.tolist(), verdicts.diagnoses or (), strict=False):
        listed[row].diagnosis = diagnosis
    for row, names in missing.items():
        listed[row].missing = names
        if status[row] == NOT_SCORED:
            for chart in listed[row].charts.values():
                chart.value = chart.signal = None
    return Scored(model, version, STATUSES[max(status)], listed)
