"""The one shape of a diagnoser, what it learns from, and what it answers."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import ClassVar, NamedTuple, Self

import numpy as np
from msgspec import Struct

from faultlens.arrays import Bools, Coded, Floats, Ints, kernel, largest
from faultlens.charts.baseline import Baseline
from faultlens.charts.folds import FOLDS, assign_folds
from faultlens.diagnosis.labels import faults_of

_MOST_LABELS = 12  # that a diagnosis weighs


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


class Suspect(Struct, frozen=True):
    parameter: str
    state: str | None
    probability: float


class Alternative(Struct, frozen=True):
    label: str
    probability: float


class Diagnosis(Struct, frozen=True, cache_hash=True):
    """`known` is false for a fault unlike any trained; it has no label and no suspects."""

    known: bool
    label: str | None
    probability: float | None
    method: str
    suspects: tuple[Suspect, ...]
    alternatives: tuple[Alternative, ...]
    rule: tuple[str, ...]


class Rule(Struct, frozen=True):
    """A tree's leaf. For other diagnosers, a fault's typical pattern, with no probability."""

    label: str
    conditions: tuple[str, ...]
    probability: float | None


def unknown_fault(method: str) -> Diagnosis:
    return Diagnosis(False, None, None, method, (), (), ("the measurements match none of the trained faults",))


@lru_cache(maxsize=4096)
def _accused(ranked: tuple[tuple[str, float], ...]) -> tuple[tuple[Suspect, ...], tuple[Alternative, ...]]:
    """A suspect's probability is that of all the labels that include it."""
    suspects = (
        Suspect(*fault, round(min(1, sum(chance for name, chance in ranked if fault in faults_of(name))), 4))
        for fault in faults_of(ranked[0][0])
    )
    alternatives = tuple(Alternative(name, round(chance, 4)) for name, chance in ranked[1:4] if chance >= 0.005)
    return tuple(sorted(suspects, key=lambda found: -found.probability)), alternatives


def known_faults(
    method: str, labels: Sequence[str], probabilities: Floats, rules: Iterable[Sequence[str]]
) -> list[Diagnosis]:
    """For each row of `probabilities`, its most probable label."""
    places, chances = _leading(probabilities, _MOST_LABELS, 1e-5)  # a smaller chance would round to nothing
    counts, found = (places >= 0).sum(axis=1).tolist(), []
    for own, chance, count, rule in zip(places.tolist(), chances.round(6).tolist(), counts, rules, strict=True):
        ranked = tuple(zip(map(labels.__getitem__, own[:count]), chance, strict=False))
        found.append(Diagnosis(True, ranked[0][0], round(chance[0], 4), method, *_accused(ranked), tuple(rule)))
    return found


@kernel
def _leading(values: Floats, most: int, smallest: float) -> tuple[Ints, Floats]:
    """Each row's values of greatest size, and their places; −1 where it has no more."""
    places, found = np.full((len(values), most), -1), np.zeros((len(values), most))
    sizes, allowed = np.empty(values.shape[1]), np.empty(values.shape[1], np.bool_)
    for row in range(len(values)):
        for column in range(len(sizes)):
            sizes[column] = abs(values[row, column])
            allowed[column] = sizes[column] >= smallest
        for place in range(largest(sizes, allowed, places[row])):
            found[row, place] = values[row, places[row, place]]
    return places, found


def offset_words(sd: float) -> str:
    return f"{abs(sd):.1f} sd {'above' if sd > 0 else 'below'}"


def usual_level(evidence: Evidence, variable: int) -> str:
    return "its value in the row before" if variable in evidence.baseline.drifting else "its normal mean"


def pattern_rules(evidence: Evidence, deviations: Floats, conclusions: Iterable[str]) -> list[list[str]]:
    """For each row, the reason for a diagnosis that rests on the whole pattern: its largest parts."""
    (places, sizes), free, names = _leading(deviations, 3, 0.0), evidence.baseline.free, evidence.variables
    return [
        [
            f"{names[at]} is {offset_words(size)} {usual_level(evidence, at)}"
            for at, size in zip(*parts, strict=True)
            if 0 <= at < free
        ]
        + [conclusion]
        for *parts, conclusion in zip(places.tolist(), sizes.tolist(), conclusions, strict=False)
    ]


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
