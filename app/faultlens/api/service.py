"""What one serving process holds: the database, two pools, and short-lived copies of what is stored."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from fastapi import Request

from faultlens.alarms.delivery import WebhookSender
from faultlens.api.auth import Keyring, keyring_of
from faultlens.errors import FaultlensError, UnavailableError
from faultlens.model.model import Model
from faultlens.runtime.group_commit import GroupCommit
from faultlens.runtime.jobs import Target
from faultlens.runtime.micro_batching import MicroBatcher
from faultlens.runtime.pools import Pool
from faultlens.settings import FRESH_SECONDS, Settings
from faultlens.storage import Storage
from faultlens.store.keys import stored_keys
from faultlens.streams.streams import expire_some

_EXPIRY_SECONDS = 10
_PRELOADED_MODELS = 20


async def _every(seconds: float, work: Callable[[], Awaitable[Any]]) -> None:
    """Work that returns True has more to do, and goes on after a breath."""
    more = False
    while True:
        await asyncio.sleep(0.05 if more else seconds)
        try:
            more = await work()
        except Exception as error:
            if not isinstance(error, UnavailableError):
                logging.getLogger("faultlens").exception("Background work failed")
            more = False
            await asyncio.sleep(1)


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.storage = Storage(settings.url)
        self.keyring: Keyring = {}
        # Two pools, so that a batch never queues behind a long fit.
        size = min(max(2, (os.cpu_count() or 1) // settings.workers), 8)
        self.learning, self.batches = Pool(size), Pool(size)
        self.micro_batcher, self.group_commit = MicroBatcher(), GroupCommit(self.storage)
        self._versions: dict[str, tuple[int | None, int]] = {}
        self._read_at = self._changed_at = -FRESH_SECONDS

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await self._refresh()
        sender = WebhookSender(self.storage)
        chores = [
            asyncio.create_task(self._preload()),
            asyncio.create_task(_every(FRESH_SECONDS / 2, self._refresh)),
            asyncio.create_task(_every(FRESH_SECONDS / 2, sender.look)),
            asyncio.create_task(_every(_EXPIRY_SECONDS, lambda: asyncio.to_thread(expire_some, self.storage))),
        ]
        try:
            yield
        finally:
            for chore in chores:
                chore.cancel()
            await sender.close()
            for part in (self.group_commit, self.learning, self.batches, self.storage):
                part.close()

    async def _preload(self) -> None:
        """So that the first caller after a restart need not wait for the kernels."""
        for name, (active, _) in list(self._versions.items())[:_PRELOADED_MODELS]:
            with suppress(FaultlensError):
                await self.model(await self.target(name, active))

    async def _refresh(self) -> None:
        storage, began = self.storage, time.monotonic()
        keys, versions = await asyncio.to_thread(
            lambda: (stored_keys(storage.database), storage.models.version_numbers())
        )
        self.keyring, self._versions, self._read_at = keyring_of(keys, self.settings.key), versions, began

    async def target(self, name: str, version: int | None) -> Target:
        active, last = self._versions.get(name, (None, 0))
        number, is_fresh = version or active, self._changed_at < self._read_at > time.monotonic() - FRESH_SECONDS
        if not (is_fresh and number and number <= last):
            number = await asyncio.to_thread(self.storage.models.resolve, name, version)
        return Target(self.storage, name, number)

    async def model(self, target: Target) -> Model:
        cache, (_, name, version) = self.storage.cache, target
        return cache.get(name, version) or await asyncio.to_thread(cache.load, name, version)

    async def changed(self) -> None:
        """Call before answering a change to a model, so that the caller's next request sees it on any worker."""
        self._changed_at = time.monotonic()
        if self.settings.workers > 1 or self.settings.database_url:
            await asyncio.sleep(FRESH_SECONDS)


def service_of(request: Request) -> Service:
    service: Service = request.scope["state"]["service"]
    return service


async def stored(request: Request, work: Callable[..., Any], *arguments: object) -> Any:
    """`work(storage, *arguments)`, in a thread."""
    return await asyncio.to_thread(work, service_of(request).storage, *arguments)
