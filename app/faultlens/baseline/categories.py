"""How unusual a category's level is."""

import numpy as np

from faultlens.arrays import Floats, Ints

NEVER = 1e-20  # the share of a new level, in a category where every level was seen more than once


def level_shares(codes: Ints, levels: int) -> Floats:
    """Each level's share, then a new level's: the share of levels seen only once (Good, 1953)."""
    counts = np.bincount(codes[codes >= 0], minlength=levels + 1)[:levels]
    total = max(counts.sum(), 1)
    new = max((counts == 1).sum() / total, NEVER)
    return np.append(np.where(counts > 0, counts / total, min(new, 0.5 / total)), new)


def surprisal_by_level(shares: Floats) -> Floats:
    """−log of the chance of a level at most this common, so that equally common levels are no surprise."""
    ranked = np.sort(shares[:-1])
    as_rare = np.append(0, ranked.cumsum())[np.searchsorted(ranked, shares * (1 + 1e-9))]
    as_rare[-1] = shares[-1]
    return np.asarray(-np.log(np.minimum(as_rare, 1)) + 0.0)


def level_surprisals(shares: tuple[Floats, ...], levels: Ints) -> Floats:
    """(rows, categories), NaN where the level is missing."""
    out = np.empty(levels.shape)
    for column, own in enumerate(shares):
        out[:, column] = np.append(surprisal_by_level(own), np.nan)[levels[:, column]]
    return out
