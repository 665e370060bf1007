"""The interface of a diagnoser, and the rows that it reads and learns from."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Self

import numpy as np
from msgspec import Struct

from faultlens.arrays import Bools, Floats, Ints
from faultlens.baseline.baseline import Baseline
from faultlens.coded import Coded
from faultlens.diagnosis.answers import Diagnosis, Rule
from faultlens.diagnosis.labels import faults_of
from faultlens.phase1.folds import FOLDS, assign_folds

_FEWEST_COMBINED_LABELS = 10  # With fewer labels, holding out whole ones would leave little to learn from.
_COMBINED_SHARE = 0.25  # Above this share of labels with three or more faults, combinations count as the norm.


class Evidence(NamedTuple):
    """Holds every row of a request, in time order. Only the `signalled` ones are diagnosed."""

    baseline: Baseline
    variables: tuple[str, ...]  # the categories last
    level_names: tuple[tuple[str, ...], ...]
    values: Floats  # (rows, numeric variables), NaN where missing
    deviations: Floats  # (rows, numeric variables), in sd from normal
    levels: Ints  # (rows, categories), negative where missing
    runs: Ints  # (rows,)
    signalled: Bools  # (rows,)

    def take(self, rows: Ints | Bools) -> "Evidence":
        return Evidence._make((*self[:3], *(column[rows] for column in self[3:])))


class Examples(NamedTuple):
    """Holds the labelled fault rows to learn from. Their numbers have no gaps."""

    evidence: Evidence
    labels: tuple[str, ...]
    classes: Ints  # each row's place in `labels`

    def take(self, rows: Ints | Bools) -> "Examples":
        return Examples(self.evidence.take(rows), self.labels, self.classes[rows])

    def folds(self) -> Ints:
        """Return each row's fold for cross-validation, (rows,).

        A fold takes one stretch of each label's runs. Where faults come in many combinations, the next will be a
        new one, so whole labels are held out instead.
        """
        if has_many_combinations(self.labels):
            return np.random.default_rng(0).permutation(len(self.labels))[self.classes] % FOLDS
        return assign_folds(self.classes, self.evidence.runs)


def has_many_combinations(labels: Sequence[str]) -> bool:
    """Say whether many labels name three or more faults at once. The thresholds are our heuristic."""
    combined = sum(len(faults_of(label)) > 2 for label in labels)
    return len(labels) >= _FEWEST_COMBINED_LABELS and combined > _COMBINED_SHARE * len(labels)


class Guesses(NamedTuple):
    """Holds a diagnoser's answers for the signalled rows, before its `temperature` is applied."""

    labels: list[str | None]
    probabilities: Floats | None  # (rows, some labels); None if the diagnoser calibrates itself


def guesses_from(labels: Sequence[str], probabilities: Floats) -> Guesses:
    """Guess the most probable label of each row of `probabilities`. A row of zeros is an unknown fault."""
    known, best = (probabilities.sum(axis=1) > 0).tolist(), probabilities.argmax(axis=1).tolist()
    return Guesses([labels[at] if is_known else None for at, is_known in zip(best, known, strict=True)], probabilities)


def soften(probabilities: Floats, temperature: float) -> Floats:
    """Apply temperature scaling along the last axis: pᵢ becomes pᵢ^(1/T) / Σⱼ pⱼ^(1/T).

    A temperature above 1 flattens the probabilities and one below 1 sharpens them. Their order stays the same.
    """
    powers = probabilities ** (1 / temperature)
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


def is_valid_temperature(temperature: float) -> bool:
    """Say whether a stored temperature is in the range that a fit can give, with room to spare."""
    return 0.1 < temperature < 100


class Diagnoser(Struct, frozen=True, dict=True, tag_field="method", kw_only=True):
    """A diagnoser is a frozen, fitted classifier that names the faults behind signalling rows."""

    name: ClassVar[str]

    labels: tuple[str, ...]  # all that it can answer
    temperature: float = 1.0  # from cross-validation, so that stated probabilities hold

    @classmethod
    def is_worth_trying(cls, examples: Examples) -> bool:
        """Say whether `method=auto` should cross-validate this diagnoser on these examples."""
        return True

    @classmethod
    def fit(cls, examples: Examples, effort: float = 1.0) -> Self:
        """Learn from the examples. An `effort` below 1 allows a rougher fit, for a fold of cross-validation."""
        raise NotImplementedError

    @property
    def memory_size(self) -> int:
        """The diagnoser carries this many numbers from row to row within a run. They start at 0."""
        return 0

    def check(self, baseline: Baseline) -> None:
        """Raise ValueError unless the diagnoser's arrays fit the baseline."""
        raise NotImplementedError

    def rules(self, evidence: Evidence) -> list[Rule]:
        """Describe in words what the diagnoser has learned. The rows in `evidence` are not read."""
        raise NotImplementedError

    def guess(self, evidence: Evidence) -> Guesses:
        """Label the signalled rows for cross-validation, as if every run began with these rows."""
        raise NotImplementedError

    def diagnose(self, evidence: Evidence, memory: Floats) -> Coded[Diagnosis]:
        """Diagnose each signalled row, and update `memory`, (runs, memory_size), in place."""
        raise NotImplementedError
