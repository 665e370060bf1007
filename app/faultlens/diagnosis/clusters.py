"""Splitting a label's rows into its unmarked variants: two severities, or too high and too low."""

import numpy as np
import scipy

from faultlens.arrays import Floats, Ints


def _leading_vector(gram: Floats) -> Floats:
    return np.asarray(scipy.linalg.eigh(gram, subset_by_index=[len(gram) - 1] * 2, check_finite=False)[1][:, 0])


def _best_split(white: Floats, rows: Ints) -> tuple[float, Ints, Ints]:
    """The best cut across the rows' longest axis, and its gain in BIC for clouds of variance 1."""
    count, width = len(rows), white.shape[1]
    if count < 2:
        return -np.inf, rows, rows
    centered = white[rows] - white[rows].mean(axis=0)
    if count > width:
        along = centered @ _leading_vector(centered.T @ centered)
    else:
        along = (
            centered @ (axis := _leading_vector(centered @ centered.T) @ centered) / max(np.linalg.norm(axis), 1e-300)
        )
    along *= np.sign(along[np.abs(along).argmax()])
    order = np.argsort(along, kind="stable")
    left = np.arange(1, count)
    explained = np.cumsum(along[order])[:-1] ** 2 * count / (left * (count - left))
    entropy = -left * np.log(left / count) - (count - left) * np.log(1 - left / count)
    gains = explained - 2 * entropy - (width + 1) * max(np.log(count), 2)
    cut = int(gains.argmax()) + 1
    return float(gains[cut - 1]), np.sort(rows[order[:cut]]), np.sort(rows[order[cut:]])


def split_into_clusters(white: Floats, rows: Ints, most: int) -> list[Ints]:
    """A stray row ends up alone, where it cannot distort the others."""
    clusters = [(rows, _best_split(white, rows))]
    while len(clusters) < most:
        best = max(range(len(clusters)), key=lambda at: clusters[at][1][0])
        gain, *halves = clusters[best][1]
        if gain <= 0:
            break
        clusters[best : best + 1] = [(half, _best_split(white, half)) for half in halves]
    return sorted((members for members, _ in clusters), key=lambda members: members[0])
