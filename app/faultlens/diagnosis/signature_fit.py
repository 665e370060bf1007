"""Estimates the faults' signatures, the mixture that `signatures` describes, from a few rows of each fault.

1. The rows are whitened by the scatter that Phase I and the faults have in common.
2. Each label's rows are split into its unmarked variants, such as two severities, or too high and too low.
3. Each cluster becomes a mixture component, with its scatter drawn towards the common one.
4. Components are added for what was never run: single faults at other sizes, and pairs as the sum of two faults.
5. Each category's level shares are fitted for each label.
6. The novelty threshold is set from how far held-out rows lie from their nearest component.

`fit_signatures` runs these steps. The procedure and its constants are our heuristics.
"""

from collections.abc import Iterator
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import scipy
from msgspec.structs import replace

from faultlens.arrays import Floats, Ints
from faultlens.baseline.covariance import whitening_of
from faultlens.diagnosis.diagnoser import Examples
from faultlens.diagnosis.labels import faults_of, label_of
from faultlens.diagnosis.signatures import Signatures, bounded

# Clusters and their scatter
MOST_COMPONENTS_A_LABEL = 8  # This bounds the work of scoring a row.
MOST_AXES = 12  # A component keeps its own variance along this many axes, so wide data stays cheap to score.
_SMALLEST_PENALTY = 2  # A split pays log(rows) for each new parameter, but at least this, or tiny clusters would split.
_WHITENING_PASSES = 2  # The clusters and the common scatter depend on each other, so both are estimated again.
_WILD_FACTOR, _WILD_MARGIN = 3, 8  # A squared residual is capped at factor · typical + margin, to tame wild faults.
_SCATTER_PRIORS = 2.0 ** np.arange(10, -1, -1)  # The common scatter may be worth 1,024 rows down to 1.
SEVERITY_SPREAD = 0.05  # A fault's size varies by this share from one occurrence to the next.

# Faults that were never run
_MAIN_VARIANT = 0.12  # A cluster with a smaller share of its label's rows may be strays, so nothing is built on it.
OTHER_SIZE_WEIGHT = 0.03  # Other sizes weigh little, so that they seldom take rows from a fault that was run.
_OTHER_SIZE, _OTHER_SIZE_SPREAD = 1.2, 0.2  # They are centered at this multiple of the fault, give or take this.
MOST_PAIRS = 1000  # With more unseen pairs than this none is added, which bounds the mixture's size.
PAIR_COMPONENTS = 300  # The pairs share this many components, though each gets at least one.
UNSEEN_PAIR_WEIGHT = 0.5  # An unseen pair weighs this much against a label that was run.
_PAIRS_A_SEEN_LABEL = 2  # More pairs than this share their weight, so that they cannot swamp the labels that were run.
INTERACTION = 0.1  # Two faults add up to within this share of their effects.
_PAIR_FLOOR = 1.1  # A pair's floor is this multiple of its faults' mean floor, since the sum is less sure.
_PAIR_SCATTER = 0.75  # A pair takes this share of each fault's scatter, between their mean and their sum.

# Categories
_PRIOR_ROWS = 0.3  # The Dirichlet prior is weak, so that a few rows can move a label's shares.
_CHANCE_OF_AN_EFFECT = 0.1  # These prior odds say that most faults leave a category alone.
_TELLING_GAP = 0.1  # A level tells labels apart only if its share differs among them by more than this.
MOST_QUESTIONS = 20  # This bounds the features that levels add to a tree.

# The novelty threshold
UNKNOWN_ALPHA = 0.003  # This share of a trained fault's rows may be called unknown.
_STRAY_SHARE = 0.02  # This share may be start-up rows and glitches, which must not widen what counts as known.
_TAIL_ROWS = 5  # A quantile is trusted only if this many rows lie beyond it.


class Component(NamedTuple):
    """Holds one mixture component while it is fitted. Its scale matrix is floor · I + factorᵀ · factor."""

    label: str
    weight: float
    center: Floats  # (variables,)
    floor: float
    factor: Floats  # (any number, variables)
    freedom: float


def _leading_vector(gram: Floats) -> Floats:
    """Return the eigenvector of a symmetric matrix that has the largest eigenvalue."""
    return np.asarray(scipy.linalg.eigh(gram, subset_by_index=[len(gram) - 1] * 2, check_finite=False)[1][:, 0])


