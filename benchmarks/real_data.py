"""Figures on the outside data sets. Tests call these too."""

import numpy as np
import polars as pl

from harness import SHARED, evaluated, fitted, scored, trained

DATA = SHARED / "data"
TEXTBOOK = {"chart": ["t2"], "limit_method": "f"}
IS_PAIR = pl.col("label").str.contains("+", literal=True)
TE_FIT = {"run": "run", "ignore": ["sample", "fault"], "alpha": 0.01}
TE_LABELS = {"label": "fault", "normal": "0"}
HARD_FAULTS = ("3", "9", "15")


def read(name, part):
    (file,) = (DATA / name).glob(f"{part}.csv*")
    return pl.read_csv(file, infer_schema_length=None)


def detection(name, **options):
    """The share of faulty test rows flagged, and of normal ones."""
    figures = evaluated(fitted(read(name, "normal"), **options), read(name, "test")).detection
    return figures.detection_rate, figures.false_alarm_rate


def diagnosis(name, method="auto", faults=None, **options):
    model = trained(
        fitted(read(name, "normal"), **options), read(name, "faults") if faults is None else faults, method=method
    )
    return model, evaluated(model, read(name, "test"))


def te_rates(signals, test):
    """False alarms, and the mean share flagged over the 21 faults and over all but the three hard ones."""
    rates = dict(test.with_columns(signal=signals).group_by(pl.col("fault").cast(str)).agg(pl.mean("signal")).rows())
    false_alarms = rates.pop("0")
    return (
        false_alarms,
        np.mean([*rates.values()]),
        np.mean([rate for fault, rate in rates.items() if fault not in HARD_FAULTS]),
    )


def in_table_order(columns):
    signals = columns.signals.copy()
    if columns.bound.first_rows is not None:
        signals[columns.bound.first_rows] = columns.signals
    return signals


def te_detection(normal=None, test=None, **options):
    test = read("tennessee-eastman", "test") if test is None else test
    model = fitted(read("tennessee-eastman", "normal") if normal is None else normal, **TE_FIT | options)
    return te_rates(in_table_order(scored(model, test)), test)


def te_trained(method="auto", without=None):
    faults = read("tennessee-eastman", "faults").filter(pl.col("fault") != (without or 0))
    return trained(fitted(read("tennessee-eastman", "normal"), **TE_FIT), faults, method=method, **TE_LABELS)


def skab_runs():
    return [pl.read_csv(file, separator=";") for file in sorted(DATA.glob("skab/*/*.csv"))]


def f1_and_false_alarms(signals, runs):
    signals, faulty = np.concatenate(signals), np.concatenate([run["anomaly"][400:].to_numpy() > 0 for run in runs])
    return 2 * (signals & faulty).sum() / (signals.sum() + faulty.sum()), signals[~faulty].mean()


def skab(runs=None, **options):
    runs = runs or skab_runs()
    models = (fitted(run[:400], ignore=["anomaly", "changepoint"], **options) for run in runs)
    return f1_and_false_alarms(
        [in_table_order(scored(model, run[400:])) for model, run in zip(models, runs, strict=True)], runs
    )
