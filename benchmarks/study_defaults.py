"""The defaults on modes, curves, fleets and short samples, and how often streams raise alarms. Tests call these too."""

import numpy as np
import polars as pl

from harness import fitted, signal_rate
from processes import autoregressive, correlated, frame
from real_data import read
from report import percent, print_table
from streaming import streams_of

ALPHA = 0.0027


def two_modes(seed, share, apart=12.0, rows=600, in_blocks=False):
    """False alarms over alpha, and the share caught of rows that moved 5.6 sd towards the other mode."""
    random = np.random.default_rng(seed)
    way = random.normal(size=5)
    way /= np.linalg.norm(way)
    mixing = np.eye(5) + 0.4 * random.normal(size=(5, 5))

    def draw(count, moved=0.0):
        second = np.arange(count) < share * count if in_blocks else random.random(count) < share
        return frame((random.normal(size=(count, 5)) + np.where(second, apart - moved, moved)[:, None] * way) @ mixing)

    model = fitted(draw(rows))
    return signal_rate(model, draw(5000)) / ALPHA, signal_rate(model, draw(1000, 5.6))


def curved(random, rows):
    """A load, and five curved functions of it with a noise sd of 1."""
    load = random.uniform(0, 1, rows)
    shapes = [load**2, np.sqrt(load), np.sin(3 * load), np.exp(2 * load) / 6, 4 * (load - 0.5) ** 2]
    return frame(60 * np.column_stack(shapes) + random.normal(size=(rows, 5))).with_columns(load=100 * load)


def curved_load(seed, **options):
    """False alarms, and the least share caught of an 8 sd bias in one measurement."""
    random = np.random.default_rng(seed)
    model, later = fitted(curved(random, 1000), **options), curved(random, 3000)
    caught = [signal_rate(model, later.with_columns(pl.col(name) + 8)) for name in later.columns[:5]]
    return signal_rate(model, later), min(caught)


def chance_alarms(seed, phase1=1000, rows=20_000, correlation=0.5):
    """Alarms in 10,000 steady normal rows."""
    random = np.random.default_rng(seed)
    replay = streams_of(fitted(frame(correlated(random, phase1, 5, correlation))))
    return 10_000 * len(replay(frame(correlated(random, rows, 5, correlation)))[1]) / rows


def small_shifts(seed, phase1=1000, correlation=0.5, tries=10):
    """The share of 1 sd shifts in one of five variables that open an alarm within 40 rows, which names it first."""
    random, caught = np.random.default_rng(seed), []
    replay = streams_of(fitted(frame(correlated(random, phase1, 5, correlation))))
    for attempt in range(tries):
        values = correlated(random, 90, 5, correlation)
        values[50:, attempt % 5] += random.choice([-1, 1])
        name = (rows := frame(values)).columns[attempt % 5]
        caught.append(any(a.opened_sequence >= 50 and a.variables[0].variable == name for a in replay(rows)[1]))
    return np.mean(caught)


def lognormal(seed, rows):
    """False alarms over an alpha of 0.01."""
    random = np.random.default_rng(seed)
    model = fitted(frame(correlated(random, rows, 5, 0.5, "lognormal")), alpha=0.01)
    return signal_rate(model, frame(correlated(random, 3000, 5, 0.5, "lognormal"))) / 0.01


def mild_autocorrelation(seed, rows=1000):
    """False alarms over alpha of chart=mewma, at a lag-1 autocorrelation of 0.2."""
    random = np.random.default_rng(seed)
    model = fitted(frame(autoregressive(random, rows, 5, 0.2)), chart="mewma")
    return signal_rate(model, frame(autoregressive(random, 10_000, 5, 0.2))) / ALPHA


def engines():
    """For each test engine: the cycle of its first alarm, or NaN, and its last cycle."""
    replay = streams_of(fitted(read("engines", "normal"), run="unit"))
    lives = read("engines", "test").partition_by("unit")
    firsts = [next((alarm.opened_sequence + 1 for alarm in replay(life)[1]), np.nan) for life in lives]
    return np.array(firsts), np.array(list(map(len, lives)))


def _mean(measure, fits, *arguments, **options):
    return np.mean([measure(seed, *arguments, **options) for seed in range(200, 200 + fits)], axis=0)


def main():
    cases = [(share, blocks) for share in (0.25, 0.5) for blocks in (False, True)]
    figures = (_mean(two_modes, 30, share, in_blocks=blocks) for share, blocks in cases)
    print_table(
        "Two modes",
        ("Second mode", "Order", "False alarms over alpha", "Caught"),
        (
            (percent(share, 0), "In two blocks" if blocks else "Mixed", f"{false:.2f}", percent(caught))
            for (share, blocks), (false, caught) in zip(cases, figures, strict=True)
        ),
    )
    loads = {"In `conditions`": {"conditions": "load"}, "Monitored": {}, "Not sent": {"ignore": "load"}}
    print_table(
        "Curved functions of a load",
        ("The load", "False alarms", "Caught"),
        ((name, *(percent(share, 2) for share in _mean(curved_load, 10, **given))) for name, given in loads.items()),
    )
    print_table(
        "Alarms on steady normal rows",
        ("Phase-I rows", "Correlation", "Chance alarms in 10,000 rows", "1 sd shifts within 40 rows"),
        (
            (
                f"{rows:,}",
                correlation,
                f"{_mean(chance_alarms, 25, rows, correlation=correlation):.2f}",
                percent(_mean(small_shifts, 25, rows, correlation), 0),
            )
            for rows in (300, 1000)
            for correlation in (0, 0.5)
        ),
    )
    print_table(
        "False alarms over alpha",
        ("Process", "Phase-I rows", "Mean"),
        [
            *(("Lognormal, alpha 0.01", n, f"{_mean(lognormal, 100, n):.2f}") for n in (60, 80, 99, 100, 150)),
            *(("AR(1), 0.2, `chart=mewma`", n, f"{_mean(mild_autocorrelation, 50, n):.2f}") for n in (300, 1000)),
        ],
    )
    firsts, lives = engines()
    print_table(
        "Engines",
        ("Engines", "Alarmed before failing", "Median cycles ahead", "Alarmed in their first 50 cycles"),
        [(len(lives), (firsts < lives).sum(), f"{np.nanmedian(lives - firsts):.0f}", (firsts <= 50).sum())],
    )
