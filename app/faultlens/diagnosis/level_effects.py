"""How each fault changes the shares of a category's levels."""

import numpy as np
import scipy

from faultlens.arrays import Floats, Ints
from faultlens.diagnosis.diagnoser import Examples
from faultlens.diagnosis.labels import faults_of

MOST_QUESTIONS = 20
_PRIOR_ROWS = 0.3
_CHANCE_OF_AN_EFFECT = 0.1


def _shares(counts: Floats, normal: Floats) -> Floats:
    """A label keeps the normal shares unless its rows clearly say otherwise."""
    prior = _PRIOR_ROWS * (normal + 1 / len(normal)) / 2
    own = (scipy.special.gammaln(prior + counts) - scipy.special.gammaln(prior)).sum(axis=1) - scipy.special.gammaln(
        _PRIOR_ROWS + counts.sum(axis=1)
    )
    odds = own + scipy.special.gammaln(_PRIOR_ROWS) - counts @ np.log(normal) + np.log(_CHANCE_OF_AN_EFFECT)
    changed = (1 / (1 + np.exp(-odds.clip(-30, 30))))[:, None]
    return np.asarray(changed * (counts + prior) / (counts + prior).sum(axis=1, keepdims=True) + (1 - changed) * normal)


def fit_level_shares(examples: Examples, labels: tuple[str, ...]) -> tuple[Floats, ...]:
    """For each category, (labels, levels). A pair that was never run multiplies its two faults' effects."""
    fitted = []
    for codes, known in zip(examples.evidence.levels.T, examples.evidence.baseline.level_shares, strict=True):
        normal = np.maximum(known, 1e-5) / np.maximum(known, 1e-5).sum()
        counts = np.zeros((len(labels), len(normal)))
        np.add.at(counts, (examples.classes[codes >= 0], codes[codes >= 0]), 1)
        shares = _shares(counts, normal)
        for pair in range(len(examples.labels), len(labels)):
            first, second = (shares[labels.index(str(fault))] for fault in faults_of(labels[pair]))
            shares[pair] = first * second / normal
        fitted.append(shares / shares.sum(axis=1, keepdims=True))
    return tuple(fitted)


def telling_levels(level_shares: tuple[Floats, ...]) -> Ints:
    """The (category, level) pairs whose shares differ most among the labels."""
    gaps = [
        (-gap, category, level)
        for category, shares in enumerate(level_shares)
        for level, gap in enumerate(np.ptp(shares, axis=0).tolist())
        if gap > 0.1
    ]
    return np.array([found[1:] for found in sorted(gaps)[:MOST_QUESTIONS]], np.int64).reshape(-1, 2)
