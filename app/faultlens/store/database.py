"""The connection, its transactions, and bringing the schema up to date."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from faultlens.errors import UnavailableError

log = logging.getLogger("faultlens")


def _prepare_sqlite(connection: Any, _: object) -> None:
    connection.isolation_level = None  # transactions are begun below, so that they cover DDL and reads too
    for pragma in ("busy_timeout=30000", "journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin_sqlite(connection: sa.Connection) -> None:
    # A writer takes the lock at once: a reader that upgrades later fails without waiting.
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options()["writes"] else "BEGIN")


class Database:
    def __init__(self, url: str) -> None:
        self.engine = sa.create_engine(url, hide_parameters=True)
        if self.engine.name == "sqlite":
            sa.event.listen(self.engine, "connect", _prepare_sqlite)
            sa.event.listen(self.engine, "begin", _begin_sqlite)

    @contextmanager
    def transaction(self, writes: bool = False) -> Iterator[sa.Connection]:
        try:
            with self.engine.connect().execution_options(writes=writes) as connection, connection.begin():
                yield connection
        except sa.exc.OperationalError as error:
            log.error("Database error: %s", error.orig)
            raise UnavailableError(
                "The database is unreachable, full or locked; the service's log says which. Try again."
            ) from error

    def migrate(self) -> None:
        from alembic import command
        from alembic.config import Config
        from alembic.util import CommandError

        config = Config()
        config.set_main_option("script_location", str(Path(__file__).parent / "migrations").replace("%", "%%"))
        with self.transaction(writes=True) as connection:
            config.attributes["connection"] = connection
            try:
                command.upgrade(config, "head")
            except CommandError as error:
                raise UnavailableError(f"The database is from a newer faultlens ({error}). Upgrade.") from None

    def check(self) -> None:
        with self.transaction() as connection:
            connection.execute(sa.text("SELECT version_num FROM alembic_version"))
