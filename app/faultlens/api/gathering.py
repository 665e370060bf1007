"""Small `score` requests that arrive in the same turn of the event loop share one pass. None waits for another."""

import asyncio

from faultlens.model.answering import Order, answer_each, answer_in_pieces
from faultlens.model.intake import Intake
from faultlens.model.model import Model

_Waiting = list[tuple[Intake, asyncio.Future[bytes]]]


class Gatherer:
    def __init__(self) -> None:
        self._waiting: dict[tuple[int, int, str], _Waiting] = {}

    async def answer(self, model: Model, intake: Intake, order: Order) -> bytes:
        if intake.rows is not None:
            return b"".join(answer_in_pieces(model, intake, order))
        # Models and parsed options are cached, so equal ones are nearly always the same object.
        loop, alike = asyncio.get_running_loop(), (id(model), id(order.options), order.media_type)
        if alike not in self._waiting:
            self._waiting[alike] = []
            loop.call_soon(self._serve, alike, model, order)
        future: asyncio.Future[bytes] = loop.create_future()
        self._waiting[alike].append((intake, future))
        return await future

    def _serve(self, alike: tuple[int, int, str], model: Model, order: Order) -> None:
        intakes, futures = zip(*self._waiting.pop(alike), strict=True)
        try:
            for future, answer in zip(futures, answer_each(model, intakes, order), strict=True):
                if not future.done():
                    future.set_result(answer)
        except Exception as error:
            for future in futures:
                if not future.done():
                    future.set_exception(error)
