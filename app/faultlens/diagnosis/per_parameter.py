"""One decision for each parameter, for plants where many faults come at once and in new combinations."""

from typing import ClassVar, Self

import numpy as np
import scipy
from msgspec import Struct

from faultlens.arrays import Floats, Ints, require, require_floats, require_indices
from faultlens.baseline.baseline import Baseline
from faultlens.baseline.covariance import whitening_of
from faultlens.coded import Coded
from faultlens.diagnosis.answers import Alternative, Diagnosis, Rule, Suspect, unknown_fault
from faultlens.diagnosis.diagnoser import Diagnoser, Evidence, Examples, Guesses, has_many_combinations, soften
from faultlens.diagnosis.labels import Fault, faults_of, label_of
from faultlens.diagnosis.patterns import offset_words
from faultlens.diagnosis.tree import Tree, grow_forest, pruned

TREES = 80
_FINE = 10  # the trees' grid of hundredths becomes thousandths of an sd


class Linear(Struct, frozen=True, tag="linear"):
    """Linear discriminants. They find a small effect in a combination of near-collinear variables."""

    weights: Floats  # (variables + 1, states)

    @classmethod
    def fit(cls, features: Floats, states: Ints, width: int, effort: float) -> Self:
        counts = np.bincount(states, minlength=width)
        means = (states == np.arange(width)[:, None]) @ features / np.maximum(counts, 1)[:, None]
        errors = features - means[states]
        ridge = 1e-6 if len(features) > 3 * features.shape[1] else 0.05
        weights = np.linalg.solve(errors.T @ errors / len(errors) + ridge * np.eye(features.shape[1]), means.T)
        return cls(np.vstack([weights, np.log(counts + 1e-9) - (means.T * weights).sum(axis=0) / 2]))

    def check(self, variables: int, states: int) -> None:
        require_floats(self.weights, variables + 1, states)

    def shares(self, features: Floats) -> Floats:
        return np.asarray(scipy.special.softmax((features @ self.weights[:-1] + self.weights[-1]), axis=1))


class Forest(Struct, frozen=True, tag="forest"):
    """Extra trees. They follow an effect that depends on the other faults."""

    trees: tuple[Tree, ...]
    leaves: tuple[Floats, ...]

    @classmethod
    def fit(cls, features: Floats, states: Ints, width: int, effort: float) -> Self:
        trees = tuple(pruned(grown, 0) for grown in grow_forest(_FINE * features, states, max(int(effort * TREES), 20)))
        counts = [np.zeros((len(tree.leaf_nodes), width)) for tree in trees]
        for tree, own in zip(trees, counts, strict=True):
            np.add.at(own, (tree.leaves(_FINE * features), states), 1)
        return cls(trees, tuple((own + 1e-3) / (own + 1e-3).sum(axis=1, keepdims=True) for own in counts))

    def check(self, variables: int, states: int) -> None:
        require(self.trees, "forest")
        for tree, leaves in zip(self.trees, self.leaves, strict=True):
            require_floats(leaves, len(leaves), states, positive=True)
            tree.check(variables, len(leaves))

    def shares(self, features: Floats) -> Floats:
        fine = _FINE * features
        return np.asarray(
            sum(leaves[tree.leaves(fine)] for tree, leaves in zip(self.trees, self.leaves, strict=True))
            / len(self.trees)
        )


class Judge(Struct, frozen=True):
    parameter: str
    states: tuple[str | None, ...]  # of its faults; class 0 is "right", and these follow
    classifier: Linear | Forest
    temperature: float
    telling: Ints  # the variables that differ most when it is at fault
    when_right: Floats  # their means when it is not

    def shares(self, features: Floats) -> Floats:
        return soften(np.maximum(self.classifier.shares(features), 1e-300), self.temperature)


def _fit_judge(parameter: str, examples: Examples, features: Floats, effort: float) -> Judge:
    faults = [
        next((fault for fault in faults_of(label) if fault.parameter == parameter), None) for label in examples.labels
    ]
    kinds = list(dict.fromkeys([None, *faults]))
    states, folds = np.array([kinds.index(fault) for fault in faults])[examples.classes], examples.folds()

    def held_out(kind: type[Linear | Forest]) -> Floats:
        shares = np.full((len(states), len(kinds)), 1 / len(kinds))
        for fold in np.unique(folds) if np.ptp(folds) else ():
            seen = folds != fold
            shares[~seen] = kind.fit(features[seen], states[seen], len(kinds), 0.3 * effort).shares(features[~seen])
        return np.asarray(np.maximum(shares, 1e-300))

    def loss(shares: Floats, temperature: float) -> float:
        return float(
            ((soften(shares, temperature) - (states[:, None] == np.arange(len(kinds)))) ** 2).sum()
            + np.log(temperature) ** 2
        )

    trials: dict[type[Linear | Forest], Floats] = {kind: held_out(kind) for kind in (Linear, Forest)}
    best = max(trials, key=lambda kind: ((trials[kind][:, 0] > 0.5) == (states == 0)).sum())
    temperature = min(2.0 ** np.arange(-3, 5, 0.5), key=lambda value: loss(trials[best], value))
    right = features[states == 0].sum(axis=0) / max((states == 0).sum(), 1)
    effects = np.abs(features[states > 0].sum(axis=0) / max((states > 0).sum(), 1) - right)
    telling = np.argsort(-effects.round(9), kind="stable")[:2].copy()
    named = tuple(fault.state for fault in kinds if fault)
    return Judge(
        parameter, named, best.fit(features, states, len(kinds), effort), float(temperature), telling, right[telling]
    )


