"""Looks up built-in and plugin Source classes by their `type`."""

from functools import cache
from importlib.metadata import entry_points
from typing import Any

from frontdesk.core.errors import UsageError, format_suggestion
from frontdesk.core.ports.sources import Source
from frontdesk.utils.lazy_imports import load_entry_point

ENTRY_POINT_GROUP = "frontdesk.sources"


def list_source_types() -> list[str]:
    return sorted(entry_points(group=ENTRY_POINT_GROUP).names)


@cache
def load_source_class(source_type: str) -> type[Source[Any]]:
    """Import the class registered as `source_type`. Raise `UsageError` if there is none."""
    for entry_point in entry_points(group=ENTRY_POINT_GROUP, name=source_type):
        source_class: type[Source[Any]] = load_entry_point(entry_point)
        return source_class
    raise UsageError(f"there is no Source of type {source_type!r}{format_suggestion(source_type, list_source_types())}")
