"""Sending the outbox. Each destination gets its messages in order and at least once, from one sender at a time."""

import asyncio
import logging
from contextlib import suppress
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from standardwebhooks import Webhook

from faultlens.errors import UnavailableError
from faultlens.storage import Storage
from faultlens.store import outbox
from faultlens.store.clock import now, to_stamp
from faultlens.store.outbox import Destination, Message

if TYPE_CHECKING:
    import httpx

TIMEOUT_SECONDS = 10
TURN_SECONDS = TIMEOUT_SECONDS + 5  # after this, a sender that died is replaced
LONGEST_PAUSE_SECONDS = 60
REFUSALS_TO_STEP_ASIDE = 5  # so that a message which the receiver will never take does not block the others
log = logging.getLogger("faultlens")


class Failure(NamedTuple):
    text: str
    answered: bool


def _in(seconds: float) -> int:
    return to_stamp(now() + timedelta(seconds=seconds))


class WebhookSender:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._rounds: dict[str, asyncio.Task[None]] = {}
        self._closing = False

    @cached_property
    def _client(self) -> "httpx.AsyncClient":
        import ssl

        import httpx

        # The system's certificates, since a plant's receivers are signed by its own authority.
        return httpx.AsyncClient(
            follow_redirects=False, trust_env=False, timeout=None, verify=ssl.create_default_context()
        )

    async def look(self) -> None:
        """Start on each destination that has messages and is due."""
        self._rounds = {name: task for name, task in self._rounds.items() if not task.done()}
        for destination in await asyncio.to_thread(self._due):
            if destination.name not in self._rounds:
                self._rounds[destination.name] = asyncio.create_task(self._serve(destination))

    async def close(self) -> None:
        """Lets a message that is under way arrive, so that a restart does not repeat it."""
        self._closing = True
        await asyncio.gather(*self._rounds.values())
        if "_client" in vars(self):
            await self._client.aclose()

    def _due(self) -> list[Destination]:
        with self._storage.transaction() as connection:
            return outbox.due(connection, _in(0))

    async def _serve(self, destination: Destination) -> None:
        with suppress(UnavailableError):
            turn = await asyncio.to_thread(self._next, destination, None)
            while turn:
                if failure := await self._send(*turn):
                    await asyncio.to_thread(self._back_off, *turn, failure)
                    return
                turn = await asyncio.to_thread(self._next, *turn)

    def _next(self, destination: Destination, delivered: Message | None) -> tuple[Destination, Message] | None:
        with self._storage.transaction(writes=True) as connection:
            if delivered:
                outbox.dequeue(connection, delivered)
            message = None if self._closing else outbox.oldest(connection, destination.name)
            mine = destination._replace(due_at=_in(TURN_SECONDS if message else 0))
            mine = mine._replace(failures=0, last_error=None) if delivered else mine
            kept = outbox.update_if_unchanged(
                connection, destination, due_at=mine.due_at, failures=mine.failures, last_error=mine.last_error
            )
            return (mine, message) if kept and message else None

    async def _send(self, destination: Destination, message: Message) -> Failure | None:
        import httpx

        sent_at = now()
        headers = {
            "content-type": "application/json",
            "webhook-id": message.message,
            "webhook-timestamp": str(int(sent_at.timestamp())),
            "webhook-signature": Webhook(destination.secret).sign(message.message, sent_at, message.content),
        }
        try:
            # As a stream, so that the receiver's body is never read.
            request = self._client.stream("POST", destination.url, content=message.content, headers=headers)
            async with asyncio.timeout(TIMEOUT_SECONDS), request as response:
                return None if response.is_success else Failure(f"The receiver answered {response.status_code}.", True)
        except TimeoutError:
            return Failure(f"No answer within {TIMEOUT_SECONDS} seconds.", False)
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            return Failure(f"{type(error).__name__}: {str(error)[:200]!r}", False)

    def _back_off(self, destination: Destination, message: Message, failure: Failure) -> None:
        log.warning("The webhook %s failed. %s", destination.name, failure.text)
        failures = destination.failures + 1
        pause = min(2 ** min(failures - 1, 10), LONGEST_PAUSE_SECONDS)
        with self._storage.transaction(writes=True) as connection:
            mine = outbox.update_if_unchanged(
                connection, destination, due_at=_in(pause), failures=failures, last_error=failure.text
            )
            if mine and failure.answered and failures % REFUSALS_TO_STEP_ASIDE == 0:
                outbox.dequeue(connection, message, again=True)
