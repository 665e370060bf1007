"""What a default fit predicts of each row: modes, conditions, idle time, runs' levels, and dead sensors."""

import numpy as np
import polars as pl
import pytest

import faultlens
import study_defaults
from checks import post, warnings_of
from faultlens.errors import BadInputError
from harness import SHARED, dated, fitted, scored, signal_rate, trained, verdicts
from lines import Line
from processes import autoregressive, correlated, frame
from real_data import read
from study_defaults import curved


def two_modes(random, rows, share=0.3):
    return frame(correlated(random, rows, 4, 0.3) + 12 * (random.random((rows, 1)) < share) * [1, -1, 0, 0])


def test_modes_are_found_and_reported_and_robust_sets_the_smaller_aside():
    rows = two_modes(np.random.default_rng(0), 600)
    model, second = fitted(rows), int((rows["x1"] > 6).sum())
    assert [(mode.name, mode.rows) for mode in model.report.modes] == [("mode 1", 600 - second), ("mode 2", second)]
    assert model.report.modes[1].means["x1"] == pytest.approx(12, abs=0.3)
    assert model.report.variables[0].mean == pytest.approx(rows["x1"].mean())
    probe = frame(np.array([[0.0, 0, 0, 0], [12, -12, 0, 0], [12, -12, 8, 0]]))
    assert model.score(probe).select("status", "mode").rows() == [
        ("in_control", "mode 1"),
        ("in_control", "mode 2"),
        ("out_of_control", "mode 2"),
    ]
    assert verdicts(model, probe, explain="all")[1]["contributions"][0]["expected"] == pytest.approx(
        verdicts(model, probe, explain="all")[1]["contributions"][0]["value"], abs=0.5
    )
    for options in ({"robust": True}, {"chart": "t2"}):
        assert fitted(rows, **options).report.modes == ()
    assert verdicts(fitted(rows, robust=True), probe)[1]["status"] == "out_of_control"


@pytest.mark.parametrize("shape", ["normal", "t5", "lognormal"])
def test_one_cloud_has_no_modes(shape):
    random = np.random.default_rng(1)
    assert not any(fitted(frame(correlated(random, rows, 4, 0.5, shape))).report.modes for rows in (40, 150, 1500) * 3)


@pytest.mark.parametrize(("share", "in_blocks"), [(0.25, False), (0.5, True)])
def test_a_row_between_two_modes_signals(share, in_blocks):
    false, caught = np.mean([study_defaults.two_modes(seed, share, in_blocks=in_blocks) for seed in range(6)], axis=0)
    assert false <= 3
    assert caught >= 0.85


@pytest.mark.parametrize("options", [{"conditions": "load"}, {}, {"ignore": "load"}])
def test_a_bias_shows_among_curved_functions_of_a_load(options):
    false, caught = study_defaults.curved_load(0, **options)
    assert false <= 0.01
    assert caught >= 0.9


def plant(random, rows):
    idle = random.random(rows) < 0.2
    measured = curved(random, rows).with_columns(speed=pl.Series(np.where(idle, 0, random.normal(700, 5, rows))))
    return measured.with_columns(x1=pl.col("x1") * ~idle, state=pl.Series(np.where(idle, "STOP", "RUN")))


@pytest.mark.parametrize("running", ["speed>100", "state=run"])
def test_every_verdict_that_is_not_scored_says_why(client, model, running):
    rows = plant(np.random.default_rng(2), 600)
    report = post(client, f"{model}/fit", rows, conditions="load", running=running)
    assert report["rows"] == (rows["speed"] > 0).sum()
    assert "load" not in [variable["name"] for variable in report["variables"]]
    good = rows.filter(state="RUN").row(0, named=True)
    changes = [{}, {"speed": 0, "state": "STOP", "x2": None}, {"load": 400}, {"load": None}]
    changes += [{"speed": None, "state": None}, dict.fromkeys(["x1", "x2", "x3", "x4"])]
    probe = pl.DataFrame([good | change for change in changes])
    reasons = [None, "idle", "new_conditions", "missing", "missing", "missing"]
    answer = post(client, f"{model}/score", probe)["verdicts"]
    assert [verdict["reason"] for verdict in answer] == reasons
    assert [verdict["status"] for verdict in answer] == ["in_control"] + ["not_scored"] * 5
    assert answer[3]["missing"] == ["load"]
    loaded = faultlens.Model.from_bytes(client.get(f"{model}/export").content)
    assert loaded.score(probe)["reason"].to_list() == reasons


