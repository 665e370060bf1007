"""From tables to the bytes of their `score` answers."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.json import encode

from faultlens.model.answer import Scored, to_json, to_verdicts
from faultlens.model.flat import to_flat
from faultlens.model.intake import Intake
from faultlens.model.model import Model
from faultlens.model.options import ScoreOptions
from faultlens.model.report import Report
from faultlens.model.scoring import Part, judge
from faultlens.model.together import join
from faultlens.model.verdicts import STATUSES, Status, Verdicts, in_blocks
from faultlens.tables.write import WRITERS, Flat, stacked, take

_FLAT_BLOCK_ROWS = 16_384
StatusCounts = Mapping[Status, int]


class Order(NamedTuple):
    """What a caller wants of a model."""

    name: str
    version: int
    options: ScoreOptions
    media_type: str


def _verdicts(model: Model, intake: Intake, order: Order) -> Verdicts:
    is_flat = order.media_type in WRITERS
    return judge(model, intake, {}, order.options.explain == "all" or is_flat, is_flat and not order.options.summary)[0]


def _counts(parts: Sequence[Verdicts]) -> StatusCounts:
    counts = sum(np.bincount(part.status, minlength=len(STATUSES)) for part in parts)
    return {status: count for status, count in zip(STATUSES, np.asarray(counts).tolist(), strict=True) if count}


def _in_table_order(parts: Sequence[Verdicts], report: Report, order: Order) -> Flat:
    flats = [to_flat(part, report, order.options.summary) for part in parts]
    rows = np.concatenate([part.intake.table_rows() for part in parts if part.intake])
    flat = flats[0] if len(flats) == 1 else stacked(flats)
    return flat if (rows[1:] > rows[:-1]).all() else take(flat, rows.argsort())


def answer_in_pieces(
    report: Report, parts: Sequence[Part], order: Order
) -> tuple[Iterator[bytes | memoryview], StatusCounts]:
    verdicts = [_verdicts(part.model, part.intake, order) for part in parts]
    counts = _counts(verdicts)
    if order.media_type in WRITERS:
        blocks = in_blocks(verdicts, _FLAT_BLOCK_ROWS)
        return WRITERS[order.media_type](_in_table_order(block, report, order) for block in blocks), counts
    return to_json(verdicts, order.name, order.version, order.options.top), counts


def answer_each(
    report: Report, model: Model, intakes: Sequence[Intake], order: Order
) -> tuple[list[bytes], StatusCounts]:
    """One answer for each table. Their verdicts must be their rows in order."""
    verdicts, start, answers = _verdicts(model, join(intakes), order), 0, []
    flat = to_flat(verdicts, report, order.options.summary) if order.media_type in WRITERS else None
    listed = to_verdicts(verdicts, order.options.top) if flat is None else []
    for intake in intakes:
        count = len(intake.sample.runs)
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
