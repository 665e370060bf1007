"""The one shape of a diagnoser, what it learns from, and what it answers."""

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


class Evidence(NamedTuple):
    """Every row of a request, in time order. Only the `signalled` ones are diagnosed."""

    baseline: Baseline
    variables: tuple[str, ...]  # the categories last
    level_names: tuple[tuple[str, ...], ...]
    values: Floats  # (rows, numeric variables), NaN where missing
    deviations: Floats
    levels: Ints
    runs: Ints
    signalled: Bools

    def take(self, rows: Ints | Bools) -> "Evidence":
        return Evidence._make((*self[:3], *(column[rows] for column in self[3:])))


class Examples(NamedTuple):
    """Labelled fault rows, without gaps in their numbers."""

    evidence: Evidence
    labels: tuple[str, ...]
    classes: Ints  # each row's place in `labels`

    def take(self, rows: Ints | Bools) -> "Examples":
        return Examples(self.evidence.take(rows), self.labels, self.classes[rows])

    def folds(self) -> Ints:
        """Stretches of each label's runs. Where faults come in many combinations, the next will be
        a new one, so whole labels are held out instead."""
        if has_many_combinations(self.labels):
            return np.random.default_rng(0).permutation(len(self.labels))[self.classes] % FOLDS
        return assign_folds(self.classes, self.evidence.runs)


def has_many_combinations(labels: Sequence[str]) -> bool:
    return len(labels) >= 10 and 4 * sum(len(faults_of(label)) > 2 for label in labels) > len(labels)


class Guesses(NamedTuple):
    """A diagnoser's answers for the signalled rows, before `temperature`."""

    labels: list[str | None]
    probabilities: Floats | None  # (rows, some labels); None if the diagnoser calibrates itself


def guesses_from(labels: Sequence[str], probabilities: Floats) -> Guesses:
    """A row of zeros is an unknown fault."""
    known, best = (probabilities.sum(axis=1) > 0).tolist(), probabilities.argmax(axis=1).tolist()
    return Guesses([labels[at] if is_known else None for at, is_known in zip(best, known, strict=True)], probabilities)


def soften(probabilities: Floats, temperature: float) -> Floats:
    """Flatten (above 1) or sharpen probabilities along the last axis, keeping their order."""
    powers = probabilities ** (1 / temperature)
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


class Diagnoser(Struct, frozen=True, dict=True, tag_field="method", kw_only=True):
    name: ClassVar[str]

    labels: tuple[str, ...]  # all that it can answer
    temperature: float = 1.0  # from cross-validation, so that stated probabilities hold

    @classmethod
    def is_worth_trying(cls, examples: Examples) -> bool:
        """Whether `auto` should cross-validate it."""
        return True

    @classmethod
    def fit(cls, examples: Examples, effort: float = 1.0) -> Self:
        """`effort` below 1 allows a rougher fit, for a fold of cross-validation."""
        raise NotImplementedError

    @property
    def memory_size(self) -> int:
        """How many numbers the diagnoser carries from row to row within a run. They start at 0."""
        return 0

    def check(self, baseline: Baseline) -> None:
        """Raise ValueError unless the diagnoser's arrays fit the baseline."""
        raise NotImplementedError

    def rules(self, evidence: Evidence) -> list[Rule]:
        """Only the names in `evidence` are used."""
        raise NotImplementedError

    def guess(self, evidence: Evidence) -> Guesses:
        """For cross-validation. Every run begins here."""
        raise NotImplementedError

    def diagnose(self, evidence: Evidence, memory: Floats) -> Coded[Diagnosis]:
        """One for each signalled row. Updates `memory`, (runs, memory_size), in place."""
        raise NotImplementedError
