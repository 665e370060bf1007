"""False alarms against alpha, and diagnosis on random plants."""

import numpy as np
import polars as pl

from harness import evaluated, fitted, scored, signal_rate, trained
from plants import Plant
from processes import LEVEL_SHARES, autoregressive, correlated, frame, mixed
from real_data import IS_PAIR
from report import percent, print_table

FITS = 100


def with_gaps(random, rows):
    return frame(np.where(random.random((rows, 5)) < 0.1, np.nan, correlated(random, rows, 5)))


PROCESSES = {
    **{
        name: lambda random, rows, shape=shape: frame(correlated(random, rows, 5, 0.5, shape))
        for name, shape in (("Normal", "normal"), ("Student-t(5)", "t5"), ("Lognormal", "lognormal"))
    },
    "Normal, 10% of cells missing": with_gaps,
    **{
        f"Mixed, {count} attributes with shares {shares}": lambda random, rows, shares=shares, count=count: mixed(
            random, rows, shares, count
        )
        for shares, count in zip(LEVEL_SHARES.values(), (2, 3, 5), strict=True)
    },
    **{
        f"AR(1), {value}": lambda random, rows, value=value: frame(autoregressive(random, rows, 5, value))
        for value in (0.5, 0.9)
    },
}


def false_alarms():
    for name, process in PROCESSES.items():
        cells = []
        for rows, alpha in ((1000, 0.01), (1000, 0.0027), (300, 0.01)):
            random = np.random.default_rng(100)
            rates = [
                signal_rate(fitted(process(random, rows), alpha=alpha), process(random, 5000)) / alpha
                for _ in range(FITS)
            ]
            cells.append(f"{np.mean(rates):.2f} ± {np.std(rates):.2f}")
        yield name, *cells


def recovery():
    random = np.random.default_rng(101)
    for coefficient in (0.5, 0.9):
        waits = []
        for _ in range(FITS):
            values = autoregressive(random, 400, 5, coefficient)
            values[100:200, 0] += 5
            model = fitted(frame(autoregressive(random, 1000, 5, coefficient)), alpha=0.01)
            waits.append(scored(model, frame(values)).signals[200:].argmin())
        yield f"AR(1), {coefficient}", f"{np.median(waits):.0f}"


def plant_figures(plant):
    normal, faults, test = (
        fitted(plant.normal(max(27, 6 * len(plant.names)))),
        plant.faults(5),
        plant.faults(60, seed=2),
    )
    whole, cascade = (
        evaluated(trained(normal, faults, method=method), test).diagnosis for method in ("auto", "cascade")
    )
    pairs = evaluated(trained(normal, faults.filter(~IS_PAIR)), test.filter(IS_PAIR)).diagnosis
    left_out = pl.col("label").str.contains("p1")
    unknown = evaluated(
        trained(normal, faults.filter(~left_out)), test.filter(left_out & ~IS_PAIR)
    ).diagnosis.unknown_rate
    best = (plant.best_possible(test) == test["label"].to_numpy()).mean()
    return whole.accuracy, whole.mean_probability, best, cascade.accuracy, pairs.accuracy, unknown


def plants():
    for name, design in (
        ("4 variables, faults apart", {"apart": 3.5, "size": 8}),
        ("4 variables, faults overlapping", {"apart": 0, "size": 6}),
        ("12 variables, 8 parameters", {"variables": 12, "parameters": 8, "size": 8}),
    ):
        yield (
            name,
            *map(percent, np.mean([plant_figures(Plant.random(seed, **design)) for seed in range(100, 105)], axis=0)),
        )


def main():
    print_table(
        "False alarms over alpha",
        ("Process", "1,000 rows, 0.01", "1,000 rows, 0.0027", "300 rows, 0.01"),
        false_alarms(),
    )
    print_table("Rows until the status returns after a 5 sd step", ("Process", "Median"), recovery())
    header = (
        "Plant",
        "Right",
        "Stated probability",
        "Best possible",
        "`cascade`",
        "Pairs from singles",
        "Left out is unknown",
    )
    print_table("Random plants", header, plants())
