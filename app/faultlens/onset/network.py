"""The published onset method (Shao and Hou, 2013): ANOVA picks features, a network calls each subgroup."""

import warnings
from typing import Annotated, Literal, Self

import numpy as np
import scipy
from msgspec import Meta, Struct

from faultlens.arrays import Bools, Floats, Ints, require, require_floats, require_indices
from faultlens.baseline.baseline import Baseline
from faultlens.baseline.rows import Subgroups
from faultlens.charts.generalized_variance import covariances
from faultlens.errors import BadInputError

MOST_VARIABLES = 40
ANOVA_LEVEL = 0.05
HIDDEN_UNITS = 6
SUBGROUPS_A_CLASS = 500  # for training; a third as many again test the network
STRETCHES = (1.1, 1.4)  # of the variable that a simulated shift widens


class NetworkReport(Struct, frozen=True):
    """From simulated shifts there is one network for each variable. `onset` reports the one it used."""

    variable: Annotated[str | None, Meta(description="The variable that this network's simulated shifts widen.")]
    features: Annotated[tuple[str, ...], Meta(description="Those that ANOVA kept.")]
    candidate_features: int
    test_accuracy: float
    trained_on: Literal["simulated shifts", "posted rows"]
    networks: int


def features_of(groups: Subgroups) -> Floats:
    """Each subgroup's upper triangle of S, in sd, then the pth root of |S|; NaN for a lone row."""
    width = groups.residuals.shape[1]
    upper, out = np.triu_indices(width), np.full((len(groups.sizes), width * (width + 1) // 2 + 1), np.nan)
    for size in np.unique(groups.sizes[groups.sizes > 1]).tolist():
        matrices = covariances(groups, size)
        roots = np.exp(np.linalg.slogdet(matrices)[1] / width) * (size > width)
        out[groups.sizes == size] = np.column_stack([matrices[:, *upper], roots])
    return out


def _feature_names(variables: tuple[str, ...]) -> list[str]:
    pairs = zip(*np.triu_indices(len(variables)), strict=True)
    return [*(f"var({variables[i]})" if i == j else f"cov({variables[i]}, {variables[j]})" for i, j in pairs), "|S|"]


def _resampled(phase1: Subgroups, size: int, count: int, random: np.random.Generator, widened: int | None) -> Floats:
    sizes = np.repeat(phase1.sizes, phase1.sizes)[:, None]
    pool = (phase1.residuals * np.sqrt(sizes / np.maximum(sizes - 1, 1)))[sizes[:, 0] > 1]
    blocks = pool[random.integers(0, len(pool), (count, size))]
    if widened is not None:
        blocks[:, :, widened] *= random.uniform(*STRETCHES, (count, 1))
    residuals = (blocks - blocks.mean(axis=1, keepdims=True)).reshape(-1, pool.shape[1])
    return features_of(Subgroups(np.full(count, size), residuals, residuals))


def _anova_chances(features: Floats, shifted: Bools) -> Floats:
    gap = features[shifted].mean(axis=0) - features[~shifted].mean(axis=0)
    between = gap**2 * shifted.sum() * (~shifted).sum() / len(shifted)
    within = (features.var(axis=0) * len(shifted) - between) / (len(shifted) - 2)
    return np.asarray(scipy.special.fdtrc(1, len(shifted) - 2, between / np.maximum(within, 1e-300)))


class Network(Struct, frozen=True):
    """One hidden layer of sigmoids. The inputs' scaling is folded into the first weights."""

    kept: Ints
    hidden_weights: Floats  # (kept + 1, units), the last line the biases
    output_weights: Floats  # (units + 1,)
    report: NetworkReport

    @classmethod
    def fit(cls, usual: Floats, changed: Floats, names: tuple[str, ...], widened: int | None, level: float) -> Self:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.neural_network import MLPClassifier

        features = np.concatenate([usual, changed]).clip(-1e6, 1e6)
        classes, tested = np.arange(len(features)) >= len(usual), np.arange(len(features)) % 4 == 3
        chances = _anova_chances(features[~tested], classes[~tested])
        kept = np.flatnonzero(chances <= max(level, chances.min()))
        mean, scale = features[:, kept].mean(axis=0), np.maximum(features[:, kept].std(axis=0), 1e-12)
        inputs = (features[:, kept] - mean) / scale
        network = MLPClassifier((HIDDEN_UNITS,), "logistic", solver="lbfgs", alpha=1.0, max_iter=100, random_state=0)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            network.fit(inputs[~tested], classes[~tested])
        weights, all_names = network.coefs_[0] / scale[:, None], _feature_names(names)
        report = NetworkReport(
            None if widened is None else names[widened],
            tuple(all_names[at] for at in kept.tolist()),
            len(all_names),
            float(network.score(inputs[tested], classes[tested])),
            "posted rows" if widened is None else "simulated shifts",
            1 if widened is None else len(names),
        )
        hidden = np.vstack([weights, network.intercepts_[0] - mean @ weights])
        return cls(kept, hidden, np.append(network.coefs_[1], network.intercepts_[1]), report)

    def check(self, baseline: Baseline) -> None:
        require(baseline.group_size and 0 <= self.report.test_accuracy <= 1, "network")
        require_indices(self.kept, len(self.kept), below=baseline.free * (baseline.free + 1) // 2 + 1)
        require_floats(self.output_weights, len(self.output_weights))
        require_floats(self.hidden_weights, len(self.kept) + 1, len(self.output_weights) - 1)

    def log_odds(self, features: Floats) -> Floats:
        """That each subgroup is shifted; 0 where it cannot be called."""
        hidden = scipy.special.expit(features[:, self.kept] @ self.hidden_weights[:-1] + self.hidden_weights[-1])
        return np.asarray(np.nan_to_num(hidden @ self.output_weights[:-1] + self.output_weights[-1]))


def fit_networks(
    baseline: Baseline, names: tuple[str, ...], phase1: Subgroups, shifted: Subgroups | None, level: float = ANOVA_LEVEL
) -> tuple[Network, ...]:
    """One on the `shifted` subgroups; without any, one for each variable, on Phase I's rows with it widened."""
    if baseline.free > MOST_VARIABLES or baseline.group_size > 1000:
        raise BadInputError(
            f"anova_nn takes at most {MOST_VARIABLES} variables and subgroups of 1,000. Use method=auto."
        )
    random, size, names = np.random.default_rng(0), baseline.group_size, names[: baseline.free]
    if shifted is not None:
        changed = features_of(shifted)[shifted.sizes > 1][:5000]
        return (Network.fit(_resampled(phase1, size, len(changed), random, None), changed, names, None, level),)
    count = SUBGROUPS_A_CLASS * 4 // 3
    usual = _resampled(phase1, size, count, random, None)
    return tuple(
        Network.fit(usual, _resampled(phase1, size, count, random, at), names, at, level) for at in range(len(names))
    )


def consult(networks: tuple[Network, ...], groups: Subgroups) -> tuple[Network, Floats, Floats]:
    """The network that finds the most evidence, its log odds, and the posterior of the first shifted subgroup."""
    features = features_of(groups)
    log_odds = np.array([network.log_odds(features) for network in networks])
    from_each = np.cumsum(log_odds[:, ::-1], axis=1)[:, ::-1]
    best = int(scipy.special.logsumexp(from_each, axis=1).argmax())
    return networks[best], log_odds[best], scipy.special.softmax(from_each).sum(axis=0)


def binomial_start(log_odds: Floats, accuracy: float) -> int:
    """Walking back k subgroups from the end, the earliest point where at least ⌈k · accuracy⌉ were called shifted."""
    back = np.arange(1, len(log_odds) + 1)
    enough = np.flatnonzero(np.cumsum(log_odds[::-1] > 0) >= np.ceil(back * accuracy - 1e-9))
    return len(log_odds) - 1 - int(enough[-1] if len(enough) else 0)
