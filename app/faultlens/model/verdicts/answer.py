"""Scoring several callers' small tables in one pass. The cost of a pass hardly depends on its rows."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np
from msgspec.json import encode

from faultlens.baseline.rows import Sample
from faultlens.model.binding import BoundRows
from faultlens.model.options import ScoreOptions
from faultlens.model.partition import Model
from faultlens.model.report import Report
from faultlens.model.scoring import Part, judge
from faultlens.model.verdicts.columns import STATUSES, Status, Verdicts, in_blocks
from faultlens.model.verdicts.flat import to_flat
from faultlens.model.verdicts.nested import Scored, to_json, to_verdicts
from faultlens.tables.write import WRITERS, Flat, stacked, take

_Cell = TypeVar("_Cell")


def _joined(parts: Sequence[list[_Cell | None] | None], counts: list[int]) -> list[_Cell | None] | None:
    if not any(parts):
        return None
    return [cell for part, count in zip(parts, counts, strict=True) for cell in part or [None] * count]


def join(tables: Sequence[BoundRows]) -> BoundRows:
    """Tables whose verdicts are their rows in order. Each keeps runs of its own, so none affects another."""
    if len(tables) == 1:
        return tables[0]
    counts, run_counts = [len(own.sample.runs) for own in tables], [len(own.run_names) for own in tables]
    values, levels, runs = (np.concatenate([own.sample[part] for own in tables]) for part in range(3))
    runs += np.repeat(np.cumsum(run_counts) - run_counts, counts)
    return BoundRows(
        Sample(values, levels, runs),
        None,
        [name for own in tables for name in own.run_names],
        [list(chain.from_iterable(texts)) for texts in zip(*(own.level_texts for own in tables), strict=True)],
        _joined([own.ids for own in tables], counts),
        _joined([own.times for own in tables], counts),
        None,
        recipes=_joined([own.recipes for own in tables], counts),
    )


_FLAT_BLOCK_ROWS = 16_384
StatusCounts = Mapping[Status, int]


class ScoreRequest(NamedTuple):
    """What a caller wants of a model."""

    name: str
    version: int
    options: ScoreOptions
    media_type: str


def _verdicts(model: Model, bound: BoundRows, order: ScoreRequest) -> Verdicts:
    is_flat = order.media_type in WRITERS
    return judge(model, bound, {}, order.options.explain == "all" or is_flat, is_flat and not order.options.summary)[0]


def _counts(parts: Sequence[Verdicts]) -> StatusCounts:
    counts = sum(np.bincount(part.status, minlength=len(STATUSES)) for part in parts)
    return {status: count for status, count in zip(STATUSES, np.asarray(counts).tolist(), strict=True) if count}


def _in_table_order(parts: Sequence[Verdicts], report: Report, order: ScoreRequest) -> Flat:
    flats = [to_flat(part, report, order.options.summary) for part in parts]
    rows = np.concatenate([part.bound.table_rows() for part in parts if part.bound])
    flat = flats[0] if len(flats) == 1 else stacked(flats)
    return flat if (rows[1:] > rows[:-1]).all() else take(flat, rows.argsort())


def answer_in_pieces(
    report: Report, parts: Sequence[Part], order: ScoreRequest
) -> tuple[Iterator[bytes | memoryview], StatusCounts]:
    verdicts = [_verdicts(part.model, part.bound, order) for part in parts]
    counts = _counts(verdicts)
    if order.media_type in WRITERS:
        blocks = in_blocks(verdicts, _FLAT_BLOCK_ROWS)
        return WRITERS[order.media_type](_in_table_order(block, report, order) for block in blocks), counts
    return to_json(verdicts, order.name, order.version, order.options.top), counts


def answer_each(
    report: Report, model: Model, tables: Sequence[BoundRows], order: ScoreRequest
) -> tuple[list[bytes], StatusCounts]:
    """One answer for each table. Their verdicts must be their rows in order."""
    verdicts, start, answers = _verdicts(model, join(tables), order), 0, []
    flat = to_flat(verdicts, report, order.options.summary) if order.media_type in WRITERS else None
    listed = to_verdicts(verdicts, order.options.top) if flat is None else []
    for bound in tables:
        count = len(bound.sample.runs)
        if flat is None:
            own = listed[start : start + count]
            for verdict in own:
                verdict.row -= start
            answers.append(
                encode(Scored(order.name, order.version, max([v.status for v in own], key=STATUSES.index), own))
            )
        else:
            lines = take(flat, slice(start, start + count)) | {"row": np.arange(count)}
            answers.append(b"".join(WRITERS[order.media_type]([lines])))
        start += count
    return answers, _counts([verdicts])
