"""Opening the store of a home."""

from contextlib import closing

import pytest

from frontdesk.core.errors import UsageError
from frontdesk.runtime.locks import acquire_instance_lock
from frontdesk.runtime.storage import open_storage
from frontdesk.store import migrate, schema
from frontdesk.store.sqlite import SqliteBackend


def test_database_is_migrated_only_after_older_desk_stops(home):
    home.root.mkdir(parents=True, exist_ok=True)
    with closing(SqliteBackend(home.database_file)) as backend:
        with backend.engine.begin() as db:
            migrate.run_migrations(db, revision="0001")
        with acquire_instance_lock(home), pytest.raises(UsageError, match="older Frontdesk"), open_storage(home=home):
            pass
        with backend.engine.connect() as db:
            assert migrate.get_schema_version(db) == "0001"
    with open_storage(home=home) as storage, storage.store.backend.engine.connect() as db:
        assert migrate.get_schema_version(db) == schema.SCHEMA_VERSION
