"""How unusual a category's level is."""

import numpy as np

from faultlens.arrays import Floats, Ints

UNSEEN_LEVEL_SHARE = 1e-20  # a new level's share where no level was seen just once; so small that it always signals
_ABSENT_LEVEL_COUNT = 0.5  # a known level that these rows lack must count as rarer than one seen once


def level_shares(codes: Ints, levels: int) -> Floats:
    """Estimate the share of each level, and last the share of a new level, as (levels + 1,).

    `codes` is (rows,), and negative where missing. The chance of a new level is the share of rows whose level was
    seen only once (Good, 1953).
    """
    counts = np.bincount(codes[codes >= 0], minlength=levels + 1)[:levels]
    total = max(counts.sum(), 1)
    new = max((counts == 1).sum() / total, UNSEEN_LEVEL_SHARE)
    return np.append(np.where(counts > 0, counts / total, min(new, _ABSENT_LEVEL_COUNT / total)), new)


def surprisal_by_level(shares: Floats) -> Floats:
    """Return each level's surprisal, in the order of `shares`.

    It is −log of the chance of drawing a level at most this common, so equally common levels are no surprise. A new
    level has −log of its share.
    """
    ranked = np.sort(shares[:-1])
    as_rare = np.append(0, ranked.cumsum())[np.searchsorted(ranked, shares * (1 + 1e-9))]
    as_rare[-1] = shares[-1]
    return np.asarray(-np.log(np.minimum(as_rare, 1)) + 0.0)


def level_surprisals(shares: tuple[Floats, ...], levels: Ints) -> Floats:
    """Look up the surprisal of each of the (rows, categories) level codes. A missing level gives NaN."""
    out = np.empty(levels.shape)
    for column, category in enumerate(shares):
        out[:, column] = np.append(surprisal_by_level(category), np.nan)[levels[:, column]]
    return out
