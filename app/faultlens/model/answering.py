"""From tables to the bytes of their `score` answers."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from msgspec.json import encode

from faultlens.model.answer import Scored, to_json, to_verdicts
from faultlens.model.flat import to_frame
from faultlens.model.intake import Intake
from faultlens.model.model import Model
from faultlens.model.options import ScoreOptions
from faultlens.model.report import Report
from faultlens.model.scoring import Part, judge
from faultlens.model.together import join
from faultlens.model.verdicts import STATUSES, Status, Verdicts, in_blocks
from faultlens.tables.write import WRITERS

StatusCounts = Mapping[Status, int]


class Order(NamedTuple):
    """What a caller wants of a model."""

    name: str
    version: int
    options: ScoreOptions
    media_type: str


def _verdicts(model: Model, intake: Intake, order: Order) -> Verdicts:
    return judge(model, intake, {}, order.options.explain == "all" or order.media_type in WRITERS)[0]


def _counts(parts: Sequence[Verdicts]) -> StatusCounts:
    counts = sum(np.bincount(part.status, minlength=len(STATUSES)) for part in parts)
    return {status: count for status, count in zip(STATUSES, np.asarray(counts).tolist(), strict=True) if count}


def answer_in_pieces(report: Report, parts: Sequence[Part], order: Order) -> tuple[Iterator[bytes], StatusCounts]:
    verdicts = [_verdicts(part.model, part.intake, order) for part in parts]
    counts = _counts(verdicts)
    if order.media_type in WRITERS:
        frames = (pl.concat(to_frame(own, report) for own in block).sort("row") for block in in_blocks(verdicts))
        return WRITERS[order.media_type](frames), counts
    return to_json(verdicts, order.name, order.version, order.options.top), counts


def answer_each(
    report: Report, model: Model, intakes: Sequence[Intake], order: Order
) -> tuple[list[bytes], StatusCounts]:
    """One answer for each table. Their verdicts must be their rows in order."""
    verdicts, start, answers = _verdicts(model, join(intakes), order), 0, []
    frame = to_frame(verdicts, report) if order.media_type in WRITERS else None
    listed = to_verdicts(verdicts, order.options.top) if frame is None else []
    for intake in intakes:
        count = len(intake.sample.runs)
        if frame is None:
            own = listed[start : start + count]
            for verdict in own:
                verdict.row -= start
            answers.append(
                encode(Scored(order.name, order.version, max([v.status for v in own], key=STATUSES.index), own))
            )
        else:
            lines = frame.slice(start, count)
            answers.append(
                b"".join(WRITERS[order.media_type]([lines.replace_column(0, pl.Series("row", range(count)))]))
            )
        start += count
    return answers, _counts([verdicts])
