"""The metadata and column types that all tables share."""

from collections.abc import Iterable

from sqlalchemy import BigInteger, ColumnElement, Dialect, Integer, MetaData, Text, TypeDecorator, literal

from frontdesk.utils.redaction import redact

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "ck": "ck_%(table_name)s_%(constraint_name)s",
    }
)

# SQLite autoincrements a primary key only if its type is INTEGER.
ID_TYPE = BigInteger().with_variant(Integer, "sqlite")


class RedactedText(TypeDecorator[str]):
    """The type of every text column. Values in conditions are redacted too, so a lookup by key finds its row."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return redact(value) if isinstance(value, str) else value


def build_in_condition(column: ColumnElement[str], values: Iterable[str]) -> ColumnElement[bool]:
    """Return `column IN values` for a prebuilt statement. Plain values would be expanded at each execution."""
    return column.in_([literal(value, column.type) for value in sorted(values)])
