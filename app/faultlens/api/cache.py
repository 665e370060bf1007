"""Loaded models. Versions are immutable, so they never go stale."""

import threading
from collections import OrderedDict

from faultlens.model.file import unpack
from faultlens.model.model import Model
from faultlens.store.models import ModelStore

_BUDGET_BYTES = 256 * 2**20
_OVERHEAD_BYTES = 256 * 1024  # the answers that a model builds as it scores


class ModelCache:
    def __init__(self, store: ModelStore) -> None:
        self._store = store
        self._models: OrderedDict[tuple[str, int], tuple[Model, int]] = OrderedDict()
        self._bytes = 0
        self._loading = threading.Lock()

    def get(self, name: str, version: int) -> Model | None:
        try:
            self._models.move_to_end((name, version))
            return self._models[name, version][0]
        except KeyError:
            return None

    def load(self, name: str, version: int) -> Model:
        with self._loading:
            if model := self.get(name, version):
                return model
            packed = self._store.packed(name, version, Model)
            model, size = unpack(packed, Model), 2 * len(packed) + _OVERHEAD_BYTES
            model.warm_up()
            self._bytes += size
            while self._models and self._bytes > _BUDGET_BYTES:
                self._bytes -= self._models.popitem(last=False)[1][1]
            self._models[name, version] = model, size
            return model
