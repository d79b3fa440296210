"""Schema, migrations and transactions."""
