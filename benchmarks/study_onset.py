"""The onset study of Shao and Hou (2013), rerun for the network with and without ANOVA, and for the default."""

import numpy as np
import ruptures

from faultlens.model.onset import phase_one_rows
from faultlens.onset.network import best_network, binomial_start, fit_networks
from faultlens.onset.scan import summarise
from harness import dated, fitted, scored
from processes import correlated, frame, stretched
from report import percent, print_table

START, RUNS, FITS, LONGEST = 200, 200, 10, 800
THETAS = 1.1, 1.2, 1.3, 1.4


def first_signal(model, rows):
    later = scored(model, rows).signals[START:]
    return START + (int(later.argmax()) if later.any() else len(later) - 1)


def trials(shape, theta):
    """Each series ends at the first |S| signal after the change, as in the study, or at subgroup 800."""
    random = np.random.default_rng(300)
    for _ in range(FITS):
        normal = stretched(random, 500, 0, 1, shape)
        default, published = (
            fitted(normal, subgroup_size=12),
            fitted(normal, subgroup_size=12, chart=["generalized_variance"]),
        )
        partition, shifted = (
            default.partitions[0],
            scored(default, stretched(random, 667, 0, theta, shape)).rows.subgroups,
        )
        phase1 = phase_one_rows(partition, default.rows.phase1[0]).subgroups
        networks = [
            fit_networks(partition.baseline, partition.variables, phase1, shifted, level) for level in (0.05, 1)
        ]
        for _ in range(RUNS // FITS):
            rows = stretched(random, LONGEST, START, theta, shape)
            end = first_signal(published, rows)
            series = rows[: 12 * (end + 1)]
            groups, onset = (
                scored(default, series).rows.subgroups,
                dated(default.with_partitions(published.partitions), series),
            )
            (network, log_odds, posterior), (plain, plain_odds, _) = (best_network(own, groups) for own in networks)
            starts = {
                "Time of the signal": end,
                "Network, no ANOVA, `binomial`": binomial_start(plain_odds, plain.report.test_accuracy),
                "Network, ANOVA, `binomial`": binomial_start(log_odds, network.report.test_accuracy),
                "Network, ANOVA, `posterior`": summarise(posterior)[0],
                "Default": onset.index if onset else end,
            }
            yield starts, bool(onset and onset.interval[0] <= START <= onset.interval[1])


def errors(shape, methods=None):
    results = {theta: list(trials(shape, theta)) for theta in THETAS}
    for method in methods or results[THETAS[0]][0][0]:
        gaps = [np.array([starts[method] - START for starts, _ in results[theta]]) for theta in THETAS]
        yield shape, method, *(f"{gap.mean():+.1f} / {np.abs(gap).mean():.1f} / {(gap**2).mean():.0f}" for gap in gaps)
    yield (
        shape,
        "Default's interval covers",
        *(percent(np.mean([covers for _, covers in results[theta]]), 0) for theta in THETAS),
    )


def detection():
    for name, options in (("Default", {}), ("Exact \\|S\\|", {"chart": ["generalized_variance"]})):
        random = np.random.default_rng(301)
        models = [fitted(stretched(random, 500, 0, 1), subgroup_size=12, **options) for _ in range(2 * FITS)]
        quiet = [scored(model, stretched(random, 5000, 0, 1)).signals for model in models]
        run_length = (
            5000 * len(quiet) / sum(np.count_nonzero(np.diff(signals, prepend=False) & signals) for signals in quiet)
        )
        cells = []
        for theta in THETAS:
            delays, named = [], []
            for model in models * 10:
                columns = scored(model, stretched(random, 1500 if options else 600, 50, theta))
                later = np.flatnonzero(columns.signalled >= 50)
                delays.append(columns.signalled[later[0]] - 49 if len(later) else len(columns.signals) - 50)
                named += [columns.variables[columns.contributions.d[later[0]].argmax()] == "x1"] if len(later) else []
            cells.append(f"{np.mean(delays):.0f} ({percent(np.mean(named), 0)})")
        yield name, f"{np.mean(quiet) / 0.0027:.2f}", f"{run_length:.0f}", *cells


def single_rows():
    random = np.random.default_rng(302)
    for name, shift in (("One of 5 variables", np.eye(5)[0]), ("All 5", np.ones(5))):
        ours, theirs = [], []
        for model in [fitted(frame(correlated(random, 500, 5))) for _ in range(FITS)] * (RUNS // FITS):
            values, start = correlated(random, 200, 5), random.integers(50, 160)
            values[start:] += shift
            onset = dated(model, frame(values))
            ours.append(abs((onset.index if onset else 200) - start))
            theirs.append(abs(ruptures.Dynp("l2", jump=1).fit(values).predict(1)[0] - start))
        yield name, f"{np.mean(ours):.2f}", f"{np.mean(theirs):.2f}"


def unchanged():
    random = np.random.default_rng(303)
    for shape in ("normal", "t5", "skewed"):
        models = [fitted(stretched(random, 500, 0, 1, shape), subgroup_size=12) for _ in range(2 * FITS)]
        yield (
            shape,
            percent(np.mean([dated(model, stretched(random, 300, 0, 1, shape)) is not None for model in models * 20])),
        )


def main():
    thetas = [f"θ = {theta}" for theta in THETAS]
    print_table(
        "Subgroups to a signal (right variable first)",
        ("Chart", "False alarms over alpha", "In-control run length", *thetas),
        detection(),
    )
    brief = ["Network, ANOVA, `binomial`", "Default"]
    lines = (
        line
        for shape, methods in (("normal", None), ("t5", brief), ("skewed", brief))
        for line in errors(shape, methods)
    )
    print_table("Onset error: bias / mean absolute / mean squared", ("Data", "Method", *thetas), lines)
    print_table("Unchanged series that get an onset", ("Data", "Share"), unchanged())
    print_table("Mean onset error for a 1 sd shift in single rows", ("Shifted", "Default", "ruptures"), single_rows())
