"""Validates a PNG from an untrusted process without decoding its pixels."""

import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_MAX_PIXEL_COUNT = 16_000_000
_CHANNEL_COUNT_BY_COLOR_TYPE = frozendict({0: 1, 2: 3, 4: 2, 6: 4})


class Png(NamedTuple):
    """A valid PNG file and its size in pixels."""

    data: bytes
    width: int
    height: int


def sanitize_png(data: bytes) -> Png:
    """Return `data` with only its header and pixel chunks.

    Raises `ValueError` unless it is a complete, non-interlaced PNG with 8 bits per channel and no palette.
    """
    chunks = list(_iter_chunks(data))
    if not chunks or (chunks[0][0], len(chunks[0][1])) != (b"IHDR", 13) or chunks[-1] != (b"IEND", b""):
        raise ValueError("the PNG does not start with IHDR and end with IEND")
    header = chunks[0][1]
    width, height, bit_depth, color_type, *methods = struct.unpack(">IIBBBBB", header)
    if bit_depth != 8 or color_type not in _CHANNEL_COUNT_BY_COLOR_TYPE or any(methods):
        raise ValueError("the PNG has an unsupported pixel format")
    if not 0 < width * height <= _MAX_PIXEL_COUNT:
        raise ValueError(f"the PNG has {width}x{height} pixels, and the limit is {_MAX_PIXEL_COUNT:,}")
    compressed = b"".join(content for chunk_type, content in chunks if chunk_type == b"IDAT")
    expected_size = height * (1 + width * _CHANNEL_COUNT_BY_COLOR_TYPE[color_type])
    decompressor = zlib.decompressobj()
    try:
        actual_size = len(decompressor.decompress(compressed, expected_size + 1))
    except zlib.error as error:
        raise ValueError(f"the PNG's pixel data is corrupt: {error}") from None
    if actual_size != expected_size or not decompressor.eof or decompressor.unused_data:
        raise ValueError(f"the PNG's pixel data does not match its size of {width}x{height}")
    encoded_chunks = (_encode_chunk(b"IHDR", header), _encode_chunk(b"IDAT", compressed), _encode_chunk(b"IEND", b""))
    return Png(_SIGNATURE + b"".join(encoded_chunks), width, height)


def _iter_chunks(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the type and content of each chunk of `data`."""
    if not data.startswith(_SIGNATURE):
        raise ValueError("the data has no PNG signature")
    offset = len(_SIGNATURE)
    while offset < len(data):
        end = offset + 12 + int.from_bytes(data[offset : offset + 4])
        chunk_type, content = data[offset + 4 : offset + 8], data[offset + 8 : end - 4]
        if data[offset:end] != _encode_chunk(chunk_type, content):
            raise ValueError(f"the PNG chunk at offset {offset} is truncated or has a wrong checksum")
        yield chunk_type, content
        offset = end


def _encode_chunk(chunk_type: bytes, content: bytes) -> bytes:
    return len(content).to_bytes(4) + chunk_type + content + zlib.crc32(chunk_type + content).to_bytes(4)
