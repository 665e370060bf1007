"""One CART tree that keeps each variable's direction.

A plant can spare about five rows a fault, too few to place a split well. So the tree is grown on many
rows drawn around the faults' signatures, each labelled with the fault most likely to have caused it.
"""

from typing import ClassVar, NamedTuple, Self

import numpy as np

from faultlens.arrays import Bools, Floats, Ints, kernel, require, require_indices
from faultlens.baseline.baseline import Baseline
from faultlens.diagnosis.diagnoser import Evidence, Examples
from faultlens.diagnosis.patterns import usual_level
from faultlens.diagnosis.signature_fit import fit_signatures, telling_levels
from faultlens.diagnosis.signatures import OVERRULED, Signatures, bounded
from faultlens.diagnosis.tree import Bounds, Tree, grow, leaf_probabilities, pruned
from faultlens.diagnosis.tree_diagnoser import TreeDiagnoser, leading_labels, leaf_checks

SIMULATED_ROWS = 80_000
WORK_BUDGET = 4e7  # rows × features × labels, which growing a tree costs
MOST_FEATURES = 40
ROWS_A_LEAF_MUST_MEND = 2


class Drawn(NamedTuple):
    deviations: Floats
    levels: Ints
    posterior: Floats


def _joined(*draws: Drawn) -> Drawn:
    return Drawn._make(map(np.concatenate, zip(*draws, strict=True)))


def _features(baseline: Baseline, deviations: Floats, levels: Ints, asked: Ints) -> Floats:
    """Each variable against its normal mean, each free one against what the others predict, and the `asked` levels."""
    numbers = _beside(deviations, baseline.z(deviations))
    return np.concatenate((numbers, levels[:, asked[:, 0]] == asked[:, 1]), axis=1) if len(asked) else numbers


@kernel
def _beside(left: Floats, right: Floats) -> Floats:
    """np.concatenate is slow on many narrow rows."""
    width = left.shape[1]
    both = np.empty((len(left), width + right.shape[1]))
    for row in range(len(both)):
        for column in range(both.shape[1]):
            both[row, column] = left[row, column] if column < width else right[row, column - width]
    return both


