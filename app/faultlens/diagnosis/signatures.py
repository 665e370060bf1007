"""Fault signatures: where each fault puts the measurements, and how widely they scatter there."""

from functools import cached_property

import numpy as np
import scipy
from msgspec import Struct

from faultlens.arrays import Floats, Ints, kernel, require, require_floats, require_indices
from faultlens.charts.baseline import BROKEN, Baseline
from faultlens.diagnosis.clouds import cloud_distances, distances_with_gaps, judge_leaves


@kernel
def bounded(deviations: Floats, free: int) -> Floats:
    """Deviations as a diagnoser sees them. A tied variable holds or is broken; by how much has no scale."""
    out = np.empty(deviations.shape)
    for row in range(len(out)):
        for column in range(deviations.shape[1]):
            value = deviations[row, column]
            out[row, column] = (
                np.sign(value) * (BROKEN if column >= free else 1e5) if column >= free or abs(value) > 1e5 else value
            )
    return out


class Signatures(Struct, frozen=True, dict=True):
    """A mixture of Student-t clouds in whitened space. A label may have several.

    Each cloud has its own variance along a few axes, and one variance in all other directions.
    """

    whitening: Floats  # (variables, variables): deviations → the space where typical scatter is 1
    classes: Ints  # (clouds,) each cloud's label
    weights: Floats  # (clouds,)
    centers: Floats  # (clouds, variables)
    axes: Floats  # (clouds, axes, variables), orthonormal or 0
    variances: Floats  # (clouds, axes)
    floors: Floats  # (clouds,) the variance off the axes
    freedoms: Floats  # (clouds,) degrees of freedom
    level_shares: tuple[Floats, ...]  # for each category, (labels, levels and a new one)
    reach: float  # a row beyond this squared distance from every cloud is an unknown fault

    def check(self, baseline: Baseline, labels: int) -> None:
        variables = baseline.size
        for shares, known in zip(self.level_shares, baseline.level_shares, strict=True):
            require_floats(shares, labels, len(known), positive=True)
        require(self.variances.ndim == 2 and self.variances.size and self.reach > 0, "signatures")
        clouds, axes = self.variances.shape
        require_floats(self.whitening, variables, variables)
        require_indices(self.classes, clouds, below=labels)
        require_floats(self.centers, clouds, variables)
        require_floats(self.axes, clouds, axes, variables)
        require_floats(self.variances, clouds, axes, positive=True)
        for values in (self.weights, self.floors, self.freedoms):
            require_floats(values, clouds, positive=True)

    @cached_property
    def _corrections(self) -> Floats:
        return 1 / self.variances - 1 / self.floors[:, None]

    @cached_property
    def _log_determinants(self) -> Floats:
        along = np.log(self.variances / self.floors[:, None]).sum(axis=1)
        return np.asarray(along + len(self.whitening) * np.log(self.floors))

    @cached_property
    def _log_peaks(self) -> Floats:
        return self._peaks(self._log_determinants, len(self.whitening))

    def _peaks(self, log_determinants: Floats, variables: int | Ints) -> Floats:
        """Each cloud's weighted log density at its center."""
        half = self.freedoms / 2
        constants = (
            scipy.special.gammaln(half + variables / 2) - scipy.special.gammaln(half) - variables / 2 * np.log(half)
        )
        return np.asarray(np.log(self.weights) + constants - log_determinants / 2)

    @cached_property
    def _unwhitened(self) -> tuple[Floats, Floats, Floats]:
        """How a step in each variable shows against every other, against each center, and along each axis."""
        return self.whitening.T @ self.whitening, self.centers @ self.whitening, self.axes @ self.whitening

    def distances(self, deviations: Floats) -> Floats:
        """Squared Mahalanobis distances of complete rows, (rows, clouds)."""
        return cloud_distances(deviations, self.whitening, self.centers, self.axes, self._corrections, self.floors)

    def level_logs(self, levels: Ints) -> Floats:
        """(rows, labels): the log chance of each row's levels under each label. No columns without categories."""
        logs = np.zeros((len(levels), len(self.level_shares[0]) if self.level_shares else 0))
        for shares, codes in zip(self.level_shares, levels.T, strict=True):
            logs += np.where(codes[:, None] < 0, 0, np.log(shares.T[codes] / shares.max(axis=1)))
        return logs

    def judge(self, deviations: Floats, levels: Ints, leaves: Ints, named: Ints, order: Ints, usual: Ints) -> Ints:
        """Each complete row's leaf, or UNKNOWN or OVERRULED.

        A leaf names a label, and has an `order` of the clouds. Its rows come from the first `usual` of them.
        """
        clouds = self.whitening, self.centers, self.axes, self._corrections, self.floors
        densities = self.classes, self._log_peaks, self.freedoms
        return judge_leaves(
            deviations, *clouds, *densities, self.level_logs(levels), leaves, named, order, usual, self.reach
        )

    def posterior(self, deviations: Floats, levels: Ints, labels: int) -> Floats:
        """Each label's probability for complete rows, (rows, labels)."""
        return self._posterior(self.distances(deviations), self._log_peaks, len(self.whitening), levels, labels)

    def posterior_with_gaps(self, deviations: Floats, levels: Ints, labels: int) -> Floats:
        """The same for rows with NaNs, which are integrated out; all 0 for a row that is beyond reach."""
        present = (~np.isnan(deviations)).sum(axis=1, keepdims=True)
        clouds = self.whitening, self.centers, self.axes, self._corrections, self.floors
        distances, log_determinants = distances_with_gaps(deviations, *clouds, *self._unwhitened)
        peaks = self._peaks(self._log_determinants + log_determinants, present)
        within = distances.min(axis=1, keepdims=True) <= self.reach * np.sqrt(present / len(self.whitening))
        return np.asarray(self._posterior(distances, peaks, present, levels, labels) * within)

    def _posterior(self, distances: Floats, peaks: Floats, variables: int | Ints, levels: Ints, labels: int) -> Floats:
        logs = peaks - (self.freedoms + variables) / 2 * np.log1p(distances / self.freedoms)
        if self.level_shares:
            logs += self.level_logs(levels)[:, self.classes]
        logs -= logs.max(axis=1, keepdims=True)
        by_label = np.exp(np.maximum(logs, -60)) @ (self.classes[:, None] == np.arange(labels))
        return np.asarray(by_label / by_label.sum(axis=1, keepdims=True))

    def draw(self, count: int, random: np.random.Generator, widen: float = 1.0) -> tuple[Floats, Ints]:
        """Simulated deviations and levels."""
        sizes = np.ceil(count * self.weights).astype(np.int64)
        parts = []
        for cloud, size in enumerate(sizes):
            noise = random.standard_normal((size, len(self.whitening)))
            root, axes = np.sqrt(self.floors[cloud]), self.axes[cloud]
            noise = root * noise + (noise @ axes.T * (np.sqrt(self.variances[cloud]) - root)) @ axes
            # A rounded count keeps the stream of random numbers the same when units change.
            freedom = np.ceil(self.freedoms[cloud].round(6))
            tails = np.sqrt(freedom / random.chisquare(freedom, (size, 1)))
            parts.append(self.centers[cloud] + widen * tails * noise)
        labels = np.repeat(self.classes, sizes)
        levels = np.empty((len(labels), len(self.level_shares)), np.int64)
        for column, shares in enumerate(self.level_shares):
            # One sorted line holds every label's cumulative shares, each raised by its label's number.
            steps = (shares.cumsum(axis=1).clip(0, 1) + np.arange(len(shares))[:, None]).ravel()
            found = np.searchsorted(steps, labels + random.random(len(labels))) - labels * shares.shape[1]
            levels[:, column] = found.clip(0, shares.shape[1] - 1)
        return np.concatenate(parts) @ np.linalg.inv(self.whitening).T, levels