def test_conditions_reach_streams_training_recipes_and_subgroups(storage):
    random = np.random.default_rng(3)
    options = {"conditions": "load", "running": "state=RUN", "ignore": "speed"}

    def rows(count, **shifts):
        made = plant(random, count).with_columns(product=pl.format("p{}", pl.int_range(count) * 2 // count))
        return made.with_columns(pl.col(name) + by for name, by in shifts.items())

    faults = pl.concat(rows(40, **{name: 12}).with_columns(label=pl.lit(name)) for name in ("x2", "x3"))
    line = Line(storage, trained(fitted(rows(900), by="product", **options), faults))
    later = pl.concat([rows(40), rows(30, x3=12)]).with_columns(product=pl.lit("p0"))
    line.singly(later)
    (alarm,) = line.alarms()
    assert (alarm["diagnosis"]["label"], alarm["signals"]) == ("x3", (later["state"][40:] == "RUN").sum())
    assert 38 <= alarm["onset"]["index"] <= 42
    grouped = fitted(curved(random, 1000), conditions="load", subgroup_size=5)
    assert signal_rate(grouped, curved(random, 2000)) < 0.03
    assert signal_rate(grouped, curved(random, 200).with_columns(pl.col("x1") + 4)) > 0.9
    assert verdicts(grouped, curved(random, 7))[1]["reason"] == "incomplete"


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"running": "speed"}, "not a rule"),
        ({"running": "speed>fast"}, "not a rule"),
        ({"running": "speed>1e6"}, "No row meets"),
        ({"running": "pace>1"}, "pace"),
        ({"conditions": "state"}, "`by`"),
        ({"conditions": "load", "variables": "load"}, "Choose one"),
    ],
)
def test_bad_context_is_named(options, complaint):
    with pytest.raises(BadInputError, match=complaint):
        fitted(plant(np.random.default_rng(4), 100), **options)


@pytest.mark.parametrize("serial", [False, True])
@pytest.mark.parametrize(("code", "count"), [(-200, 9), (-3276.8, 60), (2147483647, 2), (9.9e37, 120)])
def test_a_dead_sensors_code_is_missing_and_hides_nothing(code, count, serial):
    random = np.random.default_rng(5)
    values = autoregressive(random, 300, 4, 0.8 * serial)
    values[100 : 100 + count, 1] = code
    model = fitted(frame(values))
    assert (model.report.variables[1].dead_codes, model.report.modes) == ((code,), ())
    assert "dead_sensor_codes" in warnings_of(model)
    dead, faulty = verdicts(model, frame(np.array([[0, code, 0, 0], [0, 14, 0, 0]])))
    assert (dead["status"], dead["missing"], faulty["status"]) == ("in_control", ["x2"], "out_of_control")


def test_a_display_that_stood_still_gives_a_finite_d():
    model = fitted(frame(correlated(np.random.default_rng(6), 100, 2)).with_columns(display=200))
    near, far = verdicts(model, pl.DataFrame({"x1": [0, 0], "x2": [0, 0], "display": [199, 190]}), explain="all")
    assert max(entry["d"] for entry in near["contributions"]) < 100
    assert (far["status"], far["contributions"][0]["variable"]) == ("out_of_control", "display")


AWKWARD = {
    "short and wide": lambda random: correlated(random, 25, 20),
    "lognormal": lambda random: correlated(random, 200, 4, 0.5, "lognormal"),
    "one wild variable": lambda random: np.column_stack([random.standard_cauchy(400), correlated(random, 400, 3)]),
    "random walks": lambda random: correlated(random, 500, 4).cumsum(axis=0),
    "a trend": lambda random: correlated(random, 500, 3) + np.linspace(0, 30, 500)[:, None],
    "coarse": lambda random: correlated(random, 300, 3).round(),
}


@pytest.mark.parametrize("process", AWKWARD)
def test_a_value_ten_sd_beyond_its_range_is_never_in_control(process):
    values = AWKWARD[process](np.random.default_rng(7))
    model, moves = fitted(frame(values)), 10 * values.std(axis=0, ddof=1)
    for ends in (values.max(axis=0) + moves, values.min(axis=0) - moves):
        probes = np.where(np.eye(len(ends), dtype=bool), ends, np.median(values, axis=0))
        assert scored(model, frame(probes).with_row_index("run"), run="run").signals.all()


def test_the_smallest_shift_is_noticed_and_a_third_of_it_is_not(storage):
    random = np.random.default_rng(8)
    model = fitted(frame(correlated(random, 1000, 3) * [1, 50, 1]))
    shift = model.report.variables[1].smallest_shift

    def noticed(size):
        lines = [Line(storage, model, f"line-{size:.0f}-{number}") for number in range(10)]
        for line in lines:
            line.write(frame(correlated(random, 40, 3) * [1, 50, 1] + [0, size, 0]))
        return sum(bool(line.alarms()) for line in lines)

    assert noticed(shift) >= 8
    assert noticed(shift / 3) <= 2


