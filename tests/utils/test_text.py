"""Decoding and escaping of text for display."""

import pytest

from frontdesk.utils.encodings import decode_text_file
from frontdesk.utils.text import escape_invisible_characters


@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_decode_text_file_normalizes_bom_and_line_endings(line_ending, encoding):
    content = line_ending.join(["", "---", "description: Café", "---", ""]).encode(encoding)
    assert decode_text_file(content) == "---\ndescription: Café\n---"


def test_invisible_characters_are_escaped_except_crlf():
    assert escape_invisible_characters("+a\r\n+b\rc\x1b[8m\u202e\n") == "+a\n+b‹U+000D›c‹U+001B›[8m‹U+202E›\n"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("## Résumé des changements", "cp1252"), ("## 改动说明\n请描述这次修改的原因，以及如何验证。", "gbk")],
)
def test_decode_text_file_keeps_text_when_encoding_is_legacy(text, encoding):
    assert decode_text_file(text.encode(encoding)) == text
