"""One battery for every chart and diagnoser. It reads the registries, so a new one is covered at once."""

from functools import cache
from itertools import pairwise
from typing import ClassVar

import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace

from checks import assert_same
from faultlens.charts.chart import Chart, Reading
from faultlens.charts.registry import CHARTS
from faultlens.diagnosis.registry import DIAGNOSERS
from faultlens.model.bundle import Bundle
from faultlens.model.file import pack, unpack
from faultlens.model.report import ChartLimit
from harness import as_json, fitted, scored, trained, verdicts
from plants import Plant

PLANT = Plant.random(5, variables=4, parameters=3)
every_part = pytest.mark.parametrize("part", [*CHARTS, *DIAGNOSERS])


def data(part):
    """Phase I, labelled faults and new rows, with what the part needs to come into play."""
    new = pl.concat([PLANT.normal(24, 7), PLANT.faults(2, 8).drop("label"), PLANT.normal(12, 9)])
    row = pl.int_range(pl.len())
    new = new.with_columns(run=pl.format("r{}", row // 12 % 2))
    frames = [PLANT.normal(240), PLANT.faults(6), new]
    if part == "relations":
        frames = [rows.with_columns(x5=pl.col("x1") + pl.col("x2"), x6=pl.lit(7.0)) for rows in frames]
        frames[2] = frames[2].with_columns(pl.col("x5") + (row == 3), pl.col("x6") + (row == 4))
    frames[2] = frames[2].with_columns(x3=pl.when(row % 9 != 1).then("x3"))
    return frames


def build(part, change=lambda rows: rows):
    normal, faults, new = map(change, data(part))
    bundle = fitted(normal, alpha=0.01, chart=[part if part in CHARTS and part != "relations" else "auto"])
    if part in DIAGNOSERS:
        bundle = trained(bundle, faults, method=part)
        assert bundle.model.report.diagnoser.method == part
    else:
        assert part in bundle.model.report.charts
    return bundle, new


@cache
def reference(part):
    bundle, new = build(part)
    expected = verdicts(bundle, new, run="run", explain="all")
    assert {verdict["status"] for verdict in expected} == {"in_control", "out_of_control"}
    return bundle, new, expected


def in_pieces(bundle, rows, cuts):
    state, found = {}, []
    for start, end in pairwise([0, *cuts, len(rows)]):
        columns, state = scored(bundle, rows[start:end], state, run="run", explain="all")
        found += [verdict | {"row": verdict["row"] + start} for verdict in as_json(columns)]
    return found


@every_part
def test_any_split_of_the_rows_gives_the_same_verdicts(part):
    bundle, new, expected = reference(part)
    random = np.random.default_rng(0)
    for cuts in (range(1, len(new)), *(np.unique(random.integers(1, len(new), 5)).tolist() for _ in range(5))):
        assert_same(in_pieces(bundle, new, cuts), expected)


@every_part
def test_a_fit_repeats(part):
    assert pack(build(part)[0]) == pack(reference(part)[0])


@every_part
def test_column_order_does_not_matter(part):
    bundle, new = build(part, lambda rows: rows.select(reversed(rows.columns)))
    assert_same(verdicts(bundle, new.select(sorted(new.columns)), run="run", explain="all"), reference(part)[2])


@every_part
def test_units_do_not_matter(part):
    units = {"x1": (1000.0, 0.0), "x2": (1.8, 32.0), "x3": (1e-6, 0.0)}
    bundle, new = build(part, lambda rows: rows.with_columns(pl.col(x) * a + b for x, (a, b) in units.items()))
    found = verdicts(bundle, new, run="run", explain="all")
    for entry in (entry for verdict in found for entry in verdict["contributions"]):
        factor, offset = units.get(entry["variable"], (1, 0))
        entry.update({name: (entry[name] - offset) / factor for name in ("value", "expected")})
    assert_same(found, reference(part)[2])


@every_part
def test_saving_and_loading_changes_no_verdict(part):
    bundle, new, expected = reference(part)
    assert verdicts(unpack(pack(bundle, compress=True), Bundle), new, run="run", explain="all") == expected


@every_part
def test_a_row_without_values_is_never_in_control(part):
    bundle, new, _ = reference(part)
    for verdict in verdicts(bundle, new.head(12).with_columns(pl.selectors.float() * np.nan)):
        assert (verdict["status"], verdict["diagnosis"]) == ("not_scored", None)


class RowCounter(Chart, frozen=True, tag="counter"):
    name: ClassVar[str] = "counter"
    memory_size = 1

    def score(self, rows, memory):
        counts = np.empty(len(rows.runs))
        for row, run in enumerate(rows.runs):
            counts[row] = memory[run, 0] = memory[run, 0] + 1
        return Reading(counts, np.full(len(counts), self.limit))


def test_memory_is_carried_within_each_run_and_never_across():
    bundle, new, _ = reference("t2")
    report = replace(bundle.model.report, charts={"counter": ChartLimit(30.0, "")})
    counting = replace(bundle, model=replace(bundle.model, charts=(RowCounter(30.0, ""),), report=report))
    counts = [verdict["charts"]["counter"]["value"] for verdict in in_pieces(counting, new, [1, 13, 40])]
    assert counts == new.select(pl.int_range(1, pl.len() + 1).over("run")).to_series().to_list()
