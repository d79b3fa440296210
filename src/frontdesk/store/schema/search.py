"""The search terms of each Ticket, and the database's full-text index of them."""

from sqlalchemy import Column, Connection, ForeignKey, Table

from frontdesk.store.schema.base import ID_TYPE, RedactedText, metadata

# `terms` holds the distinct terms of a Ticket, separated by spaces. The database derives its index from this table, so
# a copy of the rows is searchable on either database.
search_terms = Table(
    "search_terms",
    metadata,
    Column("ticket", ID_TYPE, ForeignKey("tickets.id"), primary_key=True, autoincrement=False),
    Column("terms", RedactedText, nullable=False),
)
SEARCH_INDEX_NAME = "search_index"
"""Names the FTS5 table on SQLite and the tsvector column on PostgreSQL. Neither is in `metadata`."""

_INSERT_NEW_TERMS = "INSERT INTO search_index (rowid, terms) VALUES (new.ticket, new.terms);"
_DELETE_OLD_TERMS = "INSERT INTO search_index (search_index, rowid, terms) VALUES ('delete', old.ticket, old.terms);"
_SQLITE_STATEMENTS = (
    "CREATE VIRTUAL TABLE search_index USING fts5(terms, content=search_terms, content_rowid=ticket, tokenize=ascii,"
    " detail=none, columnsize=0, prefix='1 2')",
    f"CREATE TRIGGER search_terms_insert AFTER INSERT ON search_terms BEGIN {_INSERT_NEW_TERMS} END",
    f"CREATE TRIGGER search_terms_update AFTER UPDATE ON search_terms BEGIN {_DELETE_OLD_TERMS}{_INSERT_NEW_TERMS} END",
    f"CREATE TRIGGER search_terms_delete AFTER DELETE ON search_terms BEGIN {_DELETE_OLD_TERMS} END",
)
_POSTGRES_STATEMENTS = (
    "ALTER TABLE search_terms ADD COLUMN search_index tsvector"
    " GENERATED ALWAYS AS (array_to_tsvector(string_to_array(terms, ' '))) STORED",
    "CREATE INDEX search_index_gin ON search_terms USING gin (search_index)",
)


def create_search_index(db: Connection) -> None:
    """Create the full-text index of the empty table `search_terms`."""
    for statement in _SQLITE_STATEMENTS if db.dialect.name == "sqlite" else _POSTGRES_STATEMENTS:
        db.exec_driver_sql(statement)


def is_declared_name(name: str | None, *_: object) -> bool:
    """Return whether `metadata` should declare the object `name`. This is Alembic's `include_name` filter."""
    return not (name or "").startswith(SEARCH_INDEX_NAME)