def _best_split(white: Floats, rows: Ints) -> tuple[float, Ints, Ints]:
    """Find the best cut of `rows` across their first principal axis. Return its gain and the two halves.

    The gain is the fall in BIC from one normal cluster of variance 1 to two. For n rows of p variables, it is

        (sum of squares between the halves) − 2 n · (entropy of the halves' shares) − (p + 1) log n.
    """
    count, width = len(rows), white.shape[1]
    if count < 2:
        return -np.inf, rows, rows
    centered = white[rows] - white[rows].mean(axis=0)
    if count > width:
        along = centered @ _leading_vector(centered.T @ centered)
    else:
        axis = _leading_vector(centered @ centered.T) @ centered
        along = centered @ axis / max(np.linalg.norm(axis), 1e-300)
    along *= np.sign(along[np.abs(along).argmax()])
    order = np.argsort(along, kind="stable")
    left = np.arange(1, count)
    explained = np.cumsum(along[order])[:-1] ** 2 * count / (left * (count - left))
    entropy = -left * np.log(left / count) - (count - left) * np.log(1 - left / count)
    gains = explained - 2 * entropy - (width + 1) * max(np.log(count), _SMALLEST_PENALTY)
    cut = int(gains.argmax()) + 1
    return float(gains[cut - 1]), np.sort(rows[order[:cut]]), np.sort(rows[order[cut:]])


def split_into_clusters(white: Floats, rows: Ints, most: int) -> list[Ints]:
    """Split `rows` of `white`, (all rows, variables), into at most `most` clusters.

    The cluster with the best cut is split until no cut gains. A stray row ends up alone, where it cannot distort
    the others.
    """
    clusters = [(rows, _best_split(white, rows))]
    while len(clusters) < most:
        best = max(range(len(clusters)), key=lambda at: clusters[at][1][0])
        gain, *halves = clusters[best][1]
        if gain <= 0:
            break
        clusters[best : best + 1] = [(half, _best_split(white, half)) for half in halves]
    return sorted((members for members, _ in clusters), key=lambda members: members[0])


def _common_whitening(examples: Examples, deviations: Floats) -> tuple[Floats, list[Ints]]:
    """Return a whitening, (variables, variables), and the rows of each cluster found under it.

    The whitening is that of the pooled covariance of Phase I and of the fault rows about their clusters' means.
    """
    baseline = examples.evidence.baseline
    start = scipy.linalg.block_diag(baseline.whitening, np.eye(baseline.size - baseline.free))
    members = [np.flatnonzero(examples.classes == label) for label in np.unique(examples.classes)]
    first, whitening, prior = deviations @ start.T, start, max(baseline.rows - 1, baseline.size)
    for _ in range(_WHITENING_PASSES):
        white = deviations @ whitening.T
        clusters = [part for rows in members for part in split_into_clusters(white, rows, MOST_COMPONENTS_A_LABEL)]
        residuals = np.concatenate([first[rows] - first[rows].mean(axis=0) for rows in clusters])
        # One wild fault must not set the scale for the quiet ones.
        lengths = np.maximum((residuals**2).sum(axis=1), 1e-12)
        longest = _WILD_FACTOR * max(baseline.size, np.median(lengths)) + _WILD_MARGIN
        residuals *= np.sqrt(np.minimum(1, longest / lengths))[:, None]
        pooled = residuals.T @ residuals + prior * np.eye(baseline.size)
        whitening = whitening_of(pooled / (len(residuals) - len(clusters) + prior)) @ start
    return np.ascontiguousarray(whitening), clusters


def _prior_rows(scatters: list[tuple[int, Floats]], width: int) -> float:
    """Estimate how many rows the common scatter is worth beside a cluster's own.

    Each cluster's covariance gets an inverse-Wishart prior with mean I and m + p + 1 degrees of freedom, and the m
    with the greatest marginal likelihood is returned. `scatters` has each cluster's row count less one, and the
    singular values of its centered rows.
    """

    counts = np.array([rows for rows, _ in scatters])
    squares = np.concatenate([singular**2 for _, singular in scatters])
    owners = np.repeat(counts, [len(singular) for _, singular in scatters])

    def evidence(prior: float) -> float:
        freedom = prior + width + 1
        halves = (freedom - np.arange(width)) / 2
        gammas = scipy.special.gammaln(halves + counts[:, None] / 2) - scipy.special.gammaln(halves)
        fit = (freedom + owners) / 2 @ np.log1p(squares / prior)
        return float(gammas.sum() - counts.sum() * width / 2 * np.log(prior) - fit)

    return float(max(_SCATTER_PRIORS, key=evidence))


