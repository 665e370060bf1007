"""How well a model detects and diagnoses labelled rows."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress, groupby
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from faultlens.diagnosis.labels import faults_of, parameter_keys
from faultlens.errors import Notice, quote
from faultlens.model.labelled import read_labels
from faultlens.model.model import Model
from faultlens.model.options import EvaluateOptions
from faultlens.model.sheet import resolve_settings
from faultlens.model.verdicts import NOT_SCORED, OUT_OF_CONTROL, Verdicts
from faultlens.tables.table import Table


class Detection(Struct):
    """A positive is a faulty row. Rows that were not scored are in none of the rates."""

    accuracy: float | None
    detection_rate: Annotated[float | None, Meta(description="The share of faulty rows flagged.")]
    false_alarm_rate: Annotated[float | None, Meta(description="The share of normal rows flagged.")]
    true_positives: int
    false_positives: int
    true_negatives: int
    false_negatives: int
    not_scored: int
    episodes: Annotated[int, Meta(description="Stretches of one fault within a run.")]
    missed_episodes: int
    detection_delay: Annotated[float | None, Meta(description="The mean over episodes that signalled, in verdicts.")]


class Accuracy(Struct):
    rows: int
    accuracy: float | None


class Confusion(Struct):
    actual: str
    predicted: Annotated[str | None, Meta(description="Null for an unknown fault.")]
    rows: int


class FaultFigures(Struct):
    label: str
    rows: int
    detection_rate: float
    detection_delay: Annotated[float | None, Meta(description="Verdicts from the fault's start to its first signal.")]
    accuracy: float | None
    unknown_rate: float | None


class DiagnosisFigures(Struct):
    """Over the faulty rows that were flagged."""

    accuracy: Annotated[float | None, Meta(description="The share whose set of parameters is exactly right.")]
    rows: int
    unknown_rate: float | None
    mean_probability: Annotated[float | None, Meta(description="What the known diagnoses claimed, on average.")]
    by_fault_count: dict[str, Accuracy]
    confusion: list[Confusion]


class Evaluation(Struct):
    model: str
    version: int
    rows: int
    detection: Detection
    diagnosis: DiagnosisFigures | None
    by_fault: list[FaultFigures]
    warnings: list[Notice]


def _share(part: float, whole: int) -> float | None:
    return part / whole if whole else None


def _delays(verdicts: Verdicts, labels: Sequence[str | None]) -> dict[str, list[int | None]]:
    """For each fault, how long each of its episodes took to signal; None if it never did."""
    runs, signals = verdicts.rows.runs.tolist(), verdicts.signals.tolist()
    delays: dict[str, list[int | None]] = {}
    for (_, label), rows in groupby(
        sorted(range(len(runs)), key=runs.__getitem__), lambda row: (runs[row], labels[row])
    ):
        if label is not None:
            delays.setdefault(label, []).append(next((late for late, row in enumerate(rows) if signals[row]), None))
    return delays


def _mean_delay(delays: list[int | None]) -> float | None:
    found = [delay for delay in delays if delay is not None]
    return _share(sum(found), len(found))


def _is_right(actual: str, predicted: str | None) -> bool:
    return predicted is not None and parameter_keys(predicted) == parameter_keys(actual)


def _by_fault(
    verdicts: Verdicts, labels: Sequence[str | None], delays: dict[str, list[int | None]], confusion: list[Confusion]
) -> list[FaultFigures]:
    rows, flagged = (Counter(compress(labels, which.tolist())) for which in (verdicts.rows.scorable, verdicts.signals))
    figures = []
    for label in sorted(filter(rows.__contains__, delays)):
        cells = [cell for cell in confusion if cell.actual == label]
        judged = sum(cell.rows for cell in cells)
        right = sum(cell.rows for cell in cells if _is_right(label, cell.predicted))
        unknown = sum(cell.rows for cell in cells if cell.predicted is None)
        figures.append(
            FaultFigures(
                label,
                rows[label],
                flagged[label] / rows[label],
                _mean_delay(delays[label]),
                _share(right, judged),
                _share(unknown, judged),
            )
        )
    return figures


def _detection(verdicts: Verdicts, labels: Sequence[str | None], delays: list[int | None]) -> Detection:
    faulty = np.array([label is not None for label in labels])
    cells = 2 * faulty + (verdicts.status == OUT_OF_CONTROL)
    quiet, false_alarms, missed, caught = np.bincount(cells[verdicts.status != NOT_SCORED], minlength=4).tolist()
    scored = quiet + false_alarms + missed + caught
    return Detection(
        _share(quiet + caught, scored),
        _share(caught, caught + missed),
        _share(false_alarms, false_alarms + quiet),
        caught,
        false_alarms,
        quiet,
        missed,
        len(labels) - scored,
        len(delays),
        delays.count(None),
        _mean_delay(delays),
    )


def _diagnosis(verdicts: Verdicts, labels: Sequence[str | None]) -> DiagnosisFigures:
    answers = zip(verdicts.signalled.tolist(), verdicts.diagnoses or (), strict=True)
    cases = [(actual, diagnosis) for row, diagnosis in answers if (actual := labels[row]) is not None]
    confusion = Counter((actual, diagnosis.label) for actual, diagnosis in cases)
    rows: Counter[int] = Counter()
    right: Counter[int] = Counter()
    for (actual, predicted), count in confusion.items():
        size = len(faults_of(actual))
        rows[size] += count
        right[size] += count * _is_right(actual, predicted)
    stated = [diagnosis.probability for _, diagnosis in cases if diagnosis.probability is not None]
    return DiagnosisFigures(
        _share(right.total(), len(cases)),
        len(cases),
        _share(len(cases) - len(stated), len(cases)),
        _share(sum(stated), len(stated)),
        {str(size): Accuracy(rows[size], _share(right[size], rows[size])) for size in sorted(rows)},
        [Confusion(*pair, count) for pair, count in sorted(confusion.items(), key=lambda item: (item[0][0], -item[1]))],
    )


def evaluate(model: Model, table: Table, options: EvaluateOptions, name: str, version: int) -> Evaluation:
    verdicts, _ = model.score(table, {}, options)
    assert verdicts.intake is not None
    labels = verdicts.intake.by_verdict(
        read_labels(table, options, resolve_settings(options, model.report.settings, {}))
    )
    warnings = list(table.source.notices)
    if None not in labels:
        detail = f"No row is labelled {quote(options.normal)}, so all count as faulty. `normal` names the good label."
        warnings.append(Notice("no_normal_rows", detail))
    diagnosis = _diagnosis(verdicts, labels) if model.diagnoser else None
    delays = _delays(verdicts, labels)
    detection = _detection(verdicts, labels, [delay for own in delays.values() for delay in own])
    by_fault = _by_fault(verdicts, labels, delays, diagnosis.confusion if diagnosis else [])
    return Evaluation(name, version, table.height, detection, diagnosis, by_fault, warnings)
