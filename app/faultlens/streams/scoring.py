"""Scoring a stream's new rows, with the memory that its runs have so far."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from operator import attrgetter

import numpy as np
from msgspec.structs import astuple

from faultlens.model.binding import RoleCells, time_order
from faultlens.model.model import Model
from faultlens.model.scoring import RunState, State, bind, score
from faultlens.model.verdicts.columns import Verdicts
from faultlens.model.verdicts.nested import Verdict, to_verdicts
from faultlens.streams.ledger import Ledger, Memory, Run
from faultlens.streams.options import WriteOptions
from faultlens.streams.records import Observation, Row
from faultlens.streams.rows import measurements_in
from faultlens.streams.subgroup_buffer import unfinished_rows
from faultlens.tables.table import ArrayTable, Table

FEWEST_CONTRIBUTIONS = 10  # that are stored, since alarms are built from them
# One row from a wrong clock must not make all that follow it late.
_BELIEVABLE_LEAD = timedelta(minutes=5)


def _lane(run: str | None, late: bool = False) -> str:
    """The run under which a row is scored. Late rows form runs of their own."""
    return ("late" if late else "live") + ("" if run is None else f" {run}")


def _in_order(rows: list[Row]) -> list[Row]:
    times = [row.time for row in rows]
    return [rows[place] for place in time_order(times).tolist()] if len(rows) > 1 and any(times) else rows


def _with_members(part: Verdicts, rows: Sequence[Row], top: int) -> Iterator[tuple[Verdict, list[Row]]]:
    verdicts, bound = to_verdicts(part, top), part.bound
    assert bound is not None
    if bound.members is None or part.sizes is None:
        return ((verdict, [rows[verdict.row]]) for verdict in verdicts)
    subgroups = np.split(bound.members, part.sizes.cumsum()[:-1])
    return zip(verdicts, ([rows[row] for row in members.tolist()] for members in subgroups), strict=True)


def _score(
    model: Model, table: Table, rows: list[Row], runs: dict[str | None, Run], epoch: int, options: WriteOptions
) -> list[tuple[Verdict, list[Row]]]:
    """`table` holds the measurements of the `rows`, in their order. The memory of the `runs` is brought up to date."""
    named = model.report.subgroups and (model.report.roles.subgroup or rows[-1].subgroup)
    cells = RoleCells(
        runs=[_lane(row.run, row.late) for row in rows],
        subgroups=[row.subgroup or "?" for row in rows] if named else None,
        recipes=[row.recipe for row in rows] if model.by else None,
    )
    state: State = {
        _lane(name, late): RunState(np.frombuffer(memory.numbers, "<f8"), memory.recipe)
        for name, run in runs.items()
        for late, memory in ((False, run.live), (True, run.late))
        if memory and memory.epoch == epoch
    }
    parts, after = score(bind(model, table, cells), state, options.explain == "all")
    on_time = {row.run for row in rows if not row.late}
    for name, run in runs.items():
        lanes = after.get(_lane(name)), None if name in on_time else after.get(_lane(name, late=True))
        run.live, run.late = (
            lane and Memory(epoch, lane.recipe, lane.memory.astype("<f8").tobytes()) for lane in lanes
        )
    top = max(options.top, FEWEST_CONTRIBUTIONS)
    return sorted((pair for part in parts for pair in _with_members(part, rows, top)), key=lambda pair: pair[0].row)


def score_rows(
    ledger: Ledger, model: Model, version: int, rows: list[Row], posted: ArrayTable | None, options: WriteOptions
) -> list[tuple[Observation, list[Row]]]:
    """Return the verdicts that these rows complete, each with its rows. They are numbered, but not yet stored.

    `posted` holds the measurements of the request that the rows came in.
    """
    progress, name, rows = ledger.progress, ledger.stream.model, _in_order(rows)
    if not (rows or options.close):
        return []
    waited, everyone = bool(progress.waiting), progress.waiting + rows
    has_memory = any(partition.memory_size for partition in model.partitions)
    runs = ledger.runs(row.run for row in everyone) if has_memory or any(row.time for row in everyone) else {}
    for number, row in enumerate(rows, progress.rows):
        latest = runs[row.run].latest if row.time else None
        row.number, row.late = number, bool(row.time and latest and row.time < latest)
    progress.rows, progress.last_seen = progress.rows + len(rows), ledger.now if rows else progress.last_seen
    buffered = unfinished_rows(model, everyone) if model.report.subgroups and not options.close else set()
    ready = [row for row in everyone if row.number not in buffered]
    progress.waiting = [row for row in everyone if row.number in buffered]
    if not ready:
        return []
    horizon = ledger.now + _BELIEVABLE_LEAD
    for row in ready:
        if row.time and row.time < horizon:
            runs[row.run].latest = max(row.time, runs[row.run].latest or row.time)
    if progress.scored_by != (name, version):
        progress.scored_by, progress.epoch = (name, version), progress.epoch + 1
        ledger.add("stream_versions", sequence=progress.verdicts, model=name, version=version)

    if posted is None or waited:  # rows from earlier writes exist only as they were stored
        table = measurements_in([row.cells for row in ready], model.report.variables)
    else:
        table = posted if posted.height == 1 else posted.take([row.place for row in ready])
    observations = []
    for sequence, (verdict, members) in enumerate(
        _score(model, table, ready, runs, progress.epoch, options), progress.verdicts
    ):
        first, cells = members[0], list(map(attrgetter("cells"), members))
        verdict.row, verdict.id, verdict.time = first.number, first.id, first.time
        in_stream = sequence, version, first.late, None, name, ledger.now, first.run, cells
        observations.append((Observation(*astuple(verdict) + in_stream), members))
    progress.verdicts += len(observations)
    progress.status, progress.summary = observations[-1][0].status, observations[-1][0].summary
    return observations
