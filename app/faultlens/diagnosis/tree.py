"""Growing and pruning CART trees (Breiman and others, 1984) with scikit-learn."""

from functools import cached_property
from typing import Any

import numpy as np
from msgspec import Struct

from faultlens.arrays import Floats, Ints, kernel, require, require_floats, require_indices

Bounds = dict[int, tuple[float, float]]  # feature → above this, and at most this


class Tree(Struct, frozen=True, dict=True):
    """Node 0 is the root. A row goes left if its feature is at most the threshold."""

    features: Ints  # -1 at a leaf
    thresholds: Floats
    left: Ints  # at a leaf, the leaf's number
    right: Ints

    def check(self, features: int, leaves: int) -> None:
        nodes = len(self.features)
        require_indices(self.features, nodes, lowest=-1, below=features)
        require_floats(self.thresholds, nodes)
        require_indices(self.left, nodes, below=nodes)
        require_indices(self.right, nodes, below=nodes)
        inner = np.flatnonzero(self.features >= 0)
        children = np.concatenate([self.left[inner], self.right[inner]])
        require(
            (children > np.tile(inner, 2)).all() and np.array_equal(np.sort(children), np.arange(1, nodes)),
            "tree",
        )
        require(leaves and np.array_equal(self.left[self.features < 0], np.arange(leaves)), "tree leaves")

    @cached_property
    def leaf_nodes(self) -> Ints:
        return np.flatnonzero(self.features < 0)

    @cached_property
    def parents(self) -> Ints:
        parents, inner = np.zeros(len(self.features), np.int64), np.flatnonzero(self.features >= 0)
        parents[self.left[inner]] = parents[self.right[inner]] = inner
        return parents

    def leaves(self, rows: Floats) -> Ints:
        return _walk(rows, self.features, self.thresholds, self.left, self.right)

    def bounds(self, leaf: int) -> Bounds:
        """The conditions on the way to a leaf, merged by feature, the root's first."""
        path, node = [], int(self.leaf_nodes[leaf])
        while node:
            path.append((int(self.parents[node]), node))
            node = path[-1][0]
        bounds: Bounds = {}
        for parent, child in reversed(path):
            feature, threshold = int(self.features[parent]), float(self.thresholds[parent])
            low, high = bounds.get(feature, (-np.inf, np.inf))
            bounds[feature] = (low, min(high, threshold)) if child == self.left[parent] else (max(low, threshold), high)
        return bounds


@kernel
def _walk(rows: Floats, features: Ints, thresholds: Floats, left: Ints, right: Ints) -> Ints:
    leaves = np.empty(len(rows), np.int64)
    for row in range(len(rows)):
        node = np.uint64(0)  # unsigned, or each step would also test for an index from the end
        while features[node] >= 0:
            node = np.uint64(left[node] if rows[row, np.uint64(features[node])] <= thresholds[node] else right[node])
        leaves[row] = left[node]
    return leaves


# Splits fall on hundredths. A printed rule is then exactly the tree's, and scikit-learn's
# single precision holds every value it compares.
_STEPS = 100
_LARGEST = 1e5


def on_grid(features: Floats) -> Any:
    return np.ceil(np.clip(features, -_LARGEST, _LARGEST) * _STEPS).astype(np.float32)


def grow(features: Floats, classes: Ints, weights: Floats | None = None, **settings: Any) -> Any:
    # Only training processes pay for this import.
    from sklearn.tree import DecisionTreeClassifier

    return DecisionTreeClassifier(random_state=0, **settings).fit(on_grid(features), classes, weights)


def grow_forest(features: Floats, classes: Ints, trees: int) -> list[Any]:
    """Extremely randomised trees (Geurts and others, 2006)."""
    from sklearn.ensemble import ExtraTreesClassifier

    forest = ExtraTreesClassifier(trees, max_features=0.3, max_leaf_nodes=512, random_state=0)
    return list(forest.fit(on_grid(features), classes).estimators_)


def pruned(grown: Any, cost: float, columns: Ints | None = None) -> Tree:
    """The subtree with the least (share of rows misclassified + cost · leaves), as plain arrays.

    `columns` gives the place of each feature that the tree saw among those it will be given.
    """
    nodes = grown.tree_
    lefts, rights = nodes.children_left.tolist(), nodes.children_right.tolist()
    weights = nodes.weighted_n_node_samples / nodes.weighted_n_node_samples[0]
    risks = (weights * (1 - nodes.value[:, 0].max(axis=1)) + cost + 1e-12).tolist()
    is_leaf = [child < 0 for child in lefts]
    for node in reversed(range(len(risks))):
        if not is_leaf[node]:
            below = risks[lefts[node]] + risks[rights[node]]
            is_leaf[node], risks[node] = risks[node] <= below, min(risks[node], below)

    kept = [0]
    for node in kept:
        if not is_leaf[node]:
            kept += [lefts[node], rights[node]]
    inner = ~np.array(is_leaf)[kept]
    features = nodes.feature[kept].clip(0).astype(np.int64)
    first_child = 2 * np.cumsum(inner) - 1
    return Tree(
        np.where(inner, features if columns is None else columns[features], -1),
        np.where(inner, np.floor(nodes.threshold[kept]) / _STEPS, 0),
        np.where(inner, first_child, np.cumsum(~inner) - 1),
        np.where(inner, first_child + 1, 0),
    )


def leaf_probabilities(tree: Tree, counts: Floats, borrowed: float) -> Floats:
    """Class shares at each leaf from its `counts`, plus `borrowed` rows' worth of its parent's shares."""
    totals = np.zeros((len(tree.features), counts.shape[1]))
    totals[tree.leaf_nodes] = counts
    for node in range(len(totals) - 1, 0, -1):
        totals[tree.parents[node]] += totals[node]
    totals[0] = (totals[0] + 1e-9) / (totals[0] + 1e-9).sum()
    for node in range(1, len(totals)):
        totals[node] = (totals[node] + borrowed * totals[tree.parents[node]]) / (totals[node].sum() + borrowed)
    return totals[tree.leaf_nodes]
