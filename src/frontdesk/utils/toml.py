"""Parses TOML with a limit on nesting, so that no later recursion over the document can overflow the stack."""

import tomllib
from typing import Any

_MAX_DEPTH = 32


def parse_toml(text: str) -> dict[str, Any]:
    """Return the document in `text`. Raise `ValueError` if it is malformed or nested too deeply."""
    depth_error = ValueError(f"tables or arrays are nested more than {_MAX_DEPTH} levels deep")
    try:
        document = tomllib.loads(text)
    except RecursionError:
        raise depth_error from None
    containers: list[Any] = [document]
    for _ in range(_MAX_DEPTH):
        children = (parent.values() if isinstance(parent, dict) else parent for parent in containers)
        containers = [value for values in children for value in values if isinstance(value, dict | list)]
    if containers:
        raise depth_error
    return document
