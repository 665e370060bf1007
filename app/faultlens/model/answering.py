"""From tables to the bytes of their `score` answers."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import polars as pl
from msgspec.json import encode

from faultlens.model.answer import Scored, to_json, to_verdicts
from faultlens.model.flat import to_frame
from faultlens.model.intake import Intake
from faultlens.model.model import Model
from faultlens.model.options import ScoreOptions
from faultlens.model.together import join
from faultlens.model.verdicts import STATUSES, Verdicts
from faultlens.tables.write import WRITERS


class Order(NamedTuple):
    """What a caller wants of a model."""

    name: str
    version: int
    options: ScoreOptions
    media_type: str


def _verdicts(model: Model, intake: Intake, order: Order) -> Verdicts:
    return model.score_intake(intake, {}, order.options.explain == "all" or order.media_type in WRITERS)[0]


def _frame(model: Model, verdicts: Verdicts) -> pl.DataFrame:
    return to_frame(verdicts, [variable.name for variable in model.report.variables])


def answer_in_pieces(model: Model, intake: Intake, order: Order) -> Iterator[bytes]:
    verdicts = _verdicts(model, intake, order)
    if order.media_type in WRITERS:
        return WRITERS[order.media_type](_frame(model, block) for block in verdicts.in_blocks())
    return to_json(verdicts, order.name, order.version, order.options.top)


def answer_each(model: Model, intakes: Sequence[Intake], order: Order) -> Iterator[bytes]:
    """One answer for each table. Their verdicts must be their rows in order."""
    verdicts, start = _verdicts(model, join(intakes), order), 0
    frame = _frame(model, verdicts) if order.media_type in WRITERS else None
    listed = to_verdicts(verdicts, order.options.top) if frame is None else []
    for intake in intakes:
        count = len(intake.sample.runs)
        if frame is None:
            own = listed[start : start + count]
            for verdict in own:
                verdict.row -= start
            yield encode(Scored(order.name, order.version, max([v.status for v in own], key=STATUSES.index), own))
        else:
            lines = frame.slice(start, count)
            yield b"".join(WRITERS[order.media_type]([lines.replace_column(0, pl.Series("row", range(count)))]))
        start += count
