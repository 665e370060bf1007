from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
import ruptures

from checks import assert_problem, post
from faultlens import Model
from faultlens.model.onset import phase_one_rows
from faultlens.onset.network import binomial_start
from harness import dated, fitted, trained
from processes import autoregressive, correlated, frame, stretched


@pytest.fixture(scope="module")
def study():
    return fitted(stretched(np.random.default_rng(0), 500, 0, 1), subgroup_size=12)


@pytest.mark.simulation
@pytest.mark.parametrize(
    ("shape", "theta", "error"), [("normal", 1.2, 5), ("normal", 1.4, 2), ("t5", 1.4, 2), ("skewed", 1.4, 2)]
)
def test_a_wider_spread_is_dated_and_named(shape, theta, error):
    random = np.random.default_rng(1)
    model = fitted(stretched(random, 500, 0, 1, shape), subgroup_size=12)
    onsets = [dated(model, stretched(random, 300, 200, theta, shape)) for _ in range(60)]
    assert np.mean([abs(onset.index - 200) for onset in onsets]) <= error
    assert np.mean([onset.interval[0] <= 200 <= onset.interval[1] for onset in onsets]) >= 0.85
    assert np.mean([(onset.kind, onset.variables) == ("variance", ["x1"]) for onset in onsets]) >= 0.9


@pytest.mark.simulation
@pytest.mark.parametrize(("shape", "size"), [("normal", 12), ("t5", 12), ("normal", None), ("skewed", None)])
def test_unchanged_series_seldom_get_an_onset(shape, size):
    random, found = np.random.default_rng(2), []
    for _ in range(8):
        model = fitted(stretched(random, 500, 0, 1, shape, size or 1), subgroup_size=size)
        found += [dated(model, stretched(random, 250, 0, 1, shape, size or 1)) is not None for _ in range(20)]
    assert np.mean(found) <= 0.05


def test_a_shift_in_single_rows_is_dated_as_well_as_by_ruptures():
    random, ours, theirs = np.random.default_rng(3), [], []
    model = fitted(frame(correlated(random, 500, 5)))
    for start in random.integers(40, 110, 60):
        values = correlated(random, 150, 5)
        values[start:, 2] += 1
        onset = dated(model, frame(values))
        assert (onset.kind, onset.variables[0]) == ("mean", "x3")
        ours.append(abs(onset.index - start))
        theirs.append(abs(ruptures.Binseg("l2", jump=1).fit(values).predict(1)[0] - start))
    assert np.mean(ours) <= np.mean(theirs)


@pytest.mark.parametrize(("change", "kind"), [(lambda x: x + 30, "mean"), (lambda x: x * 8, "variance")])
def test_a_large_change_is_dated_in_a_table_that_runs_backwards(change, kind):
    random = np.random.default_rng(4)
    values = correlated(random, 80, 3)
    values[50:, 0] = change(values[50:, 0])
    times = [datetime(2026, 1, 1) + timedelta(minutes=row) for row in range(80)]
    onset = dated(
        fitted(frame(correlated(random, 300, 3))), frame(values).with_columns(at=pl.Series(times)).reverse(), time="at"
    )
    assert (onset.kind, onset.variables) == (kind, ["x1"])
    assert abs(onset.index - 29) <= (kind == "variance")
    assert onset.time.replace(tzinfo=None) == times[79 - onset.index]


def test_the_binomial_rule_on_worked_calls():
    calls = np.array([-1, 1, -1, -1, -1, 1, 1, -1, 1, 1.0])
    assert binomial_start(calls, 0.8) == 5  # 4 of the last 5
    assert binomial_start(calls, 0.55) == 1  # 5 of the last 9
    assert binomial_start(-np.ones(4), 0.8) == 3


