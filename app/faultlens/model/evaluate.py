"""How well a model detects and diagnoses labelled rows."""

from collections import Counter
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


class Accuracy(Struct):
    rows: int
    accuracy: float | None


class Confusion(Struct):
    actual: str
    predicted: Annotated[str | None, Meta(description="Null for an unknown fault.")]
    rows: int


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
    warnings: list[Notice]


def _share(part: float, whole: int) -> float | None:
    return part / whole if whole else None


def _detection(verdicts: Verdicts, labels: list[str | None]) -> Detection:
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
    )


def _diagnosis(verdicts: Verdicts, labels: list[str | None]) -> DiagnosisFigures:
    answers = zip(verdicts.signalled.tolist(), verdicts.diagnoses or (), strict=True)
    cases = [(actual, diagnosis) for row, diagnosis in answers if (actual := labels[row]) is not None]
    confusion = Counter((actual, diagnosis.label) for actual, diagnosis in cases)
    rows: Counter[int] = Counter()
    right: Counter[int] = Counter()
    for (actual, predicted), count in confusion.items():
        size = len(faults_of(actual))
        rows[size] += count
        right[size] += count * (predicted is not None and parameter_keys(predicted) == parameter_keys(actual))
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
    labels = read_labels(table, options, resolve_settings(options, model.report.settings, {}))
    warnings = list(table.source.notices)
    if None not in labels:
        detail = f"No row is labelled {quote(options.normal)}, so all count as faulty. `normal` names the good label."
        warnings.append(Notice("no_normal_rows", detail))
    diagnosis = _diagnosis(verdicts, labels) if model.diagnoser else None
    return Evaluation(name, version, table.height, _detection(verdicts, labels), diagnosis, warnings)
