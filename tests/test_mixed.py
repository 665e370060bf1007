"""Numbers with categories, non-normal rows, and dirty Phase-I data."""

import json

import numpy as np
import polars as pl
import pytest
from scipy import stats

from checks import flagged, variables_of, warnings_of
from faultlens.errors import BadInputError
from faultlens.phase1.published_limits import bootstrap_limit, kde_limit
from harness import evaluated, fitted, scored, signal_rate, trained, verdicts
from processes import LEVEL_SHARES, correlated, frame, mixed
from real_data import detection


@pytest.mark.parametrize("name", ["housing_split", "wine_all"])
def test_pca_mix_matches_pcamixdata(shared, name):
    reference = json.loads((shared / f"reference/pcamix_{name}.json").read_text())
    rows, kept = pl.read_csv(shared / reference["data"]), len(reference["train_rows"])
    options = {"variables": reference["numeric"], "categorical": reference["categorical"], "limit_method": "kde"}
    model = fitted(rows.head(kept), chart=["pca_mix"], components=len(reference["eigenvalues"]), **options)
    chart = model.partitions[0].charts[0]
    assert chart.eigenvalues == pytest.approx(reference["eigenvalues"], abs=1e-8)
    scores, expected = (
        chart.scores(scored(model, rows).rows),
        np.array(reference["scores"] + (reference["predicted"] or [])),
    )
    np.testing.assert_allclose(scores * np.sign((scores * expected).sum(axis=0)), expected, atol=1e-8)
    two = scored(fitted(rows.head(kept), chart=["pca_mix"], components=2, **options), rows).charts["pca_mix"]
    assert two.values == pytest.approx(reference["numpy"]["t2_first_2_components_all_rows"], abs=1e-8)


def test_the_kde_limit_matches_the_reference_in_any_units(shared):
    values = pl.read_csv(shared / "reference/kde_chi2.csv")["value"].to_numpy()
    for unit in (1, 1e-6, 1e5):
        limit, basis = kde_limit(values * unit, 0.00273)
        assert float(basis.split()[-1]) / unit == pytest.approx(0.609, rel=0.02)
        assert limit / unit == pytest.approx(19.794, rel=1e-3)


def test_the_basis_says_when_isj_could_not_be_used():
    limit, basis = kde_limit(np.repeat([1.0, 2.0, 5.0], 9), 0.01)
    assert "Silverman" in basis
    assert 5 < limit < 9


def test_the_bootstrap_limit_is_the_mean_over_resamples():
    random = np.random.default_rng(0)
    values = random.chisquare(4, 199)
    resampled = np.sort(random.choice(values, (20_000, 199)), axis=1)[:, 189]
    assert bootstrap_limit(values, 0.05) == pytest.approx(resampled.mean(), rel=0.005)


PROCESSES = {
    **{
        shape: lambda random, rows, shape=shape: frame(correlated(random, rows, 5, 0.3, shape))
        for shape in ("normal", "t5", "lognormal")
    },
    **{
        name: lambda random, rows, name=name, count=count: mixed(random, rows, LEVEL_SHARES[name], count)
        for name, count in zip(LEVEL_SHARES, (2, 3, 5), strict=True)
    },
}


def false_alarms(process, **options):
    random = np.random.default_rng(1)
    return np.mean(
        [signal_rate(fitted(process(random, 1000), alpha=0.01, **options), process(random, 4000)) for _ in range(20)]
    )


@pytest.mark.simulation
@pytest.mark.parametrize("name", PROCESSES)
def test_default_false_alarms_match_alpha(name):
    assert 0.005 < false_alarms(PROCESSES[name]) < 0.015


@pytest.mark.simulation
@pytest.mark.parametrize(
    "options",
    [{"components": 3}, *({"chart": ["pca_mix"], "limit_method": method} for method in ("auto", "kde", "bootstrap"))],
    ids=str,
)
def test_pca_mix_false_alarms_match_alpha(options):
    assert 0.005 < false_alarms(PROCESSES["uneven"], **options) < 0.015


def test_auto_says_what_it_chose_and_keeps_exact_t2_for_clean_normal_rows():
    random = np.random.default_rng(2)
    for _ in range(30):
        report = fitted(PROCESSES["normal"](random, 500)).report
        assert list(report.charts) == ["t2", "frozen"]
        assert report.charts["t2"].basis == "F(5, 495), 500 rows, alpha 0.0027"
    report = fitted(PROCESSES["lognormal"](random, 500)).report
    assert list(report.charts) == ["t2", "surprisal", "wander", "frozen"]
    assert "skewed" in report.choices[0]
    assert "non_normal" in warnings_of(fitted(PROCESSES["lognormal"](random, 500), limit_method="f"))


def test_the_default_sees_a_shift_that_dropped_components_hide():
    random = np.random.default_rng(3)
    normal, shifted = (
        mixed(random, 1000, LEVEL_SHARES["rare"], 5),
        mixed(random, 20_000, LEVEL_SHARES["rare"], 5, shift=1),
    )
    published = signal_rate(fitted(normal, chart=["pca_mix"], components=4, limit_method="kde"), shifted)
    assert signal_rate(fitted(normal), shifted) >= 5 * published
    assert list(fitted(normal, components=4).report.charts)[:2] == ["pca_mix", "spe"]


