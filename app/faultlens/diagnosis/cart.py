"""One CART tree that keeps each variable's direction.

A plant can spare about five rows a fault, too few to place a split well. So the tree is grown on many
rows drawn around the faults' signatures, each labelled with the fault most likely to have caused it.
"""

from typing import ClassVar, Self

import numpy as np

from faultlens.arrays import Floats, Ints
from faultlens.charts.baseline import Baseline
from faultlens.diagnosis.diagnoser import Evidence, Examples
from faultlens.diagnosis.growing import grow, leaf_probabilities, pruned
from faultlens.diagnosis.signature_fit import fit_signatures
from faultlens.diagnosis.signatures import OVERRULED, Signatures, bounded
from faultlens.diagnosis.tree import Bounds, Tree
from faultlens.diagnosis.tree_diagnoser import TreeDiagnoser, leading_labels, leaf_checks

SIMULATED_ROWS = 80_000
WORK_BUDGET = 4e7  # rows × features × labels, which growing a tree costs
MOST_FEATURES = 40
ROWS_A_LEAF_MUST_MEND = 2


def _features(z: Floats, deviations: Floats, free: int) -> Floats:
    """Each variable against its normal mean, then each free one against what the others predict."""
    return np.concatenate((deviations, z[:, :free]), axis=1)


def _simulate(
    signatures: Signatures,
    baseline: Baseline,
    count: int,
    labels: int,
    random: np.random.Generator,
    widen: float = 1,
) -> tuple[Floats, Floats]:
    """Features and label probabilities of simulated rows that T² would signal on."""
    deviations = signatures.draw(count, random, widen)[0]
    tied = deviations[:, baseline.free :]
    tied[np.abs(tied) < 5] = 0
    deviations = bounded(deviations, baseline.free)
    pull = deviations[:, : baseline.free] @ baseline.precision
    signalled = ((pull * deviations[:, : baseline.free]).sum(axis=1) > baseline.limits[-1]) | tied.any(axis=1)
    if signalled.mean() > 0.05:
        deviations, pull = deviations[signalled], pull[signalled]
    z = pull / np.sqrt(np.diag(baseline.precision))
    parts = np.array_split(deviations, 1 + len(deviations) * len(signatures.weights) // 500_000)
    return _features(z, deviations, baseline.free), np.concatenate(
        [signatures.posterior(part, labels) for part in parts]
    )


def _telling_features(features: Floats, classes: Ints) -> Ints:
    """On wide data, the features that a rough tree finds most useful."""
    if features.shape[1] <= MOST_FEATURES:
        return np.arange(features.shape[1])
    step = 1 + int(len(features) * features.shape[1] * (classes.max() + 1) // WORK_BUDGET)
    importances = grow(features[::step], classes[::step], min_samples_leaf=3).feature_importances_
    return np.sort(np.argsort(-importances, kind="stable")[:MOST_FEATURES])


def _leaf_shares(tree: Tree, leaves: Ints, shares: Floats) -> tuple[Ints, Floats]:
    counts = np.column_stack([np.bincount(leaves, label, len(tree.leaf_nodes)) for label in shares.T])
    return leading_labels(leaf_probabilities(tree, counts.astype(np.float64), borrowed=0.05))


class Cart(TreeDiagnoser, frozen=True, kw_only=True, tag="cart"):
    name: ClassVar[str] = "cart"
    can_be_overruled: ClassVar[bool] = True

    tree: Tree

    @classmethod
    def fit(cls, examples: Examples, effort: float = 1.0) -> Self:
        baseline, random = examples.evidence.baseline, np.random.default_rng(0)
        signatures, labels = fit_signatures(examples, with_pairs=True, effort=effort)
        width = min(2 * baseline.size, MOST_FEATURES)
        count = min(SIMULATED_ROWS, 3_000 * len(labels), WORK_BUDGET / (width * len(labels)), 1e7 / baseline.size)
        count = int(effort * count)

        # Wider draws teach the tree the outskirts, where real rows also fall.
        draws = [_simulate(signatures, baseline, count // 2, len(labels), random, widen) for widen in (1, 1.4)]
        real = examples.take(np.arange(0, len(examples.classes), 1 + 2 * len(examples.classes) // count)).evidence
        deviations = bounded(real.deviations, baseline.free)
        draws.append((_features(real.z, deviations, baseline.free), signatures.posterior(deviations, len(labels))))
        features = np.concatenate([rows for rows, _ in draws])
        classes = np.concatenate([posterior.argmax(axis=1) for _, posterior in draws])
        columns = _telling_features(features, classes)
        tree = pruned(
            grow(features[:, columns], classes, min_samples_leaf=2),
            ROWS_A_LEAF_MUST_MEND / len(classes),
            columns,
        )

        # Fresh rows, since a leaf flatters the rows that it was cut to fit.
        features, posterior = _simulate(signatures, baseline, count, len(labels), random)
        outskirts, outskirt_shares = draws[1]
        features, shares = (
            np.concatenate([features, outskirts]),
            np.concatenate([posterior, 0.05 * outskirt_shares]),
        )
        leaves = tree.leaves(features)
        leaf_labels, probabilities = _leaf_shares(tree, leaves, shares)
        # A leaf answers only for the rows that the signatures let stand.
        checks = leaf_checks(leaf_labels, probabilities, signatures, len(labels))
        stands = signatures.judge(features[:, : baseline.size].copy(), leaves, *checks) != OVERRULED
        leaf_labels, probabilities = _leaf_shares(tree, leaves, shares * np.where(stands, 1, 0.05)[:, None])
        return cls(
            labels=labels,
            signatures=signatures,
            leaf_labels=leaf_labels,
            leaf_probabilities=probabilities,
            tree=tree,
        )

    def check(self, baseline: Baseline) -> None:
        super().check(baseline)
        self.tree.check(baseline.size + baseline.free, len(self.leaf_labels))

    def leaves(self, evidence: Evidence, deviations: Floats) -> Ints:
        return self.tree.leaves(_features(evidence.z, deviations, evidence.baseline.free))

    def bounds(self, leaf: int) -> Bounds:
        return self.tree.bounds(leaf)

    def condition(self, evidence: Evidence, feature: int, low: float, high: float) -> str:
        against_others, variable = divmod(feature, evidence.baseline.size)
        name = evidence.variables[variable]
        if variable >= evidence.baseline.free:
            place = "above" if low >= 0 else "below" if high < 0 else "not above" if low < -10 else "not below"
            return f"{name} is {'at' if -10 <= low < 0 <= high < 10 else place} the value it is tied to"
        return f"{name} is {_interval(low, high)} {'what the others predict' if against_others else 'its normal mean'}"


def _interval(low: float, high: float) -> str:
    if high == np.inf:
        return f"over {low:g} sd above" if low >= 0 else f"no more than {-low:g} sd below"
    if low == -np.inf:
        return f"at least {-high:g} sd below" if high < 0 else f"no more than {high:g} sd above"
    if low >= 0:
        return f"{low:g} to {high:g} sd above"
    return f"{abs(high):g} to {-low:g} sd below" if high <= 0 else f"between {-low:g} sd below and {high:g} sd above"
