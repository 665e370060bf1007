"""The PCA-mix study of Ahsan and others (2024), rerun for the published chart and for the default."""

import numpy as np

from harness import fitted, signal_rate
from processes import LEVEL_SHARES, mixed
from report import print_table

ALPHA, FITS = 0.00273, 30
CHARTS = {"PCA mix": {"chart": ["pca_mix"], "components": 4, "limit_method": "kde"}, "Default": {}}
DESIGNS = [(name, count, 0.0) for name, count in zip(LEVEL_SHARES, (2, 3, 5), strict=True)]
DESIGNS += [("uneven", 3, correlation) for correlation in (0.3, 0.6, 0.9)]
SHIFTS = [(0.5, 0), (1, 0), (0, 0.025), (1, 0.025)]  # in the numbers, and in the shares


def run_lengths():
    for name, count, correlation in DESIGNS:
        shares = np.array(LEVEL_SHARES[name])
        for chart, options in CHARTS.items():
            random, rates = np.random.default_rng(200), []
            for _ in range(FITS):
                model = fitted(mixed(random, 1000, shares, count, correlation), alpha=ALPHA, **options)
                rows = (
                    mixed(
                        random,
                        5000 if shift else 20_000,
                        shares + step * np.array([-1, -1, 2]),
                        count,
                        correlation,
                        shift,
                    )
                    for shift, step in [(0, 0), *SHIFTS]
                )
                rates.append([signal_rate(model, part) for part in rows])
            low, high = 1 / np.quantile(np.array(rates)[:, 0], [0.9, 0.1]).clip(1 / 20_000)
            usual, *shifted = 1 / np.mean(rates, axis=0)
            yield (
                f"{count} {name}, r = {correlation}",
                chart,
                f"{usual:.0f} ({low:.0f} to {high:.0f})",
                *(f"{length:.0f}" for length in shifted),
            )


def hit_rates(shares):
    for attributes, correlation in ((0, 0.0), (3, 0.0), (3, 0.3)):
        for chart, options in (CHARTS | {"`robust=true`": {"robust": True}}).items():
            random, cells = np.random.default_rng(201), []
            for share in shares:
                hits = []
                for _ in range(10):
                    bad = random.permutation(1000) < share * 1000
                    rows = mixed(random, 1000, LEVEL_SHARES["uneven"], attributes, correlation, 3 * bad[:, None])
                    listed = [outlier.row for outlier in fitted(rows, alpha=ALPHA, **options).report.phase1.outliers]
                    hits.append((np.isin(np.arange(1000), listed) == bad).mean())
                cells.append(f"{np.mean(hits):.3f}")
            yield f"{attributes} attributes, r = {correlation}", chart, *cells


def main():
    header = "Design", "Chart", "In control (10% to 90% of fits)", "Numbers +0.5", "Numbers +1", "Shares 0.025", "Both"
    print_table("Average run lengths", header, run_lengths())
    shares = 0.05, 0.1, 0.2, 0.3, 0.4, 0.5
    print_table(
        "Hit rate by share of outliers", ("Design", "Chart", *(f"{share:.0%}" for share in shares)), hit_rates(shares)
    )
