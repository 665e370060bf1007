import json

import numpy as np
import polars as pl
import pytest
from scipy import stats

from checks import assert_same, flagged, variables_of, warnings_of
from faultlens.charts.generalized_variance import exact_ratio
from faultlens.errors import BadInputError
from harness import evaluated, fitted, scored, signal_rate, trained, verdicts
from processes import correlated, frame, stretched


def values_of(model, rows, chart):
    return scored(model, rows).charts[chart].values


@pytest.mark.parametrize("name", ["carbon", "ryan"])
def test_subgroup_t2_matches_qcc(shared, name):
    reference = json.loads((shared / f"reference/t2_{name}.json").read_text())
    data, qcc = reference["data"], reference["qcc"]
    for limits in qcc["limits"]:
        model = fitted(shared / data["phase1"], subgroup="subgroup", alpha=limits["alpha"], chart=["t2"])
        assert variables_of(model) == reference["columns"]
        assert model.report.charts["t2"].limit == pytest.approx(limits["ucl_phase2"], rel=1e-9)
        assert model.report.phase1.limit == pytest.approx(limits["ucl_phase1"], rel=1e-9)
    for phase in ("phase1", "phase2"):
        if data[phase]:
            assert values_of(model, shared / data[phase], "t2") == pytest.approx(qcc[f"t2_{phase}"], rel=1e-9)


@pytest.mark.parametrize("name", ["carbon", "ryan"])
def test_generalized_variance_matches_msqc(shared, name):
    reference = json.loads((shared / f"reference/genvar_{name}.json").read_text())
    rows = shared / reference["data"]["phase1"]
    model = fitted(rows, subgroup="subgroup", chart=["generalized_variance"], limit_method="three_sigma")
    assert model.report.charts["generalized_variance"].limit == pytest.approx(reference["ucl"], rel=1e-9)
    assert values_of(model, rows, "generalized_variance") == pytest.approx(reference["det_S"], rel=1e-9)


def test_the_exact_limit_of_s_has_its_closed_forms():
    assert exact_ratio(5, 1, 80, 0.0027) == pytest.approx(stats.f.isf(0.0027, 4, 80), rel=1e-6)
    # With two variables, √|S| is a scaled χ² too.
    root = stats.f.isf(0.01, 2 * 6 - 2, 2 * 120 - 2) * (6 - 1) / (120 - 1) * 120 / 6
    assert exact_ratio(7, 2, 120, 0.01) == pytest.approx(root**2, rel=1e-6)


def test_mewma_matches_spc_and_msqc(shared):
    rows = frame(correlated(np.random.default_rng(0), 200, 60))
    for case in json.loads((shared / "reference/mewma_critical_values.json").read_text())["values"]:
        model = fitted(rows[:, : case["p"]], chart=["mewma"], smoothing=case["lambda"], run_length=case["arl0"])
        assert model.report.charts["mewma"].limit == pytest.approx(case["h"], rel=1e-6)
    reference = json.loads((shared / "reference/mewma_mcusum_dowel.json").read_text())
    phase1, phase2 = (shared / reference["data"][phase] for phase in ("phase1", "phase2"))
    for case in reference["numpy"]["mewma"]:
        for kind, options in (("exact_covariance", {}), ("asymptotic_covariance", {"run_length": 200})):
            model = fitted(phase1, chart=["mewma"], smoothing=case["lambda"], **options)
            assert values_of(model, phase2, "mewma") == pytest.approx(case[kind], rel=1e-9)


@pytest.mark.simulation
@pytest.mark.parametrize(
    ("options", "subgroups", "shape"),
    [
        ({"chart": ["generalized_variance"], "subgroup_size": 12}, 500, "normal"),
        ({"subgroup_size": 12}, 200, "normal"),
        ({"subgroup_size": 3}, 200, "normal"),
        ({"subgroup_size": 12}, 500, "t5"),
        ({"chart": ["spread"]}, 1000, "normal"),
        ({"chart": ["mewma"]}, 200, "normal"),
    ],
    ids=str,
)
def test_false_alarms_match_alpha(options, subgroups, shape):
    random, size = np.random.default_rng(1), options.get("subgroup_size", 1)

    def rows(count):
        return stretched(random, count, 0, 1, shape, size)

    rates = [signal_rate(fitted(rows(subgroups), alpha=0.01, **options), rows(2000)) for _ in range(20)]
    assert 0.007 < np.mean(rates) < (0.014 if shape == "normal" else 0.015)


