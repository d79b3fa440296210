"""Encodes the values of the check cache: JSON, which is compressed if it is large."""

import zlib

import msgspec

from frontdesk.core.secrets import encode_redacted

_MIN_COMPRESSED_BYTES = 50_000
_COMPRESSED_PREFIX = "zlib:"


def encode_cache_value(value: msgspec.Struct) -> str:
    """Return `value` as text. It is redacted here, because the store cannot redact compressed text."""
    content = encode_redacted(value)
    if len(content) < _MIN_COMPRESSED_BYTES:
        return content.decode()
    return _COMPRESSED_PREFIX + zlib.compress(content).hex()


def decode_cache_value[T](text: str, value_type: type[T]) -> T:
    is_compressed = text.startswith(_COMPRESSED_PREFIX)
    content = zlib.decompress(bytes.fromhex(text.removeprefix(_COMPRESSED_PREFIX))) if is_compressed else text
    return msgspec.json.decode(content, type=value_type)
