"""Alembic's entry point. `frontdesk.store.migrate.run_migrations` passes the connection."""

from alembic import context

from frontdesk.store.schema import metadata
from frontdesk.store.schema.search import is_declared_name

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    render_as_batch=True,
    include_name=is_declared_name,
)
context.run_migrations()
