"""Splitting a label's rows into its unmarked variants: two severities, or too high and too low."""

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


MOST_CLOUDS_A_LABEL = 8
MOST_AXES = 12
PAIR_CLOUDS = 300  # shared among the pairs, each of which gets at least one
MOST_PAIRS = 1000
SEVERITY_SPREAD = 0.05  # a fault's size varies by this share from one occurrence to the next
INTERACTION = 0.1  # two faults add up to within this share of their effects
UNSEEN_PAIR_WEIGHT = 0.5  # against a label that was run
OTHER_SIZE_WEIGHT = 0.03
UNKNOWN_ALPHA = 0.003  # the share of a trained fault's rows that may be called unknown
_STRAY_SHARE = 0.02  # start-up rows and glitches, which must not widen what counts as known


class Cloud(NamedTuple):
    """Covariance: floor · I + factorᵀ · factor."""

    label: str
    weight: float
    center: Floats
    floor: float
    factor: Floats
    freedom: float


def _common_whitening(examples: Examples, deviations: Floats) -> tuple[Floats, list[Ints]]:
    """Whitening by the scatter of Phase I and the faults together, and the clusters found under it."""
    baseline = examples.evidence.baseline
    start = scipy.linalg.block_diag(baseline.whitening, np.eye(baseline.size - baseline.free))
    members = [np.flatnonzero(examples.classes == label) for label in np.unique(examples.classes)]
    first, whitening, prior = deviations @ start.T, start, max(baseline.rows - 1, baseline.size)
    for _ in range(2):
        white = deviations @ whitening.T
        clusters = [part for rows in members for part in split_into_clusters(white, rows, MOST_CLOUDS_A_LABEL)]
        residuals = np.concatenate([first[rows] - first[rows].mean(axis=0) for rows in clusters])
        # One wild fault must not set the scale for the quiet ones.
        lengths = np.maximum((residuals**2).sum(axis=1), 1e-12)
        residuals *= np.sqrt(np.minimum(1, (3 * max(baseline.size, np.median(lengths)) + 8) / lengths))[:, None]
        pooled = residuals.T @ residuals + prior * np.eye(baseline.size)
        whitening = whitening_of(pooled / (len(residuals) - len(clusters) + prior)) @ start
    return np.ascontiguousarray(whitening), clusters


def _prior_rows(scatters: list[tuple[int, Floats]], width: int) -> float:
    """How many rows the common scatter is worth beside a cloud's own: the best inverse-Wishart prior."""

    counts = np.array([rows for rows, _ in scatters])
    squares = np.concatenate([singular**2 for _, singular in scatters])
    owners = np.repeat(counts, [len(singular) for _, singular in scatters])

    def evidence(prior: float) -> float:
        freedom = prior + width + 1
        halves = (freedom - np.arange(width)) / 2
        gammas = scipy.special.gammaln(halves + counts[:, None] / 2) - scipy.special.gammaln(halves)
        fit = (freedom + owners) / 2 @ np.log1p(squares / prior)
        return float(gammas.sum() - counts.sum() * width / 2 * np.log(prior) - fit)

    return float(max(2.0 ** np.arange(10, -1, -1), key=evidence))


def _observed_clouds(examples: Examples, white: Floats, clusters: list[Ints]) -> list[Cloud]:
    centers = [white[rows].mean(axis=0) for rows in clusters]
    shapes = [
        np.linalg.svd(white[rows] - at, full_matrices=False)[1:] for rows, at in zip(clusters, centers, strict=True)
    ]
    prior = _prior_rows(
        [(len(rows) - 1, shape[0]) for rows, shape in zip(clusters, shapes, strict=True)], white.shape[1]
    )
    counts = np.bincount(examples.classes)
    clouds = []
    for rows, center, (singular, axes) in zip(clusters, centers, shapes, strict=True):
        label, count = examples.classes[rows[0]], len(rows)
        widening = (1 + 1 / count) / (prior + count - 1)  # the center is an estimate too
        factor = np.vstack([np.sqrt(widening) * singular[:, None] * axes, SEVERITY_SPREAD * center])
        # Labels count equally: how often a fault was run says little about how often it happens.
        weight = count / counts[label]
        clouds.append(Cloud(examples.labels[label], weight, center, widening * prior, factor, prior + count + 2))
    return clouds


def _single_faults(clouds: list[Cloud]) -> dict[str, list[Cloud]]:
    singles: dict[str, list[Cloud]] = {}
    for cloud in sorted(clouds, key=lambda cloud: -cloud.weight):
        if len(faults_of(cloud.label)) == 1 and (cloud.weight > 0.12 or cloud.label not in singles):
            singles.setdefault(cloud.label, []).append(cloud)
    return dict(sorted(singles.items()))


