"""Records the SQL statements that a database backend executes."""

from contextlib import contextmanager

from sqlalchemy import event


@contextmanager
def record_statements(backend):
    """Yield a list that receives the SQL of each statement. Transaction control is left out: it differs by backend."""
    statements = []

    def record_statement(statement, context, **_):
        if context.compiled is not None:
            statements.append(statement)

    event.listen(backend.engine, "before_cursor_execute", record_statement, named=True)
    try:
        yield statements
    finally:
        event.remove(backend.engine, "before_cursor_execute", record_statement)
