"""Bounds the size of a tool result, all of which enters the context of the client's model."""

from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any

MAX_LIST_LENGTH = 50


def limit_result_size(tool: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    """Wrap `tool` so that `truncate_lists` is applied to its result."""

    @wraps(tool)
    async def call_tool(**arguments: object) -> Any:
        return truncate_lists(await tool(**arguments))

    return call_tool


def truncate_lists(value: Any) -> Any:
    """Return the JSON `value` with at most `MAX_LIST_LENGTH` items in each field that is a list.

    A truncated field `NAME` gets a sibling `NAME_omitted`, with the number of items that were left out.
    """
    if isinstance(value, list | tuple):
        return [truncate_lists(item) for item in value]
    if not isinstance(value, dict):
        return value
    result = {}
    for key, item in value.items():
        is_truncated = isinstance(item, list | tuple) and len(item) > MAX_LIST_LENGTH
        result[key] = truncate_lists(item[:MAX_LIST_LENGTH] if is_truncated else item)
        if is_truncated:
            result[f"{key}_omitted"] = len(item) - MAX_LIST_LENGTH
    return result