def _observed_components(examples: Examples, white: Floats, clusters: list[Ints]) -> list[Component]:
    """Make a component of each cluster: the Student-t that predicts its next row.

    For n rows with sums of squares and products S, and a prior worth m rows, it has m + n + 2 degrees of freedom
    and the scale matrix (1 + 1/n) (m I + S) / (m + n − 1). SEVERITY_SPREAD adds variance along the line from normal
    to the center.
    """
    centers = [white[rows].mean(axis=0) for rows in clusters]
    shapes = [
        np.linalg.svd(white[rows] - at, full_matrices=False)[1:] for rows, at in zip(clusters, centers, strict=True)
    ]
    prior = _prior_rows(
        [(len(rows) - 1, shape[0]) for rows, shape in zip(clusters, shapes, strict=True)], white.shape[1]
    )
    counts = np.bincount(examples.classes)
    components = []
    for rows, center, (singular, axes) in zip(clusters, centers, shapes, strict=True):
        label, count = examples.classes[rows[0]], len(rows)
        widening = (1 + 1 / count) / (prior + count - 1)  # the center is an estimate too
        factor = np.vstack([np.sqrt(widening) * singular[:, None] * axes, SEVERITY_SPREAD * center])
        # Labels count equally: how often a fault was run says little about how often it happens.
        weight = count / counts[label]
        components.append(
            Component(examples.labels[label], weight, center, widening * prior, factor, prior + count + 2)
        )
    return components


def _single_faults(components: list[Component]) -> dict[str, list[Component]]:
    """Group the main components of the single faults by label, with the heaviest first."""
    singles: dict[str, list[Component]] = {}
    for component in sorted(components, key=lambda component: -component.weight):
        if len(faults_of(component.label)) == 1 and (
            component.weight > _MAIN_VARIANT or component.label not in singles
        ):
            singles.setdefault(component.label, []).append(component)
    return dict(sorted(singles.items()))


def _other_sizes(singles: dict[str, list[Component]]) -> Iterator[Component]:
    """Add a light component for each single fault, since at another size it still points the same way."""
    for components in singles.values():
        for component in components:
            factor = np.vstack([component.factor, _OTHER_SIZE_SPREAD * component.center])
            weight, center = OTHER_SIZE_WEIGHT * component.weight, _OTHER_SIZE * component.center
            yield component._replace(weight=weight, center=center, factor=factor)


def _unseen_pairs(singles: dict[str, list[Component]], seen: set[str]) -> Iterator[Component]:
    """Add components for the pairs that were never run together, each centered at the sum of its two faults."""
    pairs = {
        label: (first, second)
        for first, second in combinations(singles, 2)
        if faults_of(first)[0].parameter != faults_of(second)[0].parameter
        and (label := label_of(faults_of(first) + faults_of(second))) not in seen
    }
    variants = max(int(np.sqrt(PAIR_COMPONENTS / max(len(pairs), 1))), 1) if len(pairs) <= MOST_PAIRS else 0
    weight = UNSEEN_PAIR_WEIGHT * min(1, _PAIRS_A_SEEN_LABEL * len(seen) / max(len(pairs), 1))
    for label, (first, second) in pairs.items():
        for a, b in product(singles[first][:variants], singles[second][:variants]):
            interaction = INTERACTION**2 * (a.center @ a.center + b.center @ b.center) / len(a.center)
            floor = float(_PAIR_FLOOR * (a.floor + b.floor) / 2 + interaction)
            factor = np.vstack([a.factor, b.factor]) * np.sqrt(_PAIR_SCATTER)
            yield Component(
                label,
                weight * a.weight * b.weight,
                a.center + b.center,
                floor,
                factor,
                min(a.freedom, b.freedom),
            )


def _pack(components: list[Component], labels: tuple[str, ...], whitening: Floats) -> Signatures:
    """Turn the components into the arrays of `Signatures`, with the χ² point as the novelty threshold.

    Each component keeps the leading principal axes of its factor. The variance along the others is spread into its
    floor.
    """
    width = len(whitening)
    kept = min(width, MOST_AXES)
    axes, variances, floors = np.zeros((len(components), kept, width)), np.empty((len(components), kept)), []
    for at, component in enumerate(components):
        _, singular, directions = np.linalg.svd(component.factor, full_matrices=False)
        floors.append(component.floor + (singular[kept:] ** 2).sum() / max(width - kept, 1))
        rank = int((singular[:kept] > 1e-6).sum())
        axes[at, :rank], variances[at] = directions[:rank], floors[-1]
        variances[at, :rank] = component.floor + singular[:rank] ** 2
    weights = np.array([component.weight for component in components])
    return Signatures(
        whitening,
        np.array([labels.index(component.label) for component in components]),
        weights / weights.sum(),
        np.array([component.center for component in components]),
        axes,
        variances,
        np.array(floors),
        np.array([component.freedom for component in components]),
        level_shares=(),
        novelty_threshold=float(scipy.special.chdtri(width, UNKNOWN_ALPHA)),
    )


