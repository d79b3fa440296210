"""The registry of secrets, and the redaction of everything that is stored, logged or sent.

`redact` replaces registered secrets only, so it is safe for source code and for text that a model must reproduce.
`redact_diagnostic` also strips the credentials of unregistered URLs, and is for logs, errors and exported traces.
"""

import json
import os
import re
from base64 import b64encode
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, quote_plus, unquote

lazy import msgspec  # The CLI imports this module at startup.

from frontdesk.core.errors import UsageError
from frontdesk.core.repositories import encode_credentials, find_urls, get_userinfo, replace_urls, strip_credentials
from frontdesk.core.stored_secrets import describe_missing_variable, get_variable
from frontdesk.utils.redaction import add_replacements, redact

REDACTED = "[secret]"
# Redacting "none", or a password such as "frontdesk", would corrupt ordinary text and branch names.
_PLACEHOLDER = re.compile(r".{0,7}|[a-z]{8,10}", re.DOTALL)
_FIELD_NAME = re.compile(r"[a-z_]+")
_HOST_PREFIX = re.compile(r"[^/?#:'\s,;)]*")
_TOKEN_VARIABLE = re.compile(r".+_(API_KEY|TOKEN)")
_URL_VARIABLE = re.compile(r"INDEX|REGISTRY|PROXY", re.IGNORECASE)
_MIN_TOKEN_LENGTH = 20
_MIN_FRAGMENT_LENGTH = 4
_registered: set[str] = set()


def secret(variable: str) -> str:
    """Return the secret in the environment variable `variable`, and register it."""
    if not (value := register_variable(variable)):
        reason = describe_missing_variable(variable)
        raise UsageError(f"{reason[0].upper()}{reason[1:]}.")
    return value


def register_secret(value: str) -> str:
    """Register `value` for redaction in its plain, JSON, URL and Base64 encodings, and return it."""
    if value not in _registered and not _PLACEHOLDER.fullmatch(value):
        add_replacements(dict.fromkeys(_list_encodings(value), REDACTED))
        _registered.add(value)
    return value


def register_variable(variable: str) -> str:
    """Register and return the environment variable or stored secret `variable`, or return "" if it is not set."""
    value = get_variable(variable)
    if value and _PLACEHOLDER.fullmatch(value):
        # The value is too short to match alone, but is unambiguous in the output of `env`.
        add_replacements({f"{variable}={value}": f"{variable}={REDACTED}"})
    register_url_credentials(value)
    return register_secret(value)


def register_credentials(url: str) -> set[str]:
    """Register the credentials of `url`, and return each form in which a program may write them."""
    values: set[str] = set()
    for spelling in {url, encode_credentials(url)}:
        userinfo = get_userinfo(spelling)
        user, _, password = userinfo.partition(":")
        location = spelling.partition(f"://{userinfo}@")[2]
        # A user is a token only in an HTTP URL, and not if it repeats in the path, as an Azure organization does.
        has_token = f"://{user}@" not in strip_credentials(spelling) and user not in location
        tokens = [user] if has_token and (not password or len(user) >= _MIN_TOKEN_LENGTH) else []
        if not password and not any(tokens):
            continue
        values |= {decode(part) for part in (userinfo, password, *tokens) for decode in (str, unquote)}
        # Next to its user and host, a password that is too short to match alone is unambiguous.
        host = _HOST_PREFIX.findall(location)[0]
        add_replacements({f"://{userinfo}@{host}": f"://{REDACTED}@{host}"})
        for value in (password, *tokens):
            register_secret(value)
            register_secret(unquote(value))
    return values - {""}


def register_url_credentials(text: str) -> set[str]:
    """Apply `register_credentials` to each URL in `text`, and return the union of the results."""
    return {value for url in find_urls(text) for value in register_credentials(url)}


def register_environment() -> None:
    """Register the environment's API keys and tokens, and the credentials of its package indexes and proxies."""
    for variable, value in os.environ.items():
        if _TOKEN_VARIABLE.fullmatch(variable):
            register_secret(value.strip())
        elif _URL_VARIABLE.search(variable):
            register_url_credentials(value if "://" in value else f"http://{value}")


def redact_bytes(data: bytes) -> bytes:
    """Apply `redact` to `data`, which need not be valid UTF-8."""
    return redact(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def redact_diagnostic(text: str) -> str:
    """Return `text` without registered secrets and without the credentials of any URL."""
    return strip_url_credentials(redact(text).replace(f"://{REDACTED}@", "://"))


def strip_url_credentials(text: str) -> str:
    """Apply `strip_credentials` to every URL in `text`."""
    return replace_urls(text, strip_credentials) if "@" in text else text


def redact_truncated(head: str, tail: str) -> tuple[str, str]:
    """Replace the start of a secret at the end of `head`, and the end of a secret at the start of `tail`."""
    head_length = tail_length = 0
    for value in tuple(_registered):
        for length in range(_MIN_FRAGMENT_LENGTH, len(value) + 1):
            if head.endswith(value[:length]):
                head_length = max(head_length, length)
            if tail.startswith(value[-length:]):
                tail_length = max(tail_length, length)
    return (
        head[:-head_length] + REDACTED if head_length else head,
        REDACTED + tail[tail_length:] if tail_length else tail,
    )


def redact_structure(
    value: Any, on_text: Callable[[str], str] = redact, on_bytes: Callable[[bytes], Any] = redact_bytes
) -> Any:
    """Return a copy of the JSON-like `value` with `on_text` applied to its strings and `on_bytes` to its bytes.

    Numbers and field names are kept even if they spell a secret, so that the result still decodes.
    """

    def redact_node(node: Any) -> Any:
        if isinstance(node, str):
            return on_text(node)
        if isinstance(node, dict):
            return {
                key if _FIELD_NAME.fullmatch(str(key)) else redact_node(key): redact_node(item)
                for key, item in node.items()
            }
        if isinstance(node, (list, tuple)):
            return [redact_node(item) for item in node]
        return on_bytes(node) if isinstance(node, bytes) else node

    return redact_node(value)


def encode_redacted(value: object) -> bytes:
    """Encode `value` as JSON, with every registered secret replaced."""
    encoded = msgspec.json.encode(value)
    text = encoded.decode()
    if redact(text) == text:
        return encoded
    return msgspec.json.encode(redact_structure(msgspec.to_builtins(value, builtin_types=[bytes])))


def _list_encodings(value: str) -> set[str]:
    data = value.encode(errors="surrogateescape")
    encodings = {value, json.dumps(value)[1:-1], quote(data), quote(data, safe=""), quote_plus(data)}
    # Inside longer data, the Base64 form depends on the offset modulo 3. Characters shared with neighbours are omitted.
    for offset in range(3):
        encoded = b64encode(bytes(offset) + data).decode()
        encodings.add(encoded[(offset * 4 + 2) // 3 : (offset + len(data)) * 4 // 3])
    return encodings | {b64encode(data).decode()}
