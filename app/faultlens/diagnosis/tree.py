"""A decision tree as plain arrays."""

from functools import cached_property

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