def _fit_components(examples: Examples) -> tuple[list[Component], Floats]:
    """Return the components of the labels that were run, with their other sizes, and the whitening."""
    deviations = bounded(examples.evidence.deviations, examples.evidence.baseline.free)
    whitening, clusters = _common_whitening(examples, deviations)
    components = _observed_components(examples, deviations @ whitening.T, clusters)
    return [*components, *_other_sizes(_single_faults(components))], whitening


def _shares(counts: Floats, normal: Floats) -> Floats:
    """Estimate each label's level shares from its `counts`. Both are (labels, levels).

    The estimate averages two hypotheses by their posterior probability. Either the label keeps the `normal` shares,
    (levels,), or it has shares of its own under a Dirichlet prior. So a label keeps the normal shares unless its
    rows clearly say otherwise.
    """
    prior = _PRIOR_ROWS * (normal + 1 / len(normal)) / 2
    gammaln = scipy.special.gammaln
    by_level = (gammaln(prior + counts) - gammaln(prior)).sum(axis=1)
    log_marginal = by_level - gammaln(_PRIOR_ROWS + counts.sum(axis=1)) + gammaln(_PRIOR_ROWS)
    log_odds = log_marginal - counts @ np.log(normal) + np.log(_CHANCE_OF_AN_EFFECT)
    changed = (1 / (1 + np.exp(-log_odds.clip(-30, 30))))[:, None]
    return np.asarray(changed * (counts + prior) / (counts + prior).sum(axis=1, keepdims=True) + (1 - changed) * normal)


def fit_level_shares(examples: Examples, labels: tuple[str, ...]) -> tuple[Floats, ...]:
    """Return the level shares of each category, (labels, levels).

    A pair that was never run multiplies its two faults' effects: its shares are in proportion to first · second /
    normal.
    """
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
    """Return the categories and levels whose shares differ most among the labels, (questions, 2)."""
    gaps = [
        (-gap, category, level)
        for category, shares in enumerate(level_shares)
        for level, gap in enumerate(np.ptp(shares, axis=0).tolist())
        if gap > _TELLING_GAP
    ]
    return np.array([found[1:] for found in sorted(gaps)[:MOST_QUESTIONS]], np.int64).reshape(-1, 2)


def _held_out_threshold(examples: Examples) -> float:
    """Estimate the novelty threshold from how far rows lie from signatures that were fitted without them.

    Real faults stray further than the model says. With Q(t) the held-out squared distance that a share t of the
    rows exceed, and χ²(t) the same point of the χ² distribution, the threshold is Q(t) · χ²(UNKNOWN_ALPHA) / χ²(t).
    """
    evidence, distances = examples.evidence, []
    folds = examples.folds()
    for fold in np.unique(folds):
        if (folds != fold).any():
            components, whitening = _fit_components(examples.take(folds != fold))
            unseen = bounded(evidence.deviations[folds == fold], evidence.baseline.free)
            distances.append(_pack(components, examples.labels, whitening).distances(unseen).min(axis=1))
    if not distances:
        return 0
    held_out, width = np.concatenate(distances), evidence.baseline.size
    # Use the furthest quantile that several rows support, and extend it by the χ² shape.
    tail = min(0.5, max(_STRAY_SHARE, _TAIL_ROWS / len(held_out)))
    return float(
        np.quantile(held_out, 1 - tail) * scipy.special.chdtri(width, UNKNOWN_ALPHA) / scipy.special.chdtri(width, tail)
    )


def fit_signatures(examples: Examples, with_pairs: bool, effort: float) -> tuple[Signatures, tuple[str, ...]]:
    """Fit the signatures, and return them with their labels: those of the examples, then any added pairs."""
    components, whitening = _fit_components(examples)
    seen = {component.label for component in components}
    pairs = list(_unseen_pairs(_single_faults(components), seen)) if with_pairs else []
    labels = tuple(dict.fromkeys([*examples.labels, *(component.label for component in pairs)]))
    signatures = _pack(components + pairs, labels, whitening)
    # Within a fold, every row counts as known; the threshold would need folds of its own.
    threshold = max(signatures.novelty_threshold, _held_out_threshold(examples)) if effort >= 1 else 1e100
    return replace(signatures, novelty_threshold=threshold, level_shares=fit_level_shares(examples, labels)), labels
