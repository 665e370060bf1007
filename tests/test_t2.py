import json

import numpy as np
import polars as pl
import pytest
from scipy import stats

from checks import NORMAL, flagged
from faultlens import demo
from faultlens.errors import BadInputError
from harness import fitted, scored, signal_rate, verdicts
from processes import correlated, frame

ROW = json.dumps(demo.FAULT_ROW)


def t2_of(model, rows):
    return scored(model, rows).charts["t2"].values


def test_the_studys_worked_values():
    model = fitted(NORMAL, alpha=0.05)
    report, (verdict,) = model.report, verdicts(model, ROW)
    assert report.charts["t2"].limit == pytest.approx(13.108871, abs=1e-6)
    assert report.charts["t2"].basis == "F(4, 23), 27 rows, alpha 0.05"
    assert report.phase1.limit == pytest.approx(8.479560, abs=1e-6)
    assert [outlier.row for outlier in report.phase1.outliers] == [5, 19]
    assert verdict["charts"]["t2"]["value"] == pytest.approx(63.609637, abs=1e-6)
    d = {entry["variable"]: entry["d"] for entry in verdict["contributions"]}
    assert [d[name] for name in NORMAL.columns] == pytest.approx([13.088093, 1.221718, 51.470106, 1.069182], abs=1e-6)
    assert list(d.values()) == sorted(d.values(), reverse=True)


@pytest.mark.parametrize("rule", ["stepwise", "chi2"])
def test_both_flag_rules_name_the_studys_two_variables(rule):
    (verdict,) = verdicts(fitted(NORMAL, alpha=0.05, ram=rule), ROW)
    assert flagged(verdict) == {"fineness", "breaking_elongation"}


@pytest.mark.parametrize("name", ["boiler", "dowel"])
def test_values_and_limits_match_qcc(shared, name):
    reference = json.loads((shared / f"reference/t2_{name}.json").read_text())
    data, qcc = reference["data"], reference["qcc"]
    for limits in qcc["limits"]:
        model = fitted(shared / data["phase1"], alpha=limits["alpha"], chart=["t2"], limit_method="f")
        assert model.report.charts["t2"].limit == pytest.approx(limits["ucl_phase2"], rel=1e-9)
        assert model.report.phase1.limit == pytest.approx(limits["ucl_phase1"], rel=1e-9)
    for phase in ("phase1", "phase2"):
        if data[phase]:
            assert t2_of(model, shared / data[phase]) == pytest.approx(qcc[f"t2_{phase}"], rel=1e-9)


def test_ram_matches_the_reference(shared):
    (terms,) = json.loads((shared / "reference/myt_boiler.json").read_text())["numpy"]["terms"]
    rows = shared / "data/textbook/boiler.csv"
    verdict = verdicts(fitted(rows, chart=["t2"], limit_method="f"), rows, explain="all")[terms["row"] - 1]
    d = [entry["d"] for entry in sorted(verdict["contributions"], key=lambda entry: entry["variable"])]
    assert d == pytest.approx(terms["ram_d"], rel=1e-9)


def test_expected_value_and_direction_come_from_regression_on_the_others(melt):
    for entry in verdicts(melt, ROW)[0]["contributions"]:
        others = [name for name in NORMAL.columns if name != entry["variable"]]
        design = np.column_stack([NORMAL.select(others), np.ones(27)])
        weights = np.linalg.lstsq(design, NORMAL[entry["variable"]].to_numpy())[0]
        expected = weights @ [*(demo.FAULT_ROW[name] for name in others), 1]
        assert entry["expected"] == pytest.approx(expected, rel=1e-9)
        assert entry["direction"] == ("high" if entry["value"] > expected else "low")


@pytest.mark.parametrize("rows", [7, 101, 5000])
def test_the_limit_is_exact_at_every_size(rows):
    model = fitted(frame(correlated(np.random.default_rng(1), rows, 5)), chart=["t2"], limit_method="f")
    exact = 5 * (rows + 1) * (rows - 1) / (rows * (rows - 5)) * stats.f.isf(0.0027, 5, rows - 5)
    assert model.report.charts["t2"].limit == pytest.approx(exact, rel=1e-9)


def test_false_alarms_match_alpha_for_new_and_for_fitted_rows():
    random, new, own = np.random.default_rng(2), [], []
    for _ in range(300):
        model = fitted(frame(correlated(random, 27, 4)), alpha=0.05)
        new.append(signal_rate(model, frame(correlated(random, 300, 4))))
        own.append(model.report.phase1.outlier_count / 27)
    assert np.mean(new) == pytest.approx(0.05, rel=0.12)
    assert np.mean(own) == pytest.approx(0.05, rel=0.12)


def test_the_review_and_scoring_give_one_t2():
    model = fitted(NORMAL, alpha=0.05)
    values = t2_of(model, NORMAL)
    assert [outlier.value for outlier in model.report.phase1.outliers] == [values[5], values[19]]


def test_stepwise_flags_spare_innocent_variables_and_name_one_on_every_signal():
    random = np.random.default_rng(3)
    innocent = {"stepwise": [], "chi2": []}
    for _ in range(30):
        normal, rows = frame(correlated(random, 27, 4)), frame(correlated(random, 50, 4) + np.array([8, 0, 0, 0]))
        for rule, found in innocent.items():
            signals = [v for v in verdicts(fitted(normal, ram=rule), rows) if v["status"] == "out_of_control"]
            found += [bool(flagged(verdict) - {"x1"}) for verdict in signals]
            assert rule == "chi2" or all(map(flagged, signals))
    assert np.mean(innocent["stepwise"]) < 0.02 < 0.2 < np.mean(innocent["chi2"])


@pytest.mark.parametrize("glitch", [-9999, 1e15, 3.4e38, 1e99])
def test_a_wild_value_blames_only_its_own_variable(trained_melt, glitch):
    (verdict,) = verdicts(trained_melt, NORMAL.head(1).with_columns(breaking_strength=pl.lit(float(glitch))))
    assert flagged(verdict) == {"breaking_strength"}
    assert verdict["charts"]["t2"]["value"] > 1e6
    assert verdict["diagnosis"]["known"] is False


def test_exclude_refits_without_the_rows_by_number_or_by_id():
    without = fitted(NORMAL.with_row_index().filter(~pl.col("index").is_in([5, 19])).drop("index"), alpha=0.05)
    named = NORMAL.with_columns(lot=pl.format("L{}", pl.int_range(27) + 100))
    assert [o.id for o in fitted(named, id="lot", alpha=0.05).report.phase1.outliers] == ["L105", "L119"]
    for model in (
        fitted(NORMAL, alpha=0.05, exclude=["5", "19"]),
        fitted(named, alpha=0.05, id="lot", exclude=["L105", "L119"]),
    ):
        assert (model.report.rows, model.report.phase1.excluded) == (25, (5, 19))
        assert t2_of(model, ROW) == pytest.approx(t2_of(without, ROW), rel=1e-12)
    with pytest.raises(BadInputError, match="'5', which is no value of 'lot'"):
        fitted(named, id="lot", exclude=["5"])


def test_outliers_keep_their_row_numbers_after_an_exclusion():
    rows = correlated(np.random.default_rng(4), 60, 3)
    rows[40, 0] += 9
    assert fitted(frame(rows), exclude=["2"]).report.phase1.outliers[0].row == 40
