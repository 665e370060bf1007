"""What one serving process holds: the database, two pools, and short-lived copies of what is stored."""

import asyncio
import os
import time
from collections.abc import Callable
from contextlib import suppress

from fastapi import Request, Response

from faultlens.api.bodies import JSON, received
from faultlens.api.cache import ModelCache
from faultlens.api.gathering import Gatherer
from faultlens.api.jobs import Change, Target
from faultlens.api.pool import Pool
from faultlens.errors import UnavailableError
from faultlens.model.model import Model
from faultlens.settings import Settings
from faultlens.store.database import Database
from faultlens.store.keys import digest_of, stored_digests
from faultlens.store.models import ModelStore

FRESH_SECONDS = 0.5


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.url = settings.url
        self.database = Database(self.url)
        self.store = ModelStore(self.database)
        self.key_digests: frozenset[str] = frozenset()
        # Two pools, so that a batch never queues behind a long fit.
        size = min(max(2, (os.cpu_count() or 1) // settings.workers), 8)
        self.learning, self.batches = Pool(size), Pool(size)
        self.gatherer = Gatherer()
        self._models = ModelCache(self.store)
        self._targets: dict[tuple[str, int | None], tuple[Target, float]] = {}

    def refresh_keys(self) -> None:
        """A key from the environment takes the place of the one made at first start."""
        key = self.settings.key
        self.key_digests = frozenset([digest_of(key.encode())]) if key else stored_digests(self.database)

    async def keep_keys_fresh(self) -> None:
        while True:
            await asyncio.sleep(1)
            with suppress(UnavailableError):
                await asyncio.to_thread(self.refresh_keys)

    async def target(self, name: str, version: int | None) -> Target:
        targets, now = self._targets, time.monotonic()
        known = targets.get((name, version))
        if known is None or known[1] < now:
            resolved = await asyncio.to_thread(self.store.resolve, name, version)
            known = targets[name, version] = Target(self.url, name, resolved), now + FRESH_SECONDS
        return known[0]

    async def model(self, target: Target) -> Model:
        cache, (_, name, version) = self._models, target
        return cache.get(name, version) or await asyncio.to_thread(cache.load, name, version)

    async def begin_change(self, name: str) -> Change:
        return Change(self.url, name, await asyncio.to_thread(self.store.active_version, name))

    async def add_version(self, request: Request, job: Callable[..., bytes], *arguments: object) -> Response:
        async with received(request) as body:
            answer = await self.learning.run(job, body, *arguments)
        await self.changed()
        return Response(answer, 201, media_type=JSON)

    async def changed(self) -> None:
        """Call before answering a write, so that the caller's next request sees it on any worker."""
        self._targets = {}  # a new dict, so that a read already under way cannot put the old version back
        if self.settings.workers > 1:
            await asyncio.sleep(FRESH_SECONDS)

    def close(self) -> None:
        self.learning.close()
        self.batches.close()
        self.database.engine.dispose()


def service_of(request: Request) -> Service:
    service: Service = request.scope["state"]["service"]
    return service
