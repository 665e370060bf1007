"""Mean and covariance of standardised rows that may have gaps, or be too few."""

import numpy as np
import scipy

from faultlens.arrays import Floats, has_gaps

_RIDGE = 1e-9  # keeps exactly dependent columns invertible until they are found


def whitening_of(covariance: Floats) -> Floats:
    """The lower triangular W with W·covariance·Wᵀ = I."""
    lower = np.linalg.cholesky(covariance)
    return np.ascontiguousarray(scipy.linalg.solve_triangular(lower, np.eye(len(lower)), lower=True))


def shrunk_covariance(rows: Floats) -> Floats:
    """The covariance of centred rows with gaps at the mean, drawn towards its diagonal (Ledoit and Wolf, 2004)."""
    filled = np.nan_to_num(rows)
    count = len(filled)
    sample = filled.T @ filled / count
    np.fill_diagonal(sample, 0)
    squares = filled**2
    noise = ((squares.sum(axis=1) ** 2).sum() - (squares**2).sum()) / count**2 - (sample**2).sum() / count
    shrinkage = np.clip(noise / max((sample**2).sum(), 1e-12), 0.05, 1)
    return np.asarray((1 - shrinkage) * sample + np.eye(len(sample)))


def moments(rows: Floats) -> tuple[Floats, Floats]:
    """Mean and covariance (divisor m − 1); with gaps, by expectation maximisation (Dempster and others, 1977)."""
    count, width = rows.shape
    if not has_gaps(mean := np.ones(count) @ rows / count):
        return mean, (rows.T @ rows - count * np.outer(mean, mean)) / (count - 1)

    gaps = np.isnan(rows)
    # Rows with equally many gaps are solved together, a few million numbers at a time.
    gap_counts = gaps.sum(axis=1)
    batches = []
    for size in np.unique(gap_counts[gap_counts > 0]):
        alike = np.flatnonzero(gap_counts == size)
        for part in np.array_split(alike, 1 + len(alike) * (size**2 + width) // 2_000_000):
            batches.append((part, np.nonzero(gaps[part])[1].reshape(len(part), size)))

    filled = np.nan_to_num(rows)
    mean, covariance = np.zeros(width), shrunk_covariance(rows)
    for _ in range(100):
        whitening = whitening_of(covariance + _RIDGE * np.eye(width))
        precision = whitening.T @ whitening
        unexplained = np.zeros(width * width)
        for part, holes in batches:
            spread = np.linalg.inv(precision[holes[:, :, None], holes[:, None, :]])
            pull = np.take_along_axis((filled[part] - mean) @ precision, holes, axis=1)
            filled[part[:, None], holes] -= np.einsum("rij,rj->ri", spread, pull)
            cells = holes[:, :, None] * width + holes[:, None, :]
            unexplained += np.bincount(cells.ravel(), spread.ravel(), width * width)
        mean, covariance = moments(filled)
        covariance += unexplained.reshape(width, width) / (count - 1)
        covariance = (covariance + covariance.T) / 2
        change = whitening @ (covariance + _RIDGE * np.eye(width)) @ whitening.T - np.eye(width)
        if np.abs(change).max() < 0.005:
            break
    return mean, covariance + _RIDGE * np.eye(width)