def _with_posterior(signatures: Signatures, deviations: Floats, levels: Ints, labels: int) -> Drawn:
    parts = np.array_split(np.arange(len(levels)), 1 + len(levels) * len(signatures.weights) // 500_000)
    posterior = [signatures.posterior(deviations[part], levels[part], labels) for part in parts]
    return Drawn(deviations, levels, np.concatenate(posterior))


def _simulate(
    signatures: Signatures, evidence: Evidence, count: int, labels: int, random: np.random.Generator, widen: float = 1
) -> Drawn:
    baseline, (deviations, levels) = evidence.baseline, signatures.draw(count, random, widen)
    tied = deviations[:, baseline.free :]
    tied[np.abs(tied) < 5] = 0
    deviations = bounded(deviations, baseline.free)

    def past_t2(deviations: Floats) -> Bools:
        t2 = baseline.t2(deviations)[0]
        return np.asarray((t2 > baseline.limits[-1]) | deviations[:, baseline.free :].any(axis=1))

    # Only signalling rows are diagnosed. Where T² gave the real signals, it can say which these are.
    signalled, real = past_t2(deviations), past_t2(evidence.deviations[evidence.signalled])
    if signalled.mean() > 0.05 and real.sum() >= 0.95 * len(real):
        deviations, levels = deviations[signalled], levels[signalled]
    return _with_posterior(signatures, deviations, levels, labels)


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
    asked_levels: Ints  # (questions, 2): a category and one of its levels

    @classmethod
    def fit(cls, examples: Examples, effort: float = 1.0) -> Self:
        evidence, baseline, random = examples.evidence, examples.evidence.baseline, np.random.default_rng(0)
        signatures, labels = fit_signatures(examples, with_pairs=True, effort=effort)
        width = min(2 * baseline.size, MOST_FEATURES)
        count = min(SIMULATED_ROWS, 3_000 * len(labels), WORK_BUDGET / (width * len(labels)), 1e7 / baseline.size)
        count = int(effort * count)

        # Wider draws teach the tree the outskirts, where real rows also fall.
        draws = [_simulate(signatures, evidence, count // 2, len(labels), random, widen) for widen in (1, 1.4)]
        real = evidence.take(np.arange(0, len(examples.classes), 1 + 2 * len(examples.classes) // count))
        draws.append(_with_posterior(signatures, bounded(real.deviations, baseline.free), real.levels, len(labels)))
        deviations, levels, posterior = _joined(*draws)
        asked = telling_levels(signatures.level_shares)
        features, classes = _features(baseline, deviations, levels, asked), posterior.argmax(axis=1)
        columns = _telling_features(features, classes)
        tree = pruned(
            grow(features[:, columns], classes, min_samples_leaf=2),
            ROWS_A_LEAF_MUST_MEND / len(classes),
            columns,
        )

        # Fresh rows, since a leaf flatters the rows that it was cut to fit.
        fresh, outskirts = _simulate(signatures, evidence, count, len(labels), random), draws[1]
        outskirts = outskirts._replace(posterior=0.05 * outskirts.posterior)
        deviations, levels, shares = _joined(fresh, outskirts)
        leaves = tree.leaves(_features(baseline, deviations, levels, asked))
        leaf_labels, probabilities = _leaf_shares(tree, leaves, shares)
        # A leaf answers only for the rows that the signatures let stand.
        checks = leaf_checks(leaf_labels, probabilities, signatures, len(labels))
        stands = signatures.judge(deviations, levels, leaves, *checks) != OVERRULED
        leaf_labels, probabilities = _leaf_shares(tree, leaves, shares * np.where(stands, 1, 0.05)[:, None])
        return cls(
            labels=labels,
            signatures=signatures,
            leaf_labels=leaf_labels,
            leaf_probabilities=probabilities,
            tree=tree,
            asked_levels=asked,
        )

    def check(self, baseline: Baseline) -> None:
        super().check(baseline)
        sizes = np.array([len(shares) for shares in baseline.level_shares], np.int64)
        require_indices(self.asked_levels, len(self.asked_levels), 2, below=2**31)
        require((self.asked_levels[:, 1] < sizes[self.asked_levels[:, 0]]).all(), "levels")
        self.tree.check(baseline.size + baseline.free + len(self.asked_levels), len(self.leaf_labels))

    def leaves(self, baseline: Baseline, deviations: Floats, levels: Ints) -> Ints:
        return self.tree.leaves(_features(baseline, deviations, levels, self.asked_levels))

    def bounds(self, leaf: int) -> Bounds:
        return self.tree.bounds(leaf)

    def condition(self, evidence: Evidence, feature: int, low: float, high: float) -> str:
        if (question := feature - evidence.baseline.size - evidence.baseline.free) >= 0:
            category, level = self.asked_levels[question].tolist()
            named = (*map(repr, evidence.level_names[category]), "a level that Phase I never had")[level]
            return f"{evidence.variables[evidence.baseline.size + category]} is {'not ' * (high < 1)}{named}"
        against_others, variable = divmod(feature, evidence.baseline.size)
        name = evidence.variables[variable]
        if variable >= evidence.baseline.free:
            place = "above" if low >= 0 else "below" if high < 0 else "not above" if low < -10 else "not below"
            return f"{name} is {'at' if -10 <= low < 0 <= high < 10 else place} the value it is tied to"
        reference = "what the others predict" if against_others else usual_level(evidence, variable)
        return f"{name} is {_interval(low, high)} {reference}"


def _interval(low: float, high: float) -> str:
    if high == np.inf:
        return f"over {low:g} sd above" if low >= 0 else f"no more than {-low:g} sd below"
    if low == -np.inf:
        return f"at least {-high:g} sd below" if high < 0 else f"no more than {high:g} sd above"
    if low >= 0:
        return f"{low:g} to {high:g} sd above"
    return f"{abs(high):g} to {-low:g} sd below" if high <= 0 else f"between {-low:g} sd below and {high:g} sd above"