@pytest.mark.parametrize("options", [{}, {"chart": ["pca_mix"]}, {"chart": ["surprisal"]}], ids=str)
def test_an_unseen_level_is_named_and_signals(options):
    random = np.random.default_rng(4)
    model = fitted(mixed(random, 400, LEVEL_SHARES["balanced"], 2), **options)
    rows = frame(np.zeros((3, 5))).with_columns(c1=pl.Series(["Zed", " A", None]), c2=pl.lit("c"))
    new, known, absent = verdicts(model, rows)
    assert (new["status"], flagged(new), new["summary"]) == (
        "out_of_control",
        {"c1"},
        "c1 is 'Zed', which Phase I never had.",
    )
    assert [new["contributions"][0][name] for name in ("variable", "level", "kind", "value")] == [
        "c1",
        "Zed",
        "category",
        None,
    ]
    assert (known["status"], absent["status"], absent["missing"]) == ("in_control", "in_control", ["c1"])


def test_categories_can_be_named_and_are_left_out_where_no_chart_reads_them():
    rows = mixed(np.random.default_rng(5), 200, LEVEL_SHARES["uneven"], 1).with_columns(cavity=(pl.col("x1") > 0) * 1.0)
    kinds = {v.name: v.levels for v in fitted(rows, categorical=["cavity"]).report.variables if v.levels}
    assert kinds == {"c1": ("a", "b", "c"), "cavity": ("0", "1")}
    assert "c1" not in variables_of(fitted(rows, chart=["t2"]))
    with pytest.raises(BadInputError, match="limit of 1,000 levels"):
        fitted(frame(np.random.default_rng(5).normal(size=(1200, 2))), categorical=["x1"])


def test_cart_tells_faults_apart_by_a_category():
    random = np.random.default_rng(6)

    def faults(count):
        def rows(label, level, shift):
            own = mixed(random, count, LEVEL_SHARES["uneven"], 2, shift=np.array([shift, 0, 0, 0, 0]))
            return own.with_columns(c1=pl.lit(level), label=pl.lit(label))

        return pl.concat([rows("worn_tool", "a", 8), rows("wrong_resin", "b", 8), rows("foreign_part", "z", 0)])

    model = trained(fitted(mixed(random, 500, LEVEL_SHARES["uneven"], 2)), faults(10))
    assert evaluated(model, faults(100)).diagnosis.accuracy > 0.97
    assert any(condition.startswith("c1 is") for condition in verdicts(model, faults(1))[0]["diagnosis"]["rule"])


def hit_rate(share, attributes, **options):
    random = np.random.default_rng(7)
    bad = random.permutation(1000) < share * 1000
    model = fitted(mixed(random, 1000, LEVEL_SHARES["uneven"], attributes, shift=3 * bad[:, None]), **options)
    listed = np.isin(np.arange(1000), [outlier.row for outlier in model.report.phase1.outliers])
    return model, (listed == bad).mean()


@pytest.mark.simulation
@pytest.mark.parametrize("attributes", [0, 3])
@pytest.mark.parametrize("share", [0.05, 0.2, 0.4])
def test_a_robust_fit_lists_the_outliers(share, attributes):
    assert hit_rate(share, attributes, robust=True)[1] >= 0.98


def test_the_default_is_not_blinded_and_a_named_chart_says_that_it_is():
    model, hits = hit_rate(0.07, 0)
    assert hits >= 0.98
    assert warnings_of(model).keys() & {"masked_outliers", "outliers_set_aside"}
    assert signal_rate(model, frame(correlated(np.random.default_rng(8), 500, 5, 0) + 3)) > 0.95
    model, hits = hit_rate(0.3, 0, chart=["t2"], limit_method="f")
    assert hits < 0.75
    assert "robust=true" in warnings_of(model)["masked_outliers"]


def test_a_few_glitches_do_not_raise_a_limit_from_held_out_rows():
    random = np.random.default_rng(9)
    values = random.random((2000, 5))
    clean = fitted(frame(values)).report.charts["t2"].limit
    values[::250, 0] = stats.uniform(20, 80).rvs(8, random_state=random)
    assert fitted(frame(values)).report.charts["t2"].limit == pytest.approx(clean, rel=0.15)


def test_network_attacks_and_machine_failures(shared):
    flagged_share, false_share = detection("nsl-kdd", alpha=0.01)
    assert flagged_share >= 0.52
    assert false_share <= 0.02
    flagged_share, false_share = detection("machine-failure", categorical=["Measure2", "Measure3"])
    assert flagged_share >= 0.3
    assert false_share <= 0.0055


@pytest.mark.simulation
@pytest.mark.parametrize("shape", ["coarse", "lognormal"])
def test_a_robust_fit_seldom_mistakes_ticks_or_a_tail_for_outliers(shape):
    random = np.random.default_rng(10)

    def rows(count):
        return frame(
            (0.3 * correlated(random, count, 3, 0)).round()
            if shape == "coarse"
            else correlated(random, count, 3, 0, shape)
        )

    assert np.median([signal_rate(fitted(rows(300), robust=True, alpha=0.01), rows(2000)) for _ in range(20)]) < 0.02


def test_a_typing_error_does_not_blind_a_short_phase_one():
    values = correlated(np.random.default_rng(11), 30, 3)
    values[4, 1] = 9999
    report = fitted(frame(values)).report
    assert 4 in [outlier.row for outlier in report.phase1.outliers]
    assert report.variables[1].sd < 2
