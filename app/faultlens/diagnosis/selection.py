"""Cross-validation: which diagnoser to keep, how accurate it is, and how sure it may sound."""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from faultlens.arrays import Bools, Floats
from faultlens.diagnosis.diagnoser import Diagnoser, Examples, Guesses, soften
from faultlens.diagnosis.labels import parameter_keys
from faultlens.diagnosis.registry import DIAGNOSERS

FOLD_EFFORT = 0.2
_LEADING = 24
_MOST_THREADS = 3
CLEAR_GAIN = 0.03  # another method must be this much more accurate, and beyond chance


class Trial(NamedTuple):
    """How the signalling rows fared, each while held out."""

    right: Bools  # the set of parameters
    label_right: Bools  # known rows only: the states too
    probabilities: Floats  # known rows only: the leading few, largest first
    confusion: Counter[tuple[str, str | None]]  # by actual and predicted label


class Selection(NamedTuple):
    diagnoser: Diagnoser
    accuracies: dict[str, float | None]
    confusion: Counter[tuple[str, str | None]]


def _cross_validate(method: type[Diagnoser], examples: Examples) -> Trial:
    folds, signalled = examples.folds(), examples.evidence.signalled

    def hold_out(fold: int) -> tuple[Examples, Guesses]:
        unseen = examples.take(folds == fold)
        return unseen, method.fit(examples.take(folds != fold), FOLD_EFFORT).guess(unseen.evidence)

    with ThreadPoolExecutor(
        min(os.cpu_count() or 1, _MOST_THREADS)
    ) as threads:  # trees grow outside the interpreter's lock
        held_out = list(threads.map(hold_out, np.unique(folds[signalled])))
    right, label_right, leading = [], [], [np.zeros((0, _LEADING))]
    confusion: Counter[tuple[str, str | None]] = Counter()
    for unseen, guesses in held_out:
        truths = [examples.labels[actual] for actual in unseen.classes[unseen.evidence.signalled]]
        pairs = list(zip(guesses.labels, truths, strict=True))
        confusion.update((truth, named) for named, truth in pairs)
        right += [named is not None and parameter_keys(named) == parameter_keys(truth) for named, truth in pairs]
        if guesses.probabilities is not None:
            label_right += [named == truth for named, truth in pairs if named is not None]
            known = np.pad(guesses.probabilities[guesses.probabilities.any(axis=1)], ((0, 0), (0, _LEADING)))
            leading.append(-np.sort(-known, axis=1)[:, :_LEADING])
    return Trial(np.array(right, np.bool_), np.array(label_right, np.bool_), np.concatenate(leading), confusion)


def _temperature(trial: Trial) -> float:
    """The temperature that best predicts which held-out answers were right, kept near 1 unless the rows insist."""

    def loss(temperature: float) -> float:
        stated = soften(trial.probabilities, temperature)[:, 0].clip(0.01, 0.99)
        misses = stated.sum() - trial.label_right.sum()
        return float(misses**2 / (2 * (stated * (1 - stated)).sum() + 1) + (np.log(temperature) / 0.15) ** 2 / 2)

    return float(min(np.exp(np.linspace(-0.7, 3.5, 85)), key=loss))


def _clearly_better(challenger: Trial, holder: Trial) -> bool:
    """By a margin, and by McNemar's test at about 1%."""
    wins, losses = (challenger.right & ~holder.right).sum(), (holder.right & ~challenger.right).sum()
    return bool(wins - losses > max(CLEAR_GAIN * len(holder.right), 2.33 * np.sqrt(wins + losses)))


def select_diagnoser(examples: Examples, method: str) -> Selection:
    tried = (
        [name for name, kind in DIAGNOSERS.items() if kind.is_worth_trying(examples)] if method == "auto" else [method]
    )
    trials = {name: _cross_validate(DIAGNOSERS[name], examples) for name in tried}
    chosen = next(iter(trials))
    for name, trial in trials.items():
        if _clearly_better(trial, trials[chosen]):
            chosen = name
    diagnoser = replace(DIAGNOSERS[chosen].fit(examples), temperature=_temperature(trials[chosen]))
    accuracies = {name: float(trial.right.mean()) if len(trial.right) else None for name, trial in trials.items()}
    return Selection(diagnoser, accuracies, trials[chosen].confusion)
