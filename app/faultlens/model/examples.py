"""From stored fault rows to what a diagnoser may learn from, against the current baseline."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from faultlens.arrays import Bools, Floats, Ints
from faultlens.charts.baseline import Baseline
from faultlens.charts.sweep import t2_values
from faultlens.diagnosis.diagnoser import Evidence, Examples
from faultlens.diagnosis.labels import unify
from faultlens.errors import Notice, quote_all
from faultlens.model.labelled import Upload
from faultlens.model.model import Model, scorable
from faultlens.model.report import HeldBack
from faultlens.model.verdicts import OUT_OF_CONTROL

FEWEST_ROWS_A_LABEL = 3
_SMALLEST_SHIFT = 2.0  # in sd: a label that seldom signals is still a fault if its mean moved this far


class Prepared(NamedTuple):
    examples: Examples | None
    held_back: tuple[HeldBack, ...]
    notices: tuple[Notice, ...]


def _against_baseline(upload: Upload, model: Model) -> tuple[Floats, set[str], set[str]]:
    """The upload's values, carried along where normal has moved since; which variables moved; which changed units."""
    baseline, values = model.baseline, upload.rows.pick(model.variables)
    mean, sd = upload.normal.pick(model.variables)
    shift = baseline.mean - mean
    moved = np.abs(shift) > (1 + 4 * np.sqrt(2 / baseline.rows)) * np.fmax(sd, baseline.scale)
    with np.errstate(all="ignore"):
        rescaled = moved & (np.abs(np.log(sd / baseline.scale)) > np.log(1.7)) & (np.arange(len(sd)) < baseline.free)
        rescaled &= np.abs(np.log(np.abs(mean / baseline.mean))) > np.log(1.5)
    values[:, moved] += shift[moved]
    values[:, rescaled] = np.nan
    names = np.array(model.variables)
    return values, set(names[moved & ~rescaled].tolist()), set(names[rescaled].tolist())


def _fill_gaps(values: Floats, baseline: Baseline) -> Floats:
    """Each gap becomes what the label's mean and the row's other values predict."""
    center, free = np.nanmean(values, axis=0), baseline.free
    filled = np.where(np.isnan(values), center, values)
    for row in np.flatnonzero(np.isnan(values[:, :free]).any(axis=1)):
        gaps = np.flatnonzero(np.isnan(values[row, :free]))
        pull = baseline.precision[gaps] @ ((filled[row] - center) / baseline.scale)[:free]
        filled[row, gaps] -= baseline.scale[gaps] * np.linalg.solve(baseline.precision[np.ix_(gaps, gaps)], pull)
    return filled


def _looks_normal(values: Floats, signalled: Bools, baseline: Baseline) -> bool:
    center = np.median(baseline.deviations(values), axis=0, keepdims=True)
    shift = t2_values(center, baseline.whitening, baseline.precision)[0][0]
    by_chance = baseline.limits[-1] * (1.6 / len(values) + 1 / baseline.rows)
    return bool(2 * signalled.sum() < len(values) and shift < _SMALLEST_SHIFT**2 + by_chance)


def _objection(values: Floats, runs: Ints, model: Model) -> str | None:
    if len(values) < FEWEST_ROWS_A_LABEL:
        return f"too few rows to learn from: at least {FEWEST_ROWS_A_LABEL} with most of their values are needed"
    if lacking := [model.variables[at] for at in np.flatnonzero(np.isnan(values).all(axis=0))]:
        return f"its rows have no usable values of {quote_all(lacking)}"
    signalled = model.judge(values, runs).status == OUT_OF_CONTROL
    if _looks_normal(_fill_gaps(values, model.baseline), signalled, model.baseline):
        return (
            f"its rows are mostly in control ({len(values) - signalled.sum()} of {len(values)}); "
            "if it marks good rows, name it with the `normal` option"
        )
    return None


def prepare(model: Model, uploads: tuple[Upload, ...]) -> Prepared:
    """`model` has no diagnoser yet."""
    parts, moved, rescaled = zip(*(_against_baseline(upload, model) for upload in uploads), strict=True)
    notices = []
    if names := sorted(set().union(*moved)):
        detail = f"The normal level of {quote_all(names)} has moved since some faults were recorded."
        notices.append(Notice("faults_shifted", f"{detail} Their effects were carried over to the new level."))
    if names := sorted(set().union(*rescaled)):
        detail = f"{quote_all(names)} seemed to be in other units when some faults were recorded."
        notices.append(Notice("faults_in_other_units", f"{detail} Those values were not used."))

    values = np.concatenate(parts)
    first_runs = np.cumsum([0, *(upload.runs.max() + 1 for upload in uploads)])
    runs = np.concatenate([upload.runs + first for upload, first in zip(uploads, first_runs, strict=False)])
    written = [label for upload in uploads for label in upload.labels]
    spelling = unify(Counter(written))
    labels, classes = np.unique([spelling[label] for label in written], return_inverse=True)
    usable = scorable(model.baseline.deviations(values), model.baseline.free)

    held_back, learned = [], []
    for place, label in enumerate(labels.tolist()):
        rows = usable & (classes == place)
        if reason := _objection(values[rows], runs[rows], model):
            held_back.append(HeldBack(label, int((classes == place).sum()), reason))
        else:
            values[rows] = _fill_gaps(values[rows], model.baseline)
            learned.append(place)
    if not learned:
        return Prepared(None, tuple(held_back), tuple(notices))

    rows = usable & np.isin(classes, learned)
    verdicts = model.judge(values[rows], runs[rows], explain_all=True)
    evidence = Evidence(
        model.baseline, model.variables, model.baseline.deviations(values[rows]), verdicts.blame.z, runs[rows]
    )
    examples = Examples(
        evidence,
        tuple(labels[learned].tolist()),
        np.searchsorted(learned, classes[rows]),
        verdicts.status == OUT_OF_CONTROL,
    )
    return Prepared(examples, tuple(held_back), tuple(notices))