def test_the_default_finds_a_wider_spread_quickly_and_names_the_variable():
    random, delays, named = np.random.default_rng(2), [], []
    model = fitted(stretched(random, 500, 0, 1), subgroup_size=12)
    for _ in range(60):
        found = verdicts(model, stretched(random, 150, 30, 1.2), top=1)[30:]
        delay, verdict = next((late, v) for late, v in enumerate(found, 1) if v["status"] == "out_of_control")
        delays.append(delay)
        named.append(verdict["summary"] == "x1 varies more than usual." and flagged(verdict) == {"x1"})
    assert np.mean(delays) <= 20
    assert np.mean(named) >= 0.9


@pytest.mark.parametrize(
    ("chart", "change", "summary"),
    [("mewma", (1, 0.8), "x2 is high."), ("spread", (1.8, 0), "x2 varies more than usual.")],
)
def test_small_lasting_changes_in_single_rows(chart, change, summary):
    random = np.random.default_rng(3)
    normal, values = frame(correlated(random, 1000, 4)), correlated(random, 400, 4)
    values[:, 1] = values[:, 1] * change[0] + change[1]
    found = [verdict["summary"] for verdict in verdicts(fitted(normal, chart=[chart]), frame(values))]
    assert found.count(summary) / 400 > 3 * signal_rate(fitted(normal), frame(values))


def grouped(random, sizes, **options):
    return frame(correlated(random, sum(sizes), 3) + options.get("shift", 0)).with_columns(
        lot=np.repeat(np.arange(len(sizes)), sizes)
    )


def test_unequal_sizes_get_their_own_limits():
    random, rates = np.random.default_rng(4), []
    for _ in range(30):
        model = fitted(grouped(random, random.integers(2, 9, 40)), subgroup="lot", chart=["t2"], alpha=0.05)
        rates.append([signal_rate(model, grouped(random, [size] * 300)) for size in (2, 30)])
    assert np.mean(rates, axis=0) == pytest.approx([0.05, 0.05], rel=0.25)


def test_a_file_sorted_another_way_gives_the_same_subgroups():
    rows = grouped(np.random.default_rng(5), [4] * 30)
    scattered = rows.sort(pl.int_range(pl.len()).over("lot"), "lot")
    model = fitted(rows, subgroup="lot")
    assert_same(
        [v["charts"] for v in verdicts(fitted(scattered, subgroup="lot"), scattered)],
        [v["charts"] for v in verdicts(model, rows)],
    )


def test_incomplete_and_stuck_subgroups_are_reported():
    random = np.random.default_rng(6)
    model = fitted(frame(correlated(random, 5 * 40 + 2, 3)), subgroup_size=5, chart=["t2", "generalized_variance"])
    assert "Incomplete subgroups left out: 1" in warnings_of(model)["incomplete_subgroups"]
    values = correlated(random, 13, 3) / 2
    values[5:10, 1] = 0.1
    good, stuck, short = verdicts(model, frame(values))
    assert (good["status"], good["size"], stuck["row"]) == ("in_control", 5, 5)
    assert (stuck["status"], stuck["summary"]) == ("out_of_control", "x2 is stuck at one value.")
    assert (short["status"], short["summary"]) == (
        "not_scored",
        "Not scored: the subgroup is incomplete, with 3 of 5 rows.",
    )


def test_a_coarse_gauge_is_not_called_stuck():
    random = np.random.default_rng(7)
    model = fitted(frame(correlated(random, 600, 2).round()), subgroup_size=3)
    assert not scored(model, frame(correlated(random, 3000, 2).round())).charts["stuck"].signals().any()


