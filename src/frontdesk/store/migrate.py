"""Creates or migrates the database schema. Alembic is imported only if a migration is needed."""

from pathlib import Path

from sqlalchemy import Column, Connection, MetaData, String, Table, inspect, select
lazy from alembic import command
lazy from alembic.config import Config

from frontdesk.core.errors import UsageError
from frontdesk.store import schema
from frontdesk.store.backend import DatabaseBackend

_VERSION_TABLE = Table("alembic_version", MetaData(), Column("version_num", String(32), primary_key=True))
_APPEND_ONLY_TABLES = ("mandates", "events")


def upgrade_schema(backend: DatabaseBackend, *, allow_migration: bool = True) -> None:
    """Create the schema in an empty database, or migrate an outdated one.

    Raises `UsageError` if the schema is newer than this version, or is outdated and `allow_migration` is False.
    """
    with backend.engine.connect() as db:
        if get_schema_version(db) == schema.SCHEMA_VERSION:
            return
        db.rollback()
        backend.begin_write(db)
        # Another process may have upgraded the schema while this one waited for the lock.
        version = get_schema_version(db)
        if version is None:
            _create_schema(db)
        elif version < schema.SCHEMA_VERSION and allow_migration:
            backend.begin_migration(db)
            run_migrations(db)
        else:
            require_current_schema(backend, db)
        db.commit()


def require_current_schema(backend: DatabaseBackend, db: Connection) -> None:
    """Raise `UsageError` unless the database is at `SCHEMA_VERSION`."""
    version = db.execute(select(_VERSION_TABLE)).scalar_one()
    if version != schema.SCHEMA_VERSION:
        fix = "upgrade Frontdesk" if version > schema.SCHEMA_VERSION else "upgrade the desk before its nodes"
        raise UsageError(
            f"The database {backend.name} has schema {version},"
            f" and this Frontdesk works on {schema.SCHEMA_VERSION}: {fix}."
        )


def get_schema_version(db: Connection) -> str | None:
    """Return the database's Alembic revision, or None if it has no schema."""
    return db.scalar(select(_VERSION_TABLE)) if inspect(db).has_table(_VERSION_TABLE.name) else None


def run_migrations(db: Connection, revision: str = "head") -> None:
    config = Config(attributes={"connection": db})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    command.upgrade(config, revision)


def make_append_only(db: Connection, table: str) -> None:
    """Create database triggers that reject every UPDATE and DELETE on `table`."""
    if db.dialect.name == "sqlite":
        for verb in ("update", "delete"):
            db.exec_driver_sql(
                f"CREATE TRIGGER {table}_no_{verb} BEFORE {verb} ON {table}"
                f" BEGIN SELECT RAISE(ABORT, '{table} is append-only'); END"
            )
        return
    db.exec_driver_sql(
        f"CREATE FUNCTION {table}_no_change() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN"
        f" RAISE integrity_constraint_violation USING MESSAGE = '{table} is append-only'; END $$"
    )
    db.exec_driver_sql(
        f"CREATE TRIGGER {table}_no_change BEFORE UPDATE OR DELETE ON {table} EXECUTE FUNCTION {table}_no_change()"
    )


def _create_schema(db: Connection) -> None:
    schema.metadata.create_all(db, checkfirst=False)
    schema.search.create_search_index(db)
    for table in _APPEND_ONLY_TABLES:
        make_append_only(db, table)
    _VERSION_TABLE.create(db)
    db.execute(_VERSION_TABLE.insert(), {"version_num": schema.SCHEMA_VERSION})
