"""Scoring a stream's new rows, with the memory that its runs have so far."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from operator import attrgetter

import numpy as np
from msgspec.structs import astuple

from faultlens.model.binding import time_order
from faultlens.model.options import RoleOptions
from faultlens.model.partition import Model
from faultlens.model.recipes import AnyModel
from faultlens.model.scoring import score
from faultlens.model.state import RunState, State
from faultlens.model.verdicts.columns import Verdicts
from faultlens.model.verdicts.nested import Verdict, to_verdicts
from faultlens.streams.ledger import Ledger, Memory, Run
from faultlens.streams.options import WriteOptions
from faultlens.streams.records import Observation, Row
from faultlens.streams.rows import RUN, SUBGROUP, table_for
from faultlens.streams.subgroup_buffer import unfinished_rows

FEWEST_CONTRIBUTIONS = 10  # that are stored, since alarms are built from them
# One row from a wrong clock must not make all that follow it late.
_BELIEVABLE_LEAD = timedelta(minutes=5)
_ROLES = {False: RoleOptions(run=RUN), True: RoleOptions(run=RUN, subgroup=SUBGROUP)}


def _lane(run: str | None, late: bool = False) -> str:
    """Late rows form runs of their own."""
    return ("late" if late else "live") + ("" if run is None else f" {run}")


def _in_order(rows: list[Row]) -> list[Row]:
    times = [row.time for row in rows]
    return [rows[place] for place in time_order(times).tolist()] if len(rows) > 1 and any(times) else rows


def _with_members(part: Verdicts, rows: Sequence[Row], top: int) -> Iterator[tuple[Verdict, list[Row]]]:
    verdicts, bound = to_verdicts(part, top), part.bound
    assert bound is not None
    if bound.members is None or part.sizes is None:
        return ((verdict, [rows[verdict.row]]) for verdict in verdicts)
    members = np.split(bound.members if bound.origin is None else bound.origin[bound.members], part.sizes.cumsum()[:-1])
    return zip(verdicts, ([rows[row] for row in own.tolist()] for own in members), strict=True)


def _score(
    model: AnyModel, rows: list[Row], runs: dict[str | None, Run], epoch: int, options: WriteOptions
) -> list[tuple[Verdict, list[Row]]]:
    roles = model.report.roles
    named = bool(model.report.subgroups and (roles.subgroup or rows[-1].subgroup))
    texts: dict[str, Sequence[str | None]] = {RUN: [_lane(row.run, row.late) for row in rows]}
    if named:
        texts[SUBGROUP] = [row.subgroup or "?" for row in rows]
    if roles.by:
        texts[roles.by] = [row.recipe for row in rows]
    state: State = {
        _lane(name, late): RunState(np.frombuffer(memory.numbers, "<f8"), memory.recipe)
        for name, run in runs.items()
        for late, memory in ((False, run.live), (True, run.late))
        if memory and memory.epoch == epoch
    }
    table = table_for(model, [row.cells for row in rows], **texts)
    parts, after = score(model, table, state, _ROLES[named], options.explain == "all")
    on_time = {row.run for row in rows if not row.late}
    for name, run in runs.items():
        lanes = after.get(_lane(name)), None if name in on_time else after.get(_lane(name, late=True))
        run.live, run.late = (own and Memory(epoch, own.recipe, own.memory.astype("<f8").tobytes()) for own in lanes)
    top = max(options.top, FEWEST_CONTRIBUTIONS)
    return sorted((pair for part in parts for pair in _with_members(part, rows, top)), key=lambda pair: pair[0].row)


def judge_rows(
    ledger: Ledger, model: AnyModel, version: int, rows: list[Row], options: WriteOptions
) -> list[tuple[Observation, list[Row]]]:
    """The verdicts that these rows complete, each with its rows. They are numbered, but not yet stored."""
    progress, name, rows = ledger.progress, ledger.stream.model, _in_order(rows)
    if not (rows or options.close):
        return []
    everyone = progress.waiting + rows
    has_memory = any(own.memory_size for own in ([model] if isinstance(model, Model) else model.models))
    runs = ledger.runs(row.run for row in everyone) if has_memory or any(row.time for row in everyone) else {}
    for number, row in enumerate(rows, progress.rows):
        latest = runs[row.run].latest if row.time else None
        row.number, row.late = number, bool(row.time and latest and row.time < latest)
    progress.rows, progress.last_seen = progress.rows + len(rows), ledger.now if rows else progress.last_seen

    held: set[int] = set()
    if model.report.subgroups and not options.close:
        held = unfinished_rows(model, everyone)
    ready = [row for row in everyone if row.number not in held]
    progress.waiting = [row for row in everyone if row.number in held]
    if not ready:
        return []
    horizon = ledger.now + _BELIEVABLE_LEAD
    for row in ready:
        if row.time and row.time < horizon:
            runs[row.run].latest = max(row.time, runs[row.run].latest or row.time)
    if progress.judged_by != (name, version):
        progress.judged_by, progress.epoch = (name, version), progress.epoch + 1
        ledger.add("stream_versions", sequence=progress.verdicts, model=name, version=version)

    judged = []
    for sequence, (verdict, members) in enumerate(
        _score(model, ready, runs, progress.epoch, options), progress.verdicts
    ):
        first, cells = members[0], list(map(attrgetter("cells"), members))
        verdict.row, verdict.id, verdict.time = first.number, first.id, first.time
        own = sequence, version, first.late, None, name, ledger.now, first.run, cells
        judged.append((Observation(*astuple(verdict) + own), members))
    progress.verdicts += len(judged)
    progress.status, progress.summary = judged[-1][0].status, judged[-1][0].summary
    return judged
