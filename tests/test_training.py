import polars as pl
import pytest

from checks import FAULTS, NORMAL, TWO_FAULTS, variables_of, warnings_of
from faultlens.errors import BadInputError
from faultlens.model.training.train import keep_diagnoser
from harness import evaluated, fitted, trained, verdicts

NOMINAL = {"take_up_speed": 700, "gear_pump_speed": 15}
NORMAL_SHEET = NORMAL.with_columns(**{name: pl.lit(value) for name, value in NOMINAL.items()})
FAULT_SHEET = TWO_FAULTS.with_columns(
    take_up_speed=pl.when(pl.col("label") == "take_up_speed:low").then(300).otherwise(700),
    gear_pump_speed=pl.when(pl.col("label") == "gear_pump_speed:high").then(20).otherwise(15),
).drop("label")


@pytest.fixture(scope="module")
def two(melt):
    return trained(melt, TWO_FAULTS)


def labels_of(model):
    return {entry.label: entry.rows for entry in model.report.diagnoser.labels}


def refit(earlier, rows, **options):
    return keep_diagnoser(fitted(rows, **options), earlier)


@pytest.mark.parametrize(
    ("normal", "at_fit", "at_train"),
    [
        (NORMAL_SHEET, {"parameters": list(NOMINAL)}, {}),
        (NORMAL_SHEET, {}, {"parameters": list(NOMINAL)}),
        (NORMAL_SHEET, {"ignore": list(NOMINAL)}, {"parameters": list(NOMINAL)}),
        (NORMAL, {}, {"parameters": list(NOMINAL), "nominal": ["take_up_speed:700", "gear_pump_speed:15"]}),
        (NORMAL, {"nominal": ["take_up_speed:700", "gear_pump_speed:15"]}, {}),
        (pl.concat([NORMAL_SHEET, FAULT_SHEET], how="vertical_relaxed"), {"parameters": list(NOMINAL)}, {}),
    ],
)
def test_an_experiment_sheet_gives_the_same_model_as_labels(two, normal, at_fit, at_train):
    model = trained(fitted(normal, **at_fit), FAULT_SHEET, **at_train)
    assert variables_of(model) == NORMAL.columns
    assert verdicts(model, TWO_FAULTS) == verdicts(two, TWO_FAULTS)
    assert evaluated(model, FAULT_SHEET).diagnosis.accuracy == 1


def test_a_setting_without_a_nominal_value_is_refused(melt):
    with pytest.raises(BadInputError, match="nominal=take_up_speed:VALUE"):
        trained(melt, FAULT_SHEET, parameters=["take_up_speed"])


def test_the_spelling_and_order_of_labels_do_not_matter(melt):
    pair = FAULTS.filter(pl.col("label") == "gear_pump_speed:high+take_up_speed:low")
    typed = [" Take up speed : LOW + Gear_Pump_Speed:High", "take_up_speed:low+gear_pump_speed:high"]
    rows = pl.concat(
        [TWO_FAULTS, pair.with_columns(label=pl.Series(typed * 5)), NORMAL.with_columns(label=pl.lit("Normal "))],
        how="vertical_relaxed",
    )
    assert labels_of(trained(melt, rows)) == dict.fromkeys([*TWO_FAULTS["label"], pair["label"][0]], 10)


def test_small_classes_and_good_rows_under_another_name_are_held_back(melt):
    rare = FAULTS.filter(pl.col("label") == "extruder_speed:low")
    rows = pl.concat([TWO_FAULTS, rare.head(2), NORMAL.with_columns(label=pl.lit("OK"))], how="vertical_relaxed")
    model = trained(melt, rows)
    reasons = {entry.label: entry.reason for entry in model.report.diagnoser.held_back}
    assert "too few rows" in reasons["extruder_speed:low"]
    assert "mostly in control" in reasons["OK"]
    assert "'OK'" in warnings_of(model)["labels_held_back"]
    assert model.report.diagnoser.parameters == ("gear_pump_speed", "take_up_speed")
    assert labels_of(trained(model, rare.tail(3)))["extruder_speed:low"] == 5


def test_training_adds_rows_counts_repeats_once_and_can_start_over(two):
    more = FAULTS.filter(pl.col("label") == "die_head_temperature:low")
    grown = trained(two, pl.concat([TWO_FAULTS.reverse(), more]).select(reversed(FAULTS.columns)))
    assert labels_of(grown) == labels_of(two) | {"die_head_temperature:low": 10}
    assert "20" in warnings_of(grown)["repeated_rows"]
    assert labels_of(trained(two, more, replace=True)) == {"die_head_temperature:low": 10}


def test_equal_rows_within_one_upload_all_count(melt):
    assert set(labels_of(trained(melt, pl.concat([TWO_FAULTS] * 2))).values()) == {20}


def test_a_refit_keeps_the_diagnoser_even_on_a_column_that_was_not_monitored():
    earlier = trained(fitted(NORMAL, ignore=["fineness"]), TWO_FAULTS)
    assert evaluated(refit(earlier, NORMAL), TWO_FAULTS).diagnosis.accuracy == 1


def test_a_refit_says_why_it_cannot_keep_the_diagnoser_and_loses_no_rows(two):
    wider = refit(two, NORMAL.with_columns(gloss=pl.col("fineness").shuffle(0) / 7))
    assert wider.partitions[0].diagnoser is None
    assert "'gloss'" in warnings_of(wider)["diagnoser_lost"]
    assert labels_of(refit(wider, NORMAL)) == labels_of(two)


def test_a_refit_at_a_new_level_carries_the_faults_along(two):
    def raised(rows):
        return rows.with_columns(pl.col("fineness") + 60)

    model = refit(two, raised(NORMAL))
    assert "'fineness'" in warnings_of(model)["faults_shifted"]
    assert evaluated(model, raised(TWO_FAULTS)).diagnosis.accuracy == 1


def test_a_refit_in_other_units_does_not_reuse_the_faults(two):
    model = refit(two, NORMAL.with_columns(pl.col("fineness") / 9))
    assert "other units" in warnings_of(model)["diagnoser_lost"]


def test_evaluation_counts(two):
    rows = pl.concat(
        [
            NORMAL.head(5).with_columns(label=pl.lit("normal")),
            NORMAL.head(2).with_columns(label=pl.lit("take_up_speed:low")),
            TWO_FAULTS.head(1).with_columns(label=pl.lit("normal")),
            TWO_FAULTS.head(3).with_columns(label=pl.lit("a+b")),
            TWO_FAULTS.tail(4).with_columns(pl.col("label").str.replace(":.*", "")),
            NORMAL.clear(1).with_columns(label=pl.lit("normal")),
        ],
        how="vertical_relaxed",
    )
    figures = evaluated(two, rows)
    detection, diagnosis = figures.detection, figures.diagnosis
    assert (detection.true_negatives, detection.false_negatives, detection.false_positives) == (5, 2, 1)
    assert (detection.true_positives, detection.not_scored) == (7, 1)
    assert (detection.accuracy, detection.detection_rate, detection.false_alarm_rate) == (12 / 15, 7 / 9, 1 / 6)
    assert diagnosis.accuracy == 4 / 7
    assert {size: entry.accuracy for size, entry in diagnosis.by_fault_count.items()} == {"1": 1, "2": 0}
    assert sum(cell.rows for cell in diagnosis.confusion) == 7


def test_a_setting_that_is_read_back_may_wander():
    rows = NORMAL.with_columns(speed=699 + pl.int_range(pl.len()) % 3)
    assert fitted(rows, parameters=["speed"]).report.rows == 27
