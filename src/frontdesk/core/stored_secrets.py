"""Secrets that were entered in the dashboard. Each is a file in the home, and is named like a variable.

A stored secret never enters the process environment, so no child process inherits it. Its file never changes: a new
value gets a new name, which the settings then refer to.
"""

import os
import re
from contextlib import suppress
from pathlib import Path

STORED_SECRET_PREFIX = "FRONTDESK_STORED_"
_NAME_PATTERN = re.compile(rf"{STORED_SECRET_PREFIX}[0-9A-F]+")
_CONVENTIONAL_NAME_PATTERN = re.compile(r"[A-Z_]{1,20}|[A-Z0-9]*(_[A-Z0-9]*)+")
_directories: set[Path] = set()
_values_by_name: dict[str, str] = {}


def add_secret_directory(directory: Path) -> None:
    """Make the secrets in `directory` available to `get_variable`."""
    _directories.add(directory)


def is_stored_secret(name: str) -> bool:
    return bool(_NAME_PATTERN.fullmatch(name))


def describe_missing_variable(name: str) -> str:
    """Return a clause that says that the environment variable or stored secret `name` has no value."""
    if is_stored_secret(name):
        return f"the stored secret {name} is not on this machine: paste it again under Settings in the dashboard"
    if not _CONVENTIONAL_NAME_PATTERN.fullmatch(name):
        # `name` may be a secret that was pasted into the setting.
        return (
            f"the environment variable {name[:3]}… is not set:"
            " a setting that ends in `_env` takes the name of a variable, not the secret itself"
        )
    return f"the environment variable {name} is not set"


def get_variable(name: str | None) -> str:
    """Return the stripped value of the environment variable or stored secret `name`, or "" if it is not set."""
    if not name:
        return ""
    return os.environ.get(name, "").strip() or _values_by_name.get(name) or _load_stored_secret(name)


def _load_stored_secret(name: str) -> str:
    for directory in tuple(_directories) if is_stored_secret(name) else ():
        with suppress(OSError):
            return _values_by_name.setdefault(name, (directory / name).read_text("utf-8").strip())
    return ""