def _other_sizes(singles: dict[str, list[Cloud]]) -> Iterator[Cloud]:
    """A single fault that is milder or worse than any run of it points the same way."""
    for clouds in singles.values():
        for cloud in clouds:
            factor = np.vstack([cloud.factor, 0.2 * cloud.center])
            yield cloud._replace(weight=OTHER_SIZE_WEIGHT * cloud.weight, center=1.2 * cloud.center, factor=factor)


def _unseen_pairs(singles: dict[str, list[Cloud]], seen: set[str]) -> Iterator[Cloud]:
    """A pair that was never run together is taken as the sum of its two faults."""
    pairs = {
        label: (first, second)
        for first, second in combinations(singles, 2)
        if faults_of(first)[0].parameter != faults_of(second)[0].parameter
        and (label := label_of(faults_of(first) + faults_of(second))) not in seen
    }
    variants = max(int(np.sqrt(PAIR_CLOUDS / max(len(pairs), 1))), 1) if len(pairs) <= MOST_PAIRS else 0
    weight = UNSEEN_PAIR_WEIGHT * min(1, 2 * len(seen) / max(len(pairs), 1))
    for label, (first, second) in pairs.items():
        for a, b in product(singles[first][:variants], singles[second][:variants]):
            interaction = INTERACTION**2 * (a.center @ a.center + b.center @ b.center) / len(a.center)
            floor = float(1.1 * (a.floor + b.floor) / 2 + interaction)
            factor = np.vstack([a.factor, b.factor]) * np.sqrt(0.75)
            yield Cloud(
                label,
                weight * a.weight * b.weight,
                a.center + b.center,
                floor,
                factor,
                min(a.freedom, b.freedom),
            )


def _pack(clouds: list[Cloud], labels: tuple[str, ...], whitening: Floats) -> Signatures:
    width = len(whitening)
    kept = min(width, MOST_AXES)
    axes, variances, floors = np.zeros((len(clouds), kept, width)), np.empty((len(clouds), kept)), []
    for at, cloud in enumerate(clouds):
        _, singular, directions = np.linalg.svd(cloud.factor, full_matrices=False)
        floors.append(cloud.floor + (singular[kept:] ** 2).sum() / max(width - kept, 1))
        rank = int((singular[:kept] > 1e-6).sum())
        axes[at, :rank], variances[at] = directions[:rank], floors[-1]
        variances[at, :rank] = cloud.floor + singular[:rank] ** 2
    weights = np.array([cloud.weight for cloud in clouds])
    return Signatures(
        whitening,
        np.array([labels.index(cloud.label) for cloud in clouds]),
        weights / weights.sum(),
        np.array([cloud.center for cloud in clouds]),
        axes,
        variances,
        np.array(floors),
        np.array([cloud.freedom for cloud in clouds]),
        level_shares=(),
        reach=float(scipy.special.chdtri(width, UNKNOWN_ALPHA)),
    )


def _fit_clouds(examples: Examples) -> tuple[list[Cloud], Floats]:
    deviations = bounded(examples.evidence.deviations, examples.evidence.baseline.free)
    whitening, clusters = _common_whitening(examples, deviations)
    clouds = _observed_clouds(examples, deviations @ whitening.T, clusters)
    return [*clouds, *_other_sizes(_single_faults(clouds))], whitening


def _held_out_reach(examples: Examples) -> float:
    """How far rows lie from signatures fitted without them. Real faults stray further than the model says."""
    evidence, distances = examples.evidence, []
    folds = examples.folds()
    for fold in np.unique(folds):
        if (folds != fold).any():
            clouds, whitening = _fit_clouds(examples.take(folds != fold))
            unseen = bounded(evidence.deviations[folds == fold], evidence.baseline.free)
            distances.append(_pack(clouds, examples.labels, whitening).distances(unseen).min(axis=1))
    if not distances:
        return 0
    held_out, width = np.concatenate(distances), evidence.baseline.size
    # Use the furthest quantile that several rows support, and extend it by the χ² shape.
    tail = min(0.5, max(_STRAY_SHARE, 5 / len(held_out)))
    return float(
        np.quantile(held_out, 1 - tail) * scipy.special.chdtri(width, UNKNOWN_ALPHA) / scipy.special.chdtri(width, tail)
    )


def fit_signatures(examples: Examples, with_pairs: bool, effort: float) -> tuple[Signatures, tuple[str, ...]]:
    """The signatures, and their labels: those of the examples, then the pairs that were added."""
    clouds, whitening = _fit_clouds(examples)
    seen = {cloud.label for cloud in clouds}
    pairs = list(_unseen_pairs(_single_faults(clouds), seen)) if with_pairs else []
    labels = tuple(dict.fromkeys([*examples.labels, *(cloud.label for cloud in pairs)]))
    signatures = _pack(clouds + pairs, labels, whitening)
    # Within a fold, every row counts as known; the reach would need folds of its own.
    reach = max(signatures.reach, _held_out_reach(examples)) if effort >= 1 else 1e100
    return replace(signatures, reach=reach, level_shares=fit_level_shares(examples, labels)), labels
