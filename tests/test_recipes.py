import io

import numpy as np
import polars as pl
import pytest

from checks import assert_problem, assert_same, post, warnings_of
from faultlens.model.activation import reason_to_wait
from harness import dated, evaluated, fitted, trained, verdicts
from lines import Line, as_scored, calm, noise, stamped

LEVELS = {"thin": 0, "thick": 12}


def product(name, rows):
    return rows.with_columns(pl.col("a") + LEVELS.get(name, 0), product=pl.lit(name))


PHASE_ONE = pl.concat([product("thin", noise(200)), product("thick", noise(150, 1)), product("thin", noise(100, 2))])


@pytest.fixture(scope="module")
def recipes():
    return fitted(PHASE_ONE, by="product")


def charts(found):
    return [verdict["charts"] for verdict in found]


def test_each_recipe_is_judged_as_its_own_model_would(recipes):
    new = pl.concat([product(name, noise(20, 5, b=2)) for name in LEVELS]).sample(fraction=1, shuffle=True, seed=0)
    found = verdicts(recipes, new)
    assert [verdict["row"] for verdict in found] == list(range(40))
    for name in LEVELS:
        own = pl.col("product") == name
        alone = verdicts(fitted(PHASE_ONE.filter(own).drop("product")), new.filter(own))
        assert_same(charts(verdict for verdict in found if verdict["recipe"] == name), charts(alone))
    assert {recipe.name: recipe.rows for recipe in recipes.report.recipes} == {"thick": 150, "thin": 300}


def test_pooling_hides_a_fault_that_recipes_show(recipes):
    faulty = product("thin", noise(2000, 3, a=6)).with_columns(label=pl.lit("die"))
    assert evaluated(recipes, faulty).detection.detection_rate > 0.95
    assert (
        evaluated(
            fitted(PHASE_ONE.drop("product").sample(fraction=1, shuffle=True, seed=0), chart=["t2"]), faulty
        ).detection.detection_rate
        < 0.1
    )


def test_an_unseen_or_empty_recipe_is_not_scored_and_spelling_is_forgiven(recipes):
    found = verdicts(recipes, calm(3).with_columns(product=pl.Series(["foil", None, " THIN"])))
    assert [(verdict["status"], verdict["recipe"]) for verdict in found] == [
        ("not_scored", "foil"),
        ("not_scored", None),
        ("in_control", "thin"),
    ]
    assert "'foil', which has no baseline" in found[0]["summary"]
    assert not found[0]["missing"]


def test_a_change_of_recipe_starts_a_new_run_in_a_batch_and_in_a_stream(storage):
    recipes = fitted(stamped(PHASE_ONE), by="product", chart=["mewma"], time="time")
    stretches = [
        product(name, noise(8, seed, b=1)) for seed, name in enumerate(["thin", "thick", "thin", "foil", "thin"])
    ]
    rows = stamped(pl.concat(stretches))
    expected = verdicts(recipes, rows)
    assert_same(charts(expected), charts(verdict for stretch in stretches for verdict in verdicts(recipes, stretch)))
    assert_same(charts(verdicts(recipes, rows.reverse())[::-1]), charts(expected))
    line = Line(storage, recipes)
    line.singly(rows[:20])
    line.write(rows[20:])
    assert_same(as_scored({"verdicts": line.history()}), expected)


def test_a_change_of_recipe_closes_the_open_subgroup(storage):
    recipes = fitted(PHASE_ONE, by="product", subgroup_size=5)
    rows, line = pl.concat([product("thin", noise(7, 4)), product("thick", noise(10, 5, b=4))]), Line(storage, recipes)
    line.singly(rows)
    assert [own["status"] for own in line.history()] == ["in_control", "not_scored", "out_of_control", "out_of_control"]
    assert_same(as_scored({"verdicts": line.history()}), verdicts(recipes, rows))


def test_a_fault_recorded_under_one_recipe_is_named_under_another(recipes):
    faults = [product("thin", noise(20, 6, **{name: 8})).with_columns(label=pl.lit(f"{name}_valve")) for name in "ab"]
    taught = trained(recipes, pl.concat([*faults, product("foil", noise(3)).with_columns(label=pl.lit("a_valve"))]))
    assert "Recipe 'thick'" in warnings_of(taught)["faults_borrowed"]
    assert "'foil'" in warnings_of(taught)["unseen_recipes"]
    new = pl.concat([product(name, calm(5, 7, a=8)) for name in LEVELS]).with_columns(label=pl.lit("a_valve"))
    assert evaluated(taught, new).diagnosis.accuracy == 1


def test_outliers_and_exclusions_count_the_whole_tables_rows():
    spoiled = (
        PHASE_ONE.with_row_index().with_columns(b=pl.when(pl.col("index") == 260).then(9).otherwise("b")).drop("index")
    )
    assert 260 in [outlier.row for outlier in fitted(spoiled, by="product").report.phase1.outliers]
    report = fitted(spoiled, by="product", exclude=["260"]).report
    assert (report.rows, report.phase1.excluded) == (449, (260,))
    assert 260 not in [outlier.row for outlier in report.phase1.outliers]


def test_a_recipe_with_too_few_rows_is_named_and_one_may_have_a_column_of_its_own():
    coated = product("coated", noise(60, 8)).with_columns(coating=pl.Series(np.random.default_rng(0).normal(size=60)))
    recipes = fitted(pl.concat([PHASE_ONE, coated, product("trial", noise(1))], how="diagonal"), by="product")
    assert "'trial'" in warnings_of(recipes)["recipe_left_out"]
    assert verdicts(recipes, coated[0].with_columns(coating=9))[0]["contributions"][0]["variable"] == "coating"
    assert verdicts(recipes, product("thin", calm(1)))[0]["missing"] == []


def test_a_refit_that_loses_a_recipe_or_needs_its_column_waits_to_be_promoted(recipes):
    thin = fitted(product("thin", noise(50)), by="product").report
    assert "'thick'" in reason_to_wait(thin, recipes.report).detail
    assert "'product'" in reason_to_wait(thin, fitted(noise(50)).report).detail
    assert reason_to_wait(recipes.report, thin) is None


def test_onset_searches_the_last_stretch(recipes):
    rows = pl.concat([product("thin", noise(50, 9)), product("thick", pl.concat([noise(40, 10), noise(20, 11, b=4)]))])
    assert dated(recipes, rows).index == 90


def test_recipes_over_http_in_a_long_flat_answer_and_through_an_export(client, model):
    post(client, f"{model}/fit", PHASE_ONE, by="product")
    post(client, f"{model}-copy/import", client.get(f"{model}/export").content)
    rows = pl.concat([product(name, noise(7000, 12)) for name in (*LEVELS, "foil")]).sample(
        fraction=1, shuffle=True, seed=0
    )
    flat = pl.read_csv(
        io.BytesIO(client.post(f"{model}-copy/score", content=rows.write_csv(), headers={"Accept": "text/csv"}).content)
    )
    nested = post(client, f"{model}/score", rows)["verdicts"]
    assert flat["recipe"].to_list() == [verdict["recipe"] for verdict in nested] == rows["product"].to_list()
    assert flat["status"].to_list() == [verdict["status"] for verdict in nested]
    assert_problem(client.post(f"{model}/score", content=noise(1).write_csv()), 422, "'product'")