def test_the_network_trains_on_posted_or_simulated_shifts_and_is_stored(study):
    random = np.random.default_rng(5)
    for shifted in (stretched(random, 500, 0, 1.4), None):
        model = Model.from_bytes(trained(study, shifted, method="anova_nn").to_bytes())
        report = model.report.network
        assert "var(x1)" in report.features
        assert len(report.features) < 20 < report.candidate_features == 56
        assert report.test_accuracy > 0.62
        series = [stretched(random, 260, 200, 1.4) for _ in range(15)]
        assert np.median([abs(dated(model, rows, method="anova_nn").index - 200) for rows in series]) <= 3


def test_onset_over_http(client, model):
    random = np.random.default_rng(6)
    post(client, f"{model}/fit", stretched(random, 200, 0, 1, variables=4), subgroup_size=12)
    assert post(client, f"{model}/onset", stretched(random, 60, 0, 1, variables=4))["onset"] is None
    series = stretched(random, 100, 60, 2, variables=4)
    assert post(client, f"{model}/train", b"", 201, method="anova_nn")["network"]["trained_on"] == "simulated shifts"
    for options in ({}, {"method": "anova_nn"}, {"method": "anova_nn", "rule": "binomial"}):
        onset = post(client, f"{model}/onset", series, **options)["onset"]
        assert onset["interval"][0] <= onset["index"] <= onset["interval"][1]
        assert abs(onset["index"] - 60) <= (40 if "rule" in options else 2)
    single = "/v1/models/melt-spinning/onset?method=anova_nn"
    assert_problem(client.post(single, content=series.write_csv()), 422, "subgroups")


@pytest.mark.parametrize("column", ["valve", "total", "tool"])
def test_a_moved_constant_a_broken_relation_and_a_new_level_are_dated(column):
    random = np.random.default_rng(7)

    def rows(changed):
        late = pl.int_range(pl.len()) >= 120
        return frame(correlated(random, 200, 3)).with_columns(
            valve=5 + (late & (changed == "valve")),
            total=pl.col("x1") + pl.col("x2") + (late & (changed == "total")),
            tool=pl.when(late & (changed == "tool")).then(pl.lit("new")).otherwise(pl.lit("old")),
        )

    onset = dated(fitted(rows(None)), rows(column))
    assert onset.index == 120
    assert onset.variables[0] in ({"total", "x1", "x2"} if column == "total" else {column})


def test_a_column_of_times_orders_the_rows_without_being_named():
    random = np.random.default_rng(8)
    values = correlated(random, 200, 3)
    values[150:, 0] += 6
    rows = frame(values).with_columns(
        ts=pl.Series([str(datetime(2026, 1, 1) + timedelta(minutes=row)) for row in range(200)])
    )
    onset = dated(fitted(frame(correlated(random, 200, 3))), rows.reverse())
    assert (onset.index, onset.kind) == (49, "mean")


@pytest.mark.simulation
@pytest.mark.parametrize("process", ["serial", "lognormal", "dropout"])
def test_awkward_but_unchanged_subgroups_seldom_get_an_onset(process):
    random, found = np.random.default_rng(9), []

    def rows(count):
        shape = "lognormal" if process == "lognormal" else "normal"
        return frame(
            autoregressive(random, count, 3, 0.9) if process == "serial" else correlated(random, count, 3, 0, shape)
        )

    for _ in range(20):
        model = fitted(rows(600 if process == "serial" else 300), subgroup_size=5)
        present = (pl.int_range(pl.len()) < 250) | (process != "dropout")
        found += [dated(model, rows(500).with_columns(x1=pl.when(present).then("x1"))) is not None for _ in range(4)]
    assert np.mean(found) <= 0.08


def test_an_excluded_subgroup_does_not_shift_the_reference_subgroups():
    model = fitted(frame(correlated(np.random.default_rng(10), 200, 3)), subgroup_size=5, exclude=["10"])
    assert phase_one_rows(model.partitions[0], model.rows.phase1[0]).subgroups.sizes.tolist() == [5] * 39
