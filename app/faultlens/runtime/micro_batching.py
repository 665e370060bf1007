"""Small `score` requests that arrive in the same turn of the event loop share one pass. None waits for another."""

import asyncio

from faultlens.model.binding import BoundRows
from faultlens.model.partition import Model
from faultlens.model.recipes import AnyModel
from faultlens.model.report import Report
from faultlens.model.scoring import read
from faultlens.model.verdicts.answer import ScoreRequest, StatusCounts, answer_each, answer_in_pieces
from faultlens.tables.table import Table

_Answer = tuple[bytes, StatusCounts]
_Waiting = list[tuple[BoundRows, asyncio.Future[_Answer]]]


class MicroBatcher:
    def __init__(self) -> None:
        self._waiting: dict[tuple[int, int, str], _Waiting] = {}

    async def answer(self, whole: AnyModel, table: Table, order: ScoreRequest) -> _Answer:
        """The counts of a shared pass all go to its first request."""
        report, parts = whole.report, read(whole, table, order.options).parts
        model, _, bound = parts[0]
        if len(parts) > 1 or bound.rows is not None or bound.unseen_in:
            pieces, counts = answer_in_pieces(report, parts, order)
            return b"".join(pieces), counts
        # Models and parsed options are cached, so equal ones are nearly always the same object.
        loop, alike = asyncio.get_running_loop(), (id(model), id(order.options), order.media_type)
        if alike not in self._waiting:
            self._waiting[alike] = []
            loop.call_soon(self._serve, alike, report, model, order)
        future: asyncio.Future[_Answer] = loop.create_future()
        self._waiting[alike].append((bound, future))
        return await future

    def _serve(self, alike: tuple[int, int, str], report: Report, model: Model, order: ScoreRequest) -> None:
        tables, futures = zip(*self._waiting.pop(alike), strict=True)
        try:
            answers, counts = answer_each(report, model, tables, order)
            for future, answer in zip(futures, answers, strict=True):
                if not future.done():
                    future.set_result((answer, counts))
                    counts = {}
        except Exception as error:
            for future in futures:
                if not future.done():
                    future.set_exception(error)
