"""A static site, its `preview` settings, and PNG files for tests."""

import struct
import zlib

SERVER_COMMAND = "python3 -m http.server $PORT"
SITE_FILES = {
    "index.html": "<!doctype html><title>Shop</title><h1>Helo</h1>",
    "about.html": "<!doctype html><title>About</title><p>Since 2020</p>",
}


def encode_chunk(chunk_type, content):
    return struct.pack(">I", len(content)) + chunk_type + content + struct.pack(">I", zlib.crc32(chunk_type + content))


def build_png(width=2, height=2, *, shade=0, row_count=None, extra_chunk=b""):
    """Return an RGB image. `row_count` overrides the number of rows of pixel data."""
    header = encode_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    rows = (b"\0" + bytes([shade]) * 3 * width) * (height if row_count is None else row_count)
    pixels = encode_chunk(b"IDAT", zlib.compress(rows))
    return b"\x89PNG\r\n\x1a\n" + header + extra_chunk + pixels + encode_chunk(b"IEND", b"")
