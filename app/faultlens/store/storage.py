"""One process's way to the database and the models in it."""

from functools import cache

from faultlens.store.cache import ModelCache
from faultlens.store.database import Database
from faultlens.store.models import ModelStore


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
