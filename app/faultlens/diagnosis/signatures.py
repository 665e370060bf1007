"""Fault signatures: where each fault puts the measurements, and how widely they scatter there."""

from functools import cached_property

import numpy as np
import scipy
from msgspec import Struct

from faultlens.arrays import Floats, Ints, kernel, kernel_step, require, require_floats, require_indices
from faultlens.baseline.baseline import BROKEN, Baseline

UNKNOWN, OVERRULED = -1, -2
_OVERRULING_ODDS = 3.0
_USUAL_LEVELS = 24.0


@kernel_step
def _whiten(u: Floats, whitening: Floats, white: Floats) -> None:
    for i in range(len(u)):
        total = 0.0
        for j in range(len(u)):
            total += whitening[i, j] * u[j]
        white[i] = total


@kernel_step
def _along(white: Floats, cloud: int, axis: int, centers: Floats, axes: Floats) -> float:
    total = 0.0
    for j in range(len(white)):
        total += axes[cloud, axis, j] * (white[j] - centers[cloud, j])
    return total


@kernel_step
def _distance(white: Floats, cloud: int, centers: Floats, axes: Floats, corrections: Floats, floors: Floats) -> float:
    total = 0.0
    for j in range(len(white)):
        total += (white[j] - centers[cloud, j]) ** 2
    total /= floors[cloud]
    for axis in range(axes.shape[1]):
        total += _along(white, cloud, axis, centers, axes) ** 2 * corrections[cloud, axis]
    return max(total, 0.0)


@kernel
def cloud_distances(
    deviations: Floats, whitening: Floats, centers: Floats, axes: Floats, corrections: Floats, floors: Floats
) -> Floats:
    out, white = np.empty((len(deviations), len(centers))), np.empty(len(whitening))
    for row in range(len(deviations)):
        _whiten(deviations[row], whitening, white)
        for cloud in range(len(centers)):
            out[row, cloud] = _distance(white, cloud, centers, axes, corrections, floors)
    return out


@kernel
def distances_with_gaps(
    deviations: Floats,
    whitening: Floats,
    centers: Floats,
    axes: Floats,
    corrections: Floats,
    floors: Floats,
    gram: Floats,
    center_pulls: Floats,
    loadings: Floats,
) -> tuple[Floats, Floats]:
    """The least distance that any filling of the gaps gives, and the log determinant of the gaps' precision."""
    width, shape = len(whitening), (len(deviations), len(centers))
    distances, log_determinants = np.empty(shape), np.zeros(shape)
    filled, white, pulls, gaps = np.empty(width), np.empty(width), np.empty(width), np.empty(width, np.int64)
    for row in range(len(deviations)):
        count = 0
        for j in range(width):
            gaps[count], is_gap = j, np.isnan(deviations[row, j])
            filled[j], count = 0.0 if is_gap else deviations[row, j], count + is_gap
        _whiten(filled, whitening, white)
        _whiten(filled, gram, pulls)
        # The missing directions, then the row itself: the lower half of their Gram matrix under a cloud's precision.
        block, along = np.empty((count + 1, count + 1)), np.empty(count + 1)
        for cloud in range(len(centers)):
            for i in range(count):
                block[count, i] = (pulls[gaps[i]] - center_pulls[cloud, gaps[i]]) / floors[cloud]
                for j in range(i + 1):
                    block[i, j] = gram[gaps[i], gaps[j]] / floors[cloud]
            for axis in range(axes.shape[1]):
                along[count] = _along(white, cloud, axis, centers, axes)
                for i in range(count):
                    along[i] = loadings[cloud, axis, gaps[i]]
                for i in range(count + 1):
                    for j in range(i + 1):
                        block[i, j] += along[i] * along[j] * corrections[cloud, axis]
            block[count, count] = _distance(white, cloud, centers, axes, corrections, floors)
            for pivot in range(count):
                size = max(block[pivot, pivot], 1e-300)
                log_determinants[row, cloud] += np.log(size)
                for i in range(pivot + 1, count + 1):
                    for j in range(pivot + 1, i + 1):
                        block[i, j] -= block[i, pivot] / size * block[j, pivot]
            distances[row, cloud] = max(block[count, count], 0.0)
    return distances, log_determinants


@kernel
def judge_leaves(
    deviations: Floats,
    whitening: Floats,
    centers: Floats,
    axes: Floats,
    corrections: Floats,
    floors: Floats,
    classes: Ints,
    peaks: Floats,
    freedoms: Floats,
    level_logs: Floats,
    leaves: Ints,
    named: Ints,
    order: Ints,
    usual: Ints,
    reach: float,
) -> Ints:
    outcomes, white = leaves.copy(), np.empty(len(whitening))
    typical, margin = min(reach, len(white) + 2.5 * np.sqrt(len(white))), np.log(_OVERRULING_ODDS)
    for row, leaf in enumerate(leaves):
        _whiten(deviations[row], whitening, white)
        nearest, own, rival = np.inf, -np.inf, -np.inf
        for place in range(len(centers)):
            if place == usual[leaf] and nearest <= typical:
                break  # the other clouds are tried only for a row that is not typical of the leaf's own
            cloud = order[leaf, place]
            distance = _distance(white, cloud, centers, axes, corrections, floors)
            peak, power, ratio = peaks[cloud], (freedoms[cloud] + len(white)) / 2, distance / freedoms[cloud]
            if level_logs.shape[1]:
                peak += level_logs[row, classes[cloud]]
                # Levels that the fault all but never shows count as distance.
                distance += max(0.0, -4 * level_logs[row, classes[cloud]] - _USUAL_LEVELS)
            nearest = min(nearest, distance)
            if classes[cloud] == named[leaf]:
                own = max(own, peak - power * np.log(1 + ratio))
            # log(1 + r) is at least 2r / (2 + r), which rules most rivals out more cheaply.
            elif (peak - own - margin) * (2 + ratio) > 2 * power * ratio:
                rival = max(rival, peak - power * np.log(1 + ratio))
        if nearest > reach:
            outcomes[row] = UNKNOWN
        elif rival > own + margin:
            outcomes[row] = OVERRULED
    return outcomes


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
