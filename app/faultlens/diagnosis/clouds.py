"""A row's distance from the signatures' clouds, and whether its leaf stands."""

import numpy as np

from faultlens.arrays import Floats, Ints, kernel, kernel_step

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