def test_variation_between_subgroups_does_not_flood_the_default():
    random = np.random.default_rng(8)

    def rows(count):
        return frame(correlated(random, 5 * count, 3) + np.repeat(correlated(random, count, 3), 5, axis=0))

    assert np.mean([signal_rate(fitted(rows(300), subgroup_size=5, alpha=0.01), rows(1000)) for _ in range(10)]) < 0.02


def test_exclude_takes_a_whole_subgroup_by_its_first_row():
    rows = grouped(np.random.default_rng(9), [4] * 30).with_columns(pl.col("x1") + 6 * (pl.col("lot") == 7))
    (outlier,) = fitted(rows, subgroup="lot").report.phase1.outliers
    report = fitted(rows, subgroup="lot", exclude=[str(outlier.row)]).report
    assert (outlier.row, report.subgroups, report.rows, report.phase1.outliers) == (28, 29, 116, ())


def test_subgroups_are_diagnosed():
    random = np.random.default_rng(10)

    def faults(count):
        shifts = {"a": [2.5, 0, 0], "b": [0, -2.5, 0]}
        return pl.concat(
            grouped(random, [5] * count, shift=np.array(shift)).with_columns(
                pl.format("{}{}", pl.lit(label), "lot").alias("lot"), label=pl.lit(label)
            )
            for label, shift in shifts.items()
        )

    figures = evaluated(trained(fitted(grouped(random, [5] * 50), subgroup="lot"), faults(6)), faults(50))
    assert figures.detection.true_positives > 95
    assert figures.diagnosis.accuracy > 0.95


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chart": ["generalized_variance"], "subgroup_size": 3}, "n = 3 and p = 3. Use chart=spread"),
        ({"chart": ["generalized_variance"]}, "subgroup_size=N"),
        ({"chart": ["pca_mix"], "subgroup_size": 4}, "not for subgroups"),
        ({"subgroup_size": 500}, "Too few subgroups"),
        ({"run_length": 200}, "chart=mewma"),
        ({"limit_method": "three_sigma"}, "chart=generalized_variance"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, message):
    with pytest.raises(BadInputError, match=message):
        fitted(frame(correlated(np.random.default_rng(11), 120, 3)), **options)


# Sixty subgroups are too few to hold alpha on lognormal rows; the fit warns of that.
@pytest.mark.simulation
@pytest.mark.parametrize(("shape", "most"), [("t5", 0.02), ("coarse", 0.02), ("lognormal", 0.05)])
def test_sixty_subgroups_of_non_normal_rows_do_not_flood(shape, most):
    random = np.random.default_rng(12)

    def rows(count):
        values = correlated(random, 5 * count, 3, 0, "normal" if shape == "coarse" else shape)
        return frame(values).with_columns(x1=(0.3 * pl.col("x1")).round() if shape == "coarse" else "x1")

    assert np.mean([signal_rate(fitted(rows(60), subgroup_size=5, alpha=0.01), rows(1000)) for _ in range(30)]) < most


def test_one_wild_value_does_not_blind_a_subgroup_model():
    random = np.random.default_rng(13)
    values = correlated(random, 300, 3)
    values[50, 0] = 9999
    model = fitted(frame(values), subgroup_size=5)
    assert 50 in [outlier.row for outlier in model.report.phase1.outliers]
    assert signal_rate(model, frame(correlated(random, 100, 3) + np.array([4, 0, 0]))) == 1
    assert "masked_outliers" in warnings_of(fitted(frame(values), subgroup_size=5, chart=["t2"]))


def test_a_column_that_changes_only_between_subgroups_is_listed():
    rows = grouped(np.random.default_rng(14), [4] * 30).with_columns(moisture=pl.col("lot").sin())
    ignored = fitted(rows, subgroup="lot").report.ignored
    assert (ignored[-1].name, ignored[-1].reason) == ("moisture", "never varies within a subgroup")


def test_an_empty_row_does_not_shift_the_later_subgroups():
    random = np.random.default_rng(15)
    values = correlated(random, 200, 3) + 10 * np.repeat(correlated(random, 40, 3), 5, axis=0)
    values[7] = np.nan
    report = fitted(frame(values), subgroup_size=5, robust=False).report
    assert (report.subgroups, report.rows) == (40, 199)
    assert max(variable.sd for variable in report.variables) < 1.3
