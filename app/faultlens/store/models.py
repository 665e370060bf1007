"""Models and their immutable versions."""

import hashlib
from datetime import UTC, datetime
from typing import Any, TypeVar

import msgspec
import sqlalchemy as sa

from faultlens.errors import ConflictError, NotFoundError, quote
from faultlens.model.bundle import Bundle, LabelledRows, PhaseOneRows
from faultlens.model.file import pack, unpack
from faultlens.model.model import Model
from faultlens.model.report import Report
from faultlens.store.database import Database
from faultlens.store.schema import blobs, models, versions

_Part = TypeVar("_Part", Model, PhaseOneRows, LabelledRows)
_COLUMNS = {Model: versions.c.model, PhaseOneRows: versions.c.phase1, LabelledRows: versions.c.labelled}
_DESCRIPTION = sa.select(versions, models.c.active_version, models.c.archived).join(models)


class ModelVersion(Report, frozen=True):
    name: str
    version: int
    active: bool
    created_at: datetime


def _described(row: sa.Row[Any]) -> ModelVersion:
    report = msgspec.structs.asdict(msgspec.json.decode(row.report, type=Report))
    active = row.version == row.active_version and not row.archived
    return ModelVersion(row.name, row.version, active, row.created_at.replace(tzinfo=UTC), **report)


def _head(connection: sa.Connection, name: str, lock: bool = False) -> sa.Row[Any] | None:
    query = sa.select(models).where(models.c.name == name)
    return connection.execute(query.with_for_update() if lock else query).first()


def _active(head: sa.Row[Any] | None) -> int | None:
    return None if head is None or head.archived else head.active_version


def _existing(head: sa.Row[Any] | None, name: str, archived_too: bool = False) -> sa.Row[Any]:
    if head is None:
        raise NotFoundError(f"There is no model {quote(name)}. Create it with POST /v1/models/{name}/fit.")
    if head.archived and not archived_too:
        raise NotFoundError(
            f"The model {quote(name)} is archived. Restore it with PUT /v1/models/{name}/active "
            f'{{"version": {head.active_version or head.last_version}}}.'
        )
    return head


def _resolve(head: sa.Row[Any], version: int | None) -> int:
    if version is None and head.active_version is None:
        raise NotFoundError(
            f"The model {quote(head.name)} has no active version. Add version=N, or promote one with "
            f"PUT /v1/models/{head.name}/active."
        )
    if version is not None and version > head.last_version:
        raise NotFoundError(f"The model {quote(head.name)} has no version {version}; its last is {head.last_version}.")
    return int(version or head.active_version)


def _describe(connection: sa.Connection, name: str, version: int) -> ModelVersion:
    query = _DESCRIPTION.where(versions.c.name == name, versions.c.version == version)
    return _described(connection.execute(query).one())


class ModelStore:
    def __init__(self, database: Database) -> None:
        self._transaction = database.transaction

    def exists(self, name: str) -> bool:
        """Archived models count."""
        with self._transaction() as connection:
            return _head(connection, name) is not None

    def active_version(self, name: str) -> int | None:
        with self._transaction() as connection:
            return _active(_head(connection, name))

    def resolve(self, name: str, version: int | None) -> int:
        """The number of the version asked for, or of the active one."""
        with self._transaction() as connection:
            return _resolve(_existing(_head(connection, name), name), version)

    def describe(self, name: str, version: int | None) -> ModelVersion:
        with self._transaction() as connection:
            return _describe(connection, name, _resolve(_existing(_head(connection, name), name), version))

    def list_models(self, after: str, limit: int, archived: bool) -> list[ModelVersion]:
        shown = sa.func.coalesce(models.c.active_version, models.c.last_version)
        query = _DESCRIPTION.where(versions.c.version == shown, models.c.archived == archived, models.c.name > after)
        with self._transaction() as connection:
            return list(map(_described, connection.execute(query.order_by(models.c.name).limit(limit))))

    def list_versions(self, name: str, after: int, limit: int) -> list[ModelVersion]:
        query = _DESCRIPTION.where(versions.c.name == name, versions.c.version > after)
        with self._transaction() as connection:
            _existing(_head(connection, name), name)
            return list(map(_described, connection.execute(query.order_by(versions.c.version).limit(limit))))

    def packed(self, name: str, version: int, part: type[_Part]) -> bytes:
        query = sa.select(blobs.c.content).join(versions, _COLUMNS[part] == blobs.c.digest)
        with self._transaction() as connection:
            content = connection.execute(query.where(versions.c.name == name, versions.c.version == version))
            return bytes(content.scalar_one())

    def load(self, name: str, version: int, part: type[_Part]) -> _Part:
        return unpack(self.packed(name, version, part), part)

    def load_bundle(self, name: str, version: int) -> Bundle:
        return Bundle(
            self.load(name, version, Model),
            self.load(name, version, PhaseOneRows),
            self.load(name, version, LabelledRows),
        )

    def add_version(self, name: str, bundle: Bundle, activate: bool, seen_active: int | None) -> ModelVersion:
        """`seen_active` is the version that was active when the work began."""
        contents = {part: pack(getattr(bundle, part)) for part in Bundle.__struct_fields__}
        digests = {part: hashlib.sha256(content).hexdigest() for part, content in contents.items()}
        with self._transaction(writes=True) as connection:
            head = _head(connection, name, lock=True)
            if _active(head) != seen_active:
                raise ConflictError(
                    f"The active version of {quote(name)} changed during this request, so nothing was stored. "
                    "Check the model, and send the request again."
                )
            version = head.last_version + 1 if head else 1
            change = models.update().where(models.c.name == name) if head else models.insert().values(name=name)
            active = version if activate else seen_active
            connection.execute(change.values(active_version=active, last_version=version, archived=False))
            for part, digest in digests.items():
                if not connection.scalar(sa.select(blobs.c.digest).where(blobs.c.digest == digest)):
                    connection.execute(blobs.insert().values(digest=digest, content=contents[part]))
            now, report = datetime.now(UTC).replace(tzinfo=None), msgspec.json.encode(bundle.model.report)
            connection.execute(
                versions.insert().values(name=name, version=version, created_at=now, report=report, **digests)
            )
            return _describe(connection, name, version)

    def activate(self, name: str, version: int) -> ModelVersion:
        with self._transaction(writes=True) as connection:
            _resolve(_existing(_head(connection, name, lock=True), name, archived_too=True), version)
            connection.execute(
                models.update().where(models.c.name == name).values(active_version=version, archived=False)
            )
            return _describe(connection, name, version)

    def archive(self, name: str) -> None:
        with self._transaction(writes=True) as connection:
            _existing(_head(connection, name, lock=True), name)
            connection.execute(models.update().where(models.c.name == name).values(archived=True))
