"""Schema migrations, and the handling of incompatible databases."""

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy.exc import IntegrityError

from frontdesk.core.errors import StoreUnavailableError, UsageError
from frontdesk.store import migrate, schema
from frontdesk.store.database import Store
from frontdesk.store.schema.tickets import events
from frontdesk.store.sqlite import SqliteBackend
from tests.support.tickets import create_queued_ticket


async def test_migrations_produce_current_schema(connect):
    backend = connect()
    with backend.engine.begin() as db:
        migrate.run_migrations(db)
        assert migrate.get_schema_version(db) == schema.SCHEMA_VERSION
        context = MigrationContext.configure(db, opts={"include_name": schema.search.is_declared_name})
        assert compare_metadata(context, schema.metadata) == []
    store = Store(backend)
    await create_queued_ticket(store)
    with pytest.raises(IntegrityError, match="append-only"):
        await store.write(lambda tx: tx.db.execute(events.delete()))
    store.close()


def test_store_rejects_database_when_schema_is_newer(store, connect):
    with store.backend.engine.begin() as db:
        db.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(UsageError, match="upgrade Frontdesk"):
        Store(connect())


def test_store_fails_and_preserves_file_when_it_is_not_a_database(home):
    home.database_file.write_text("notes " * 1000)
    with pytest.raises(StoreUnavailableError, match="not a database"):
        Store(SqliteBackend(home.database_file))
    assert home.database_file.read_text() == "notes " * 1000