class PerParameter(Diagnoser, frozen=True, kw_only=True, tag="per_parameter"):
    name: ClassVar[str] = "per_parameter"

    # Standardised on the fault rows, since a short Phase I says little about their scale.
    mean: Floats
    scale: Floats
    judges: tuple[Judge, ...]
    whitening: Floats
    reach: float  # a row beyond this squared distance from all the fault rows is an unknown fault

    @classmethod
    def is_worth_trying(cls, examples: Examples) -> bool:
        return has_many_combinations(examples.labels)

    @classmethod
    def fit(cls, examples: Examples, effort: float = 1.0) -> Self:
        values, baseline = examples.evidence.values, examples.evidence.baseline
        mean, scale = values.mean(axis=0), np.maximum(values.std(axis=0), baseline.scale)
        features = (values - mean) / scale
        parameters = sorted({fault.parameter for label in examples.labels for fault in faults_of(label)})
        whitening = whitening_of(features.T @ features / len(features) + 0.01 * np.eye(baseline.size))
        return cls(
            labels=examples.labels,
            mean=mean,
            scale=scale,
            judges=tuple(_fit_judge(parameter, examples, features, effort) for parameter in parameters),
            whitening=whitening,
            reach=5 * float(np.quantile(((features @ whitening.T) ** 2).sum(axis=1), 0.99)) + 1,
        )

    def check(self, baseline: Baseline) -> None:
        require(self.judges and all(judge.states and 0.1 < judge.temperature < 100 for judge in self.judges), "judges")
        require_floats(self.mean, baseline.size)
        require_floats(self.scale, baseline.size, positive=True)
        require_floats(self.whitening, baseline.size, baseline.size)
        for judge in self.judges:
            judge.classifier.check(baseline.size, len(judge.states) + 1)
            require_indices(judge.telling, len(judge.telling), below=baseline.size)
            require_floats(judge.when_right, len(judge.telling))

    def rules(self, evidence: Evidence) -> list[Rule]:
        return [
            Rule(judge.parameter, tuple(f"{evidence.variables[at]} tells most" for at in judge.telling.tolist()), None)
            for judge in self.judges
        ]

    def guess(self, evidence: Evidence) -> Guesses:
        return Guesses([diagnosis.label for diagnosis in self.diagnose(evidence, np.empty(0)).cells()], None)

    def diagnose(self, evidence: Evidence, memory: Floats) -> Coded[Diagnosis]:
        features = ((evidence.values[evidence.signalled] - self.mean) / self.scale).clip(-1e5, 1e5)
        for row in np.flatnonzero(np.isnan(features).any(axis=1)):
            # Each gap becomes what the other values predict among the fault rows.
            gaps = np.isnan(features[row])
            features[row, gaps] = np.linalg.lstsq(
                self.whitening[:, gaps], -self.whitening[:, ~gaps] @ features[row, ~gaps]
            )[0]
        known = ((features @ self.whitening.T) ** 2).sum(axis=1) <= self.reach
        by_row = zip(*(judge.shares(features).tolist() for judge in self.judges), strict=True)
        return Coded.of(
            [
                self._diagnosis(evidence, row, shares) if is_known else unknown_fault(self.name)
                for row, shares, is_known in zip(features, by_row, known, strict=True)
            ]
        )

    def _diagnosis(self, evidence: Evidence, features: Floats, shares: tuple[list[float], ...]) -> Diagnosis:
        states = [own.index(max(own[1:]), 1) for own in shares]
        guilty = {at for at, own in enumerate(shares) if own[0] < 0.5} or {
            min(range(len(shares)), key=lambda at: shares[at][0])
        }

        def fault(at: int) -> Fault:
            return Fault(self.judges[at].parameter, self.judges[at].states[states[at] - 1])

        def chance(blamed: set[int]) -> float:
            return round(float(np.prod([own[states[at] * (at in blamed)] for at, own in enumerate(shares)])), 4)

        near = sorted((guilty ^ {at} for at in range(len(shares)) if guilty ^ {at}), key=chance, reverse=True)[:3]
        suspects = [Suspect(*fault(at), round(shares[at][states[at]], 4)) for at in sorted(guilty)]
        rule = [
            f"{evidence.variables[variable]} is {offset_words(gap)} its mean in faults without {judge.parameter}"
            for judge in (self.judges[at] for at in sorted(guilty))
            for variable, gap in zip(
                judge.telling.tolist(), (features[judge.telling] - judge.when_right).tolist(), strict=True
            )
        ]
        return Diagnosis(
            True,
            label_of(map(fault, guilty)),
            chance(guilty),
            self.name,
            tuple(sorted(suspects, key=lambda suspect: -suspect.probability)),
            tuple(Alternative(label_of(map(fault, other)), chance(other)) for other in near if chance(other) >= 0.005),
            tuple(rule),
        )
