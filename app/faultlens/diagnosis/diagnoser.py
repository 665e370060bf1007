"""The one shape of a diagnoser, what it learns from, and what it answers."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Self

import numpy as np
from msgspec import Struct

from faultlens.arrays import Bools, Floats, Ints
from faultlens.charts.baseline import Baseline
from faultlens.diagnosis.labels import Fault, faults_of


class Evidence(NamedTuple):
    baseline: Baseline
    variables: tuple[str, ...]
    deviations: Floats  # (rows, variables), NaN where missing
    z: Floats  # RAM's signed terms
    runs: Ints

    def take(self, rows: Ints | Bools) -> "Evidence":
        return self._replace(deviations=self.deviations[rows], z=self.z[rows], runs=self.runs[rows])


class Examples(NamedTuple):
    """Labelled fault rows, without gaps."""

    evidence: Evidence
    labels: tuple[str, ...]
    classes: Ints  # each row's place in `labels`
    signalled: Bools  # only such rows are ever diagnosed

    def take(self, rows: Ints | Bools) -> "Examples":
        return Examples(self.evidence.take(rows), self.labels, self.classes[rows], self.signalled[rows])


class Suspect(Struct, frozen=True):
    parameter: str
    state: str | None
    probability: float


class Alternative(Struct, frozen=True):
    label: str
    probability: float


class Diagnosis(Struct, frozen=True):
    """`known` is false for a fault unlike any trained; it has no label and no suspects."""

    known: bool
    label: str | None
    probability: float | None
    method: str
    suspects: tuple[Suspect, ...]
    alternatives: tuple[Alternative, ...]
    rule: tuple[str, ...]


def unknown_fault(method: str) -> Diagnosis:
    return Diagnosis(False, None, None, method, (), (), ("the measurements match none of the trained faults",))


def known_fault(method: str, labels: Sequence[str], probabilities: Floats, rule: Sequence[str]) -> Diagnosis:
    """The most probable label. A suspect's probability is that of all the labels that include it."""
    order = np.argsort(-probabilities, kind="stable")[: max(1, int((probabilities > 1e-5).sum()))].tolist()
    ranked = [(labels[at], float(probabilities[at])) for at in order]
    label, probability = ranked[0]

    def suspect(fault: Fault) -> Suspect:
        return Suspect(*fault, round(min(1, sum(chance for name, chance in ranked if fault in faults_of(name))), 4))

    suspects = sorted(map(suspect, faults_of(label)), key=lambda found: -found.probability)
    alternatives = [Alternative(name, round(chance, 4)) for name, chance in ranked[1:4] if chance >= 0.005]
    return Diagnosis(True, label, round(probability, 4), method, tuple(suspects), tuple(alternatives), tuple(rule))


def pattern_rule(evidence: Evidence, deviations: Floats) -> list[str]:
    """The reason for a diagnosis that rests on the whole pattern: its largest parts."""
    sizes = deviations.tolist()
    largest = sorted((at for at, size in enumerate(sizes) if size == size), key=lambda at: -abs(sizes[at]))[:3]
    rule = [
        f"{evidence.variables[at]} is {abs(sizes[at]):.1f} sd {'above' if sizes[at] > 0 else 'below'} its normal mean"
        for at in largest
        if at < evidence.baseline.free
    ]
    return [*rule, "this pattern is closest to the fault's signature"]


def soften(probabilities: Floats, temperature: float) -> Floats:
    """Flatten (above 1) or sharpen probabilities along the last axis, keeping their order."""
    powers = probabilities ** (1 / temperature)
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


class Diagnoser(Struct, frozen=True, dict=True, tag_field="method", kw_only=True):
    name: ClassVar[str]

    labels: tuple[str, ...]  # all that it can answer
    temperature: float = 1.0  # from cross-validation, so that stated probabilities hold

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

    def probabilities(self, evidence: Evidence) -> Floats:
        """(rows, labels), before `temperature`; all 0 for an unknown fault."""
        raise NotImplementedError

    def diagnose(self, evidence: Evidence, memory: Floats) -> list[Diagnosis]:
        raise NotImplementedError
