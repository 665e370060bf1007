"""The defaults on eight processes as plants have them, over HTTP, beside three plain detectors."""

import tempfile
from pathlib import Path

import numpy as np
import scipy

import field
from harness import SHARED, serving
from report import print_table

ALPHA = 0.0027
SET_ASIDE = ("cracker", "debutanizer", "die-casting")  # nothing was chosen on these
_LEADING_ROWS, _QUIET_ROWS, _NEIGHBOURS = 3, 10, 10


def _alarms(signals, leaders, names):
    """An alarm opens whenever a new variable has led the signals for a few rows."""
    opened, current, streak, quiet = [], None, 0, 0
    for row, (signal, leader) in enumerate(zip(signals, leaders, strict=True)):
        streak = (streak * (leader == leaders[row - 1]) + 1) * signal
        quiet = (quiet + 1) * (not signal)
        current = None if quiet >= _QUIET_ROWS else current
        if streak >= _LEADING_ROWS and leader != current:
            opened.append((row, names[current := leader]))
    return opened


def plain(detector):
    """From `detector(points)`, which gives `judge(points)`: which rows signal, and each variable's blame."""

    def fit(phase1):
        names = phase1.columns[phase1.std() > 0]
        mean, sd = phase1[names].mean(), phase1[names].std()

        def standard(rows):
            return ((rows[names] - mean) / sd).ffill().fillna(0).to_numpy()

        def replay(rows):
            signals, blame = judge(standard(rows))
            return signals, _alarms(signals, blame.argmax(axis=1), names)

        judge = detector(standard(phase1))
        return replay

    return fit


def textbook(points):
    (rows, width), precision = points.shape, np.linalg.pinv(np.cov(points.T), hermitian=True)
    limit = width * (rows**2 - 1) / rows / (rows - width) * scipy.stats.f.isf(ALPHA, width, rows - width)
    return lambda new: ((new @ precision * new).sum(axis=1) > limit, (new @ precision) ** 2 / np.diag(precision))


def principal_components(points):
    variances, axes = (part[..., ::-1] for part in np.linalg.eigh(np.cov(points.T)))
    kept = slice(1 + np.searchsorted(variances.cumsum(), 0.9 * variances.sum()))

    def parts(new):
        scores = new @ axes[:, kept]
        return new * (scores / variances[kept] @ axes[:, kept].T), (new - scores @ axes[:, kept].T) ** 2

    def judge(new):
        t2, spe = (part / limit for part, limit in zip(parts(new), limits, strict=True))
        return np.maximum(t2.sum(axis=1), spe.sum(axis=1)) > 1, t2 + spe

    limits = [np.quantile(part.sum(axis=1), 1 - ALPHA / 2) + 1e-12 for part in parts(points)]
    return judge


def similar_rows(points):
    def residuals(known, new):
        return new - known[scipy.spatial.KDTree(known).query(new, _NEIGHBOURS)[1]].mean(axis=1)

    def judge(new):
        squares = (residuals(points, new) / sd) ** 2
        return squares.sum(axis=1) > limit, squares

    folds = np.array_split(np.arange(len(points)), 5)
    unseen = np.concatenate([residuals(np.delete(points, fold, axis=0), points[fold]) for fold in folds])
    sd = unseen.std(axis=0) + 1e-9
    limit = np.quantile(((unseen / sd) ** 2).sum(axis=1), 1 - ALPHA)
    return judge


OTHERS = {
    "Textbook T² and RAM": plain(textbook),
    "PCA T² and SPE, empirical limits": plain(principal_components),
    "Residuals from the ten most similar rows": plain(similar_rows),
}


def _figures(fit, sets):
    return field.table({name: field.measure(good, later, fit(good)) for name, (good, later) in sets.items()})


def _cells(figures):
    return [
        "" if np.isnan(value) else f"{value:.3f}" if name == "signalling" else f"{value:.2f}"
        for name, value in figures.items()
    ]


def main():
    sets = field.sets(SHARED / "data/field")
    with tempfile.TemporaryDirectory() as folder, serving(Path(folder)) as server:
        ours = _figures(lambda good: field.through(server.client, good), sets)
    order = [*(name for name in sets if name not in SET_ASIDE), *SET_ASIDE, "mean", "median"]
    print_table("Each set", ("Set", *ours), ((name, *_cells(ours.loc[name])) for name in order))
    tables = {"faultlens": ours} | {name: _figures(fit, sets) for name, fit in OTHERS.items()}
    medians = ["signalling", "alarms/1000", "alarms each"]
    print_table(
        "Beside other detectors",
        ("Detector", *ours),
        (
            (name, *_cells(each.loc["mean"].mask(each.columns.isin(medians), each.loc["median"])))
            for name, each in tables.items()
        ),
    )
