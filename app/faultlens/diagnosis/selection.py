"""Cross-validation decides which diagnoser to keep, how accurate it is, and how sure it may sound."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from faultlens.arrays import Bools, Floats
from faultlens.diagnosis.diagnoser import Diagnoser, Examples, Guesses, soften
from faultlens.diagnosis.labels import parameter_keys
from faultlens.diagnosis.registry import DIAGNOSERS
from faultlens.progress import progress

FOLD_EFFORT = 0.2  # Every method is fitted once for each fold, so those fits are rough.
_MOST_THREADS = 3  # Each thread holds a fit of its own in memory.

CLEAR_GAIN = 0.03  # Another method must be this much more accurate to replace the preferred one.
_MCNEMAR_Z = 2.33  # The gain must also be beyond chance. This is the normal distribution's upper 1% point.

_LEADING = 24  # Calibration keeps only this many of a row's probabilities, which bounds its memory.
_TEMPERATURES = np.exp(np.linspace(-0.7, 3.5, 85))  # The candidates run from 0.5 to 33 in steps of 5%.
_LOG_TEMPERATURE_SD = 0.15  # This prior keeps the temperature near 1 unless the rows insist.
_STATED_RANGE = (0.01, 0.99)  # No answer counts as certain, since it would then have no variance.


class Trial(NamedTuple):
    """Records how the signalling rows fared, each while it was held out."""

    right: Bools  # the set of parameters
    label_right: Bools  # known rows only: the states too
    probabilities: Floats  # known rows only: the leading few, largest first
    confusion: Counter[tuple[str, str | None]]  # by actual and predicted label


class Selection(NamedTuple):
    diagnoser: Diagnoser
    accuracies: dict[str, float | None]
    confusion: Counter[tuple[str, str | None]]


def _cross_validate(method: type[Diagnoser], examples: Examples) -> Trial:
    """Fit the method without each fold in turn, and compare its guesses on that fold with the labels."""
    # A process that only serves never loads joblib.
    from joblib import Parallel, cpu_count, delayed

    folds = examples.folds()
    tested = np.unique(folds[examples.evidence.signalled])

    def hold_out(number: int, fold: int) -> tuple[Examples, Guesses]:
        progress.info("Cross-validating %s: fold %d of %d", method.name, number, len(tested))
        unseen = examples.take(folds == fold)
        return unseen, method.fit(examples.take(folds != fold), FOLD_EFFORT).guess(unseen.evidence)

    # Threads are enough, since trees grow outside the interpreter's lock.
    parallel = Parallel(n_jobs=min(cpu_count(), _MOST_THREADS), prefer="threads")
    held_out = parallel(delayed(hold_out)(number, fold) for number, fold in enumerate(tested, 1))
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
    """Find the temperature T at which the stated probabilities add up to the number of right answers.

    With q each held-out row's leading probability at T, and r the number that were right, our heuristic minimises

        (Σq − r)² / (2 Σq(1 − q) + 1) + (log T / _LOG_TEMPERATURE_SD)² / 2.
    """

    def loss(temperature: float) -> float:
        stated = soften(trial.probabilities, temperature)[:, 0].clip(*_STATED_RANGE)
        misses = stated.sum() - trial.label_right.sum()
        penalty = (np.log(temperature) / _LOG_TEMPERATURE_SD) ** 2 / 2
        return float(misses**2 / (2 * (stated * (1 - stated)).sum() + 1) + penalty)

    return float(min(_TEMPERATURES, key=loss))


def _clearly_better(challenger: Trial, holder: Trial) -> bool:
    """Say whether the challenger beats the holder both by CLEAR_GAIN and by McNemar's test.

    If only the challenger is right on w rows and only the holder on l, the test statistic is (w − l) / √(w + l).
    """
    wins, losses = (challenger.right & ~holder.right).sum(), (holder.right & ~challenger.right).sum()
    return bool(wins - losses > max(CLEAR_GAIN * len(holder.right), _MCNEMAR_Z * np.sqrt(wins + losses)))


def select_diagnoser(examples: Examples, method: str) -> Selection:
    """Cross-validate `method`, or every suitable one for "auto", and fit the winner on all the examples.

    The methods are tried in the registry's order, and a later one wins only if it is clearly better.
    """
    tried = (
        [name for name, kind in DIAGNOSERS.items() if kind.is_worth_trying(examples)] if method == "auto" else [method]
    )
    trials = {name: _cross_validate(DIAGNOSERS[name], examples) for name in tried}
    chosen = next(iter(trials))
    for name, trial in trials.items():
        if _clearly_better(trial, trials[chosen]):
            chosen = name
    progress.info("Fitting %s on all %d fault rows", chosen, len(examples.classes))
    diagnoser = replace(DIAGNOSERS[chosen].fit(examples), temperature=_temperature(trials[chosen]))
    accuracies = {name: float(trial.right.mean()) if len(trial.right) else None for name, trial in trials.items()}
    return Selection(diagnoser, accuracies, trials[chosen].confusion)
