from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from faultlens.errors import ConflictError, UnavailableError
from faultlens.store.database import Database
from faultlens.store.models import ModelStore
from faultlens.store.schema import metadata


@pytest.fixture
def database(tmp_path):
    database = Database(f"sqlite:///{tmp_path}/test.db")
    database.migrate()
    yield database
    database.engine.dispose()


def test_the_migrations_build_the_schema(database):
    with database.transaction() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_a_database_from_a_newer_release_is_left_alone(database):
    with database.transaction(writes=True) as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(UnavailableError, match="newer faultlens"):
        database.migrate()


def test_concurrent_writers_never_share_a_version_and_one_activation_wins(database, melt):
    store = ModelStore(database)
    with ThreadPoolExecutor(8) as threads:
        added = threads.map(lambda _: store.add_version("m", melt, False, None).version, range(16))
        assert sorted(added) == list(range(1, 17))
        attempts = [threads.submit(store.add_version, "m", melt, True, None) for _ in range(8)]
    assert [type(attempt.exception()) for attempt in attempts].count(ConflictError) == 7
    assert store.active_version("m") == 17
