"""Parsing and verification helpers for the payloads and headers that services send."""

import hmac
from typing import Any

import msgspec

from frontdesk.core.errors import UsageError
from frontdesk.core.ports.sources import HookRefused
from frontdesk.core.secrets import secret


def parse_json_body(body: bytes) -> Any:
    """Decode a UTF-8 JSON `body`. Raise `HookRefused` with status 400 if it is invalid."""
    try:
        return msgspec.json.decode(body.decode("utf-8-sig"))
    except (UnicodeDecodeError, msgspec.DecodeError, RecursionError) as error:
        raise HookRefused(400, f"The body is not JSON in UTF-8: {error}") from None


def shaped[T](payload: Any, shape: type[T]) -> T:
    """Convert `payload` to the type `shape`. Raise `UsageError` that names any invalid field."""
    try:
        return msgspec.convert(payload, shape)
    except msgspec.ValidationError as error:
        raise UsageError(f"The event cannot be read: {error}") from None


def read_hook_secret(source_name: str, variable: str | None) -> str:
    """Return the webhook secret in `variable`. Raise `HookRefused`: 401 if it is None, and 503 if it is not set."""
    if variable is None:
        raise HookRefused(401, f"The Source {source_name} has no webhook_secret_env, so it accepts no webhooks.")
    try:
        return secret(variable)
    except UsageError as error:
        raise HookRefused(503, str(error)) from None


def is_same_secret(actual: str, expected: str) -> bool:
    """Compare two secrets in constant time."""
    return hmac.compare_digest(actual.encode(errors="replace"), expected.encode())


def parse_integer_header(header: str | None) -> float | None:
    """Parse a `header` value that holds a non-negative integer, such as a rate limit. Otherwise return None."""
    return float(header) if header and header.strip().isdecimal() else None
