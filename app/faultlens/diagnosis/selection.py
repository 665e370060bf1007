"""Cross-validation: which diagnoser to keep, how accurate it is, and how sure it may sound."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from faultlens.arrays import Bools, Floats
from faultlens.diagnosis.diagnoser import Diagnoser, Examples, soften
from faultlens.diagnosis.folds import assign_folds
from faultlens.diagnosis.labels import parameter_keys
from faultlens.diagnosis.registry import DIAGNOSERS

FOLD_EFFORT = 0.2
CLEAR_GAIN = 0.03  # another method must be this much more accurate, and beyond chance


class Trial(NamedTuple):
    """How the signalling rows fared, each while held out."""

    right: Bools  # the set of parameters
    label_right: Bools  # known rows only: the states too
    probabilities: Floats  # known rows only: the leading few, largest first


class Selection(NamedTuple):
    diagnoser: Diagnoser
    accuracies: dict[str, float | None]


def _cross_validate(method: type[Diagnoser], examples: Examples) -> Trial:
    folds = assign_folds(examples.classes, examples.evidence.runs)
    right, label_right, leading = [], [], []
    for fold in np.unique(folds[examples.signalled]):
        diagnoser = method.fit(examples.take(folds != fold), FOLD_EFFORT)
        unseen = examples.take((folds == fold) & examples.signalled)
        for row, actual in zip(diagnoser.probabilities(unseen.evidence), unseen.classes, strict=True):
            named, truth = diagnoser.labels[row.argmax()], examples.labels[actual]
            right.append(row.any() and parameter_keys(named) == parameter_keys(truth))
            if row.any():
                label_right.append(named == truth)
                leading.append(np.sort(np.append(row, np.zeros(12)))[:-13:-1])
    return Trial(np.array(right, np.bool_), np.array(label_right, np.bool_), np.array(leading).reshape(-1, 12))


def _temperature(trial: Trial) -> float:
    """The temperature that best predicts which held-out answers were right, kept near 1 unless the rows insist."""

    def loss(temperature: float) -> float:
        stated = soften(trial.probabilities, temperature)[:, 0].clip(0.01, 0.99)
        misses = stated.sum() - trial.label_right.sum()
        return float(misses**2 / (2 * (stated * (1 - stated)).sum() + 1) + (np.log(temperature) / 0.15) ** 2 / 2)

    return float(min(np.exp(np.linspace(-0.7, 2.5, 65)), key=loss))


def _clearly_better(challenger: Trial, holder: Trial) -> bool:
    """By a margin, and by McNemar's test at about 1%."""
    wins, losses = (challenger.right & ~holder.right).sum(), (holder.right & ~challenger.right).sum()
    return bool(wins - losses > max(CLEAR_GAIN * len(holder.right), 2.33 * np.sqrt(wins + losses)))


def select_diagnoser(examples: Examples, method: str) -> Selection:
    trials = {name: _cross_validate(DIAGNOSERS[name], examples) for name in DIAGNOSERS if method in ("auto", name)}
    chosen = next(iter(trials))
    for name, trial in trials.items():
        if _clearly_better(trial, trials[chosen]):
            chosen = name
    diagnoser = replace(DIAGNOSERS[chosen].fit(examples), temperature=_temperature(trials[chosen]))
    accuracies = {name: float(trial.right.mean()) if len(trial.right) else None for name, trial in trials.items()}
    return Selection(diagnoser, accuracies)
