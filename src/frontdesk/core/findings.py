"""The result type of `frontdesk doctor` checks."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct


class Finding(Struct, frozen=True):
    """The result of one diagnostic check of `subject`. `fix` tells the user how to resolve a failure."""

    subject: str
    ok: bool
    detail: str
    fix: str = ""
    data: dict[str, Any] = {}
    """The facts in `detail`, as JSON values."""


type DiagnosticsListener = Callable[[Finding | str], None]
"""Receives each Finding as soon as it is known, and a description of each slow step before it starts."""
