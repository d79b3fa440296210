"""Validation of PNG files."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from frontdesk.utils.png import sanitize_png
from tests.support.preview import build_png, encode_chunk

VALID_PNG = build_png(3, 2)


def test_png_keeps_only_header_and_pixels():
    with_text = build_png(3, 2, extra_chunk=encode_chunk(b"tEXt", b"a\0<script>"))
    assert sanitize_png(with_text) == (VALID_PNG, 3, 2)


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [
        (b"<svg></svg>", "no PNG signature"),
        (VALID_PNG[:8], "IHDR"),
        (VALID_PNG[:-12], "IEND"),
        (VALID_PNG + b"<html>", "truncated"),
        (build_png(row_count=1), "does not match"),
        (build_png(row_count=1000), "does not match"),
        (build_png(0, 0), "0x0 pixels"),
        (build_png(5000, 5000, row_count=0), "limit"),
    ],
)
def test_png_is_rejected_when_malformed(data, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        sanitize_png(data)


@given(st.integers(0, len(VALID_PNG) - 1), st.integers(1, 255))
def test_png_is_rejected_when_any_byte_changes(index, mask):
    data = bytearray(VALID_PNG)
    data[index] ^= mask
    with pytest.raises(ValueError, match="PNG"):
        sanitize_png(bytes(data))
