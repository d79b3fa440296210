"""Detects the encoding of a text file, and decodes it."""

import codecs
import re
from typing import NamedTuple

lazy import chardet

# The UTF-32-LE mark starts with the UTF-16-LE mark, so it is tested first.
_BYTE_ORDER_MARKS = frozendict(
    {
        codecs.BOM_UTF8: "utf-8",
        codecs.BOM_UTF32_LE: "utf-32-le",
        codecs.BOM_UTF32_BE: "utf-32-be",
        codecs.BOM_UTF16_LE: "utf-16-le",
        codecs.BOM_UTF16_BE: "utf-16-be",
    }
)
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_INVALID_BYTE = re.compile(r"[\udc80-\udcff]")
_MULTIBYTE_CHARACTER = re.compile(r"[^\0-\x7f\udc80-\udcff]")
_MIN_DETECTION_CONFIDENCE = 0.05
_DETECTION_SAMPLE_BYTES = 200_000


class DecodedText(NamedTuple):
    """A file's content without its `bom`. Bytes that `encoding` cannot decode are lone surrogates in `text`."""

    text: str
    encoding: str
    bom: bytes


def decode_losslessly(content: bytes) -> DecodedText:
    """Decode `content` with the first candidate encoding that encodes it back unchanged, or else as UTF-8."""
    bom = next((mark for mark in _BYTE_ORDER_MARKS if content.startswith(mark)), b"")
    for encoding in [_BYTE_ORDER_MARKS[bom]] if bom else _detect_encodings(content):
        try:
            text = content[len(bom) :].decode(encoding, get_error_handler(encoding))
            if bom + text.encode(encoding, get_error_handler(encoding)) == content:
                return DecodedText(text, encoding, bom)
        except UnicodeError, LookupError:
            continue
    return DecodedText(content.decode(errors="surrogateescape"), "utf-8", b"")


def decode_text_file(content: bytes) -> str:
    """Decode `content` in its detected encoding, without a BOM or NUL characters, and with LF line endings."""
    text = _SURROGATE.sub("\ufffd", decode_losslessly(content).text)
    return "\n".join(text.replace("\0", "").splitlines()).strip()


def get_error_handler(encoding: str) -> str:
    """Return the codec error handler with which `encoding` preserves undecodable bytes, if it has one."""
    if encoding.startswith(("utf-16", "utf-32")):
        return "surrogatepass"
    return "surrogateescape" if encoding == "utf-8" else "strict"


def _detect_encodings(content: bytes) -> list[str]:
    """List candidate encodings for `content`, which has no BOM, most likely first."""
    if b"\0" not in content:
        if content.isascii():
            return ["utf-8"]
        text = content.decode(errors="surrogateescape")
        # UTF-8 with a few corrupt bytes is still UTF-8. Legacy CJK text forms some valid sequences by chance.
        if not _INVALID_BYTE.search(text) or _is_mostly_utf8(text):
            return ["utf-8"]
    # Detection reads a bounded sample, which must include the first line that is not ASCII.
    first_non_ascii = None if b"\0" in content else re.search(rb"[\x80-\xff]", content)
    offset = 0
    if first_non_ascii and first_non_ascii.start() > _DETECTION_SAMPLE_BYTES // 2:
        offset = content.rfind(b"\n", 0, first_non_ascii.start()) + 1
    detection = chardet.detect(content[offset : offset + _DETECTION_SAMPLE_BYTES])
    if not detection["encoding"]:
        return []
    detected = [detection["encoding"].lower()]
    is_confident = detection["confidence"] >= _MIN_DETECTION_CONFIDENCE
    return [*detected, "cp1252", "latin-1"] if is_confident else ["cp1252", *detected, "latin-1"]


def _is_mostly_utf8(text: str) -> bool:
    """Return whether `text` has more than twice as many valid multibyte characters as undecodable bytes."""
    return _count_matches(_MULTIBYTE_CHARACTER, text) > 2 * _count_matches(_INVALID_BYTE, text)


def _count_matches(pattern: re.Pattern[str], text: str) -> int:
    return sum(1 for _ in pattern.finditer(text))
