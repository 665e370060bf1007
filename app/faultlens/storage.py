"""Loaded models. Versions are immutable, so they never go stale."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import cache
from typing import Generic, TypeVar

from faultlens.model.bundle import LabelledRows, Stored
from faultlens.model.file import unpack
from faultlens.model.onset import yardstick_for
from faultlens.model.recipes import AnyModel
from faultlens.onset.reference import ReferenceDistribution
from faultlens.store.database import Database
from faultlens.store.models import ModelStore

_BUDGET_BYTES = 256 * 2**20
_OVERHEAD_BYTES = 256 * 1024  # the answers that a model builds as it scores
_Value = TypeVar("_Value")


class _RecentlyUsed(Generic[_Value]):
    def __init__(self) -> None:
        self._values: OrderedDict[Hashable, tuple[_Value, int]] = OrderedDict()
        self._bytes = 0
        self._loading = threading.Lock()

    def get(self, key: Hashable) -> _Value | None:
        try:
            self._values.move_to_end(key)
            return self._values[key][0]
        except KeyError:
            return None

    def load(self, key: Hashable, make: Callable[[], tuple[_Value, int]]) -> _Value:
        """`make` also gives the value's size."""
        if (value := self.get(key)) is not None:
            return value
        with self._loading:
            if (value := self.get(key)) is None:
                value, size = make()
                self._bytes += size
                while self._values and self._bytes > _BUDGET_BYTES:
                    self._bytes -= self._values.popitem(last=False)[1][1]
                self._values[key] = value, size
            return value


class ModelCache:
    def __init__(self, store: ModelStore) -> None:
        self._store = store
        self._models: _RecentlyUsed[AnyModel] = _RecentlyUsed()
        self._yardsticks: _RecentlyUsed[ReferenceDistribution] = _RecentlyUsed()

    def get(self, name: str, version: int) -> AnyModel | None:
        return self._models.get((name, version))

    def load(self, name: str, version: int) -> AnyModel:
        def make() -> tuple[AnyModel, int]:
            packed = self._store.packed(name, version, "model")
            model: AnyModel = unpack(packed, AnyModel)
            model.warm_up()
            return model, 2 * len(packed) + _OVERHEAD_BYTES * max(len(model.report.recipes), 1)

        return self._models.load((name, version), make)

    def reference(self, name: str, version: int, recipe: str | None) -> ReferenceDistribution:
        def make() -> tuple[ReferenceDistribution, int]:
            stored = Stored(self.load(name, version), self._store.load_phase_one(name, version), LabelledRows())
            part = stored.bundle().by_recipe()[recipe]
            reference = yardstick_for(part.model, part.phase1)
            return reference, reference.size + _OVERHEAD_BYTES

        return self._yardsticks.load((name, version, recipe), make)


class Storage:
    def __init__(self, url: str, seldom_used: bool = False) -> None:
        self.url = url
        self.database = Database(url, seldom_used)
        self.transaction = self.database.transaction
        self.models = ModelStore(self.database)
        self.cache = ModelCache(self.models)

    def __reduce__(self) -> tuple[object, tuple[str]]:
        """Handed to a pool process, it becomes that process's own."""
        return _storage_at, (self.url,)

    def close(self) -> None:
        self.database.engine.dispose()


@cache
def _storage_at(url: str) -> Storage:
    return Storage(url, seldom_used=True)