def test_onset_does_not_use_the_rows_that_were_set_aside():
    random = np.random.default_rng(9)
    values = correlated(random, 600, 3, 0)
    values[::14, 0] += 12
    model = fitted(frame(values))
    onsets = [
        dated(model, frame(correlated(random, 100, 3, 0) + np.outer(np.arange(100) >= 60, [1.5, 0, 0])))
        for _ in range(10)
    ]
    assert sum(onset is not None and abs(onset.index - 60) <= 5 for onset in onsets) >= 9


@pytest.mark.simulation
@pytest.mark.parametrize("rows", [60, 99, 100])
def test_skewed_rows_keep_their_alpha_from_sixty_rows(rows):
    assert np.mean([study_defaults.lognormal(seed, rows) for seed in range(20)]) <= 3


def test_mewma_allows_for_mild_autocorrelation():
    assert np.mean([study_defaults.mild_autocorrelation(seed) for seed in range(10)]) <= 2


def test_one_model_serves_a_fleet_of_engines(shared):
    firsts, lives = study_defaults.engines()
    assert (firsts < lives).all()
    assert np.median(lives - firsts) >= 80
    assert (firsts <= 50).sum() <= 3


def test_a_short_wide_plant_and_a_timer(shared):
    normal, later = read("short", "proc1a-normal"), read("short", "proc1a-later")
    far = (np.abs(later.to_numpy() - normal.mean().to_numpy()) > 9.5 * normal.std().to_numpy()).any(axis=1)
    assert scored(fitted(normal), later).signals[far].tolist() == [True] * 5
    ticks = fitted(SHARED / "data/exports/timer-ticks/as-saved.csv")
    assert not warnings_of(ticks).keys() & {"outliers_set_aside", "masked_outliers"}
    assert signal_rate(ticks, SHARED / "data/exports/timer-ticks/next.csv") < 0.02


@pytest.mark.parametrize("share", [0.5, 0.6, 0.8, 0.97])
def test_a_sensor_that_was_mostly_dead_is_still_watched(share):
    for seed in range(3):
        values = np.random.default_rng(seed).normal(50, 1, (400, 4))
        values[: int(400 * share), 0] = -200
        model = fitted(frame(values))
        assert model.report.variables[0].dead_codes == (-200,)
        assert scored(model, frame(np.array([[50.0, 50, 50, 50], [70, 50, 50, 50]]))).signals.tolist() == [False, True]


@pytest.mark.parametrize(("value", "every"), [(100, 3), (0, 20)])
def test_a_likely_reading_is_no_code(value, every):
    values = np.random.default_rng(10).normal(45, 2, (400, 3))
    values[::every, 0] = value
    assert [variable.dead_codes for variable in fitted(frame(values)).report.variables] == [()] * 3


def test_the_ticks_of_a_coarse_gauge_are_neither_glitches_nor_hide_a_code():
    random = np.random.default_rng(11)
    rates = [
        signal_rate(
            fitted(frame(random.normal(0.5, 0.4, (500, 3)).round())), frame(random.normal(0.5, 0.4, (3000, 3)).round())
        )
        for _ in range(5)
    ]
    assert np.mean(rates) < 0.01
    values = random.normal(50, 0.6, (400, 3)).round()
    values[::7, 0] = -200
    assert fitted(frame(values)).report.variables[0].dead_codes == (-200,)


@pytest.mark.parametrize("coefficient", [0, 0.5])
def test_new_machines_of_a_fleet_are_in_control_and_a_faulty_one_is_not(coefficient):
    random = np.random.default_rng(12)

    def fleet(machines, offset=0):
        made = [autoregressive(random, 100, 4, coefficient) + random.normal(offset, 5, 4) for _ in range(machines)]
        return frame(np.concatenate(made)).with_columns(machine=pl.int_range(100 * machines) // 100)

    model = fitted(fleet(10), run="machine")
    assert model.report.modes == ()
    assert signal_rate(model, fleet(30)) < 0.05
    assert signal_rate(model, fleet(3, 60)) == 1


def test_a_large_group_that_overlaps_the_rest_is_not_thrown_away():
    random = np.random.default_rng(13)

    def rows(count):
        return frame(correlated(random, count, 5, 0) + 2 * (random.random((count, 1)) < 0.25))

    assert signal_rate(fitted(rows(1000)), rows(5000)) < 0.01
