"""Sanitizing, truncating and formatting text for display."""

import codecs
import re
from collections.abc import Sequence

from frontdesk.utils.redaction import redact

_MAX_SECRET_LENGTH = 4096
# Chinese has no spaces, so each character counts as one word.
_WORD_PATTERN = re.compile(r"[\u3400-\u9fff]|[^\s\u3400-\u9fff]{1,200}")
_CONTROL_PATTERN = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_INVISIBLE_PATTERN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ufeff]")


def strip_control_characters(text: str) -> str:
    """Remove terminal escape sequences and control characters from `text`, except line feeds and tabs."""
    return _CONTROL_PATTERN.sub("", text)


def escape_invisible_characters(text: str) -> str:
    """Replace characters that reorder or hide `text` with their code points, since users approve what they see."""
    return _INVISIBLE_PATTERN.sub(lambda match: f"‹U+{ord(match[0]):04X}›", text.replace("\r\n", "\n"))


def decode_unicode(content: bytes, errors: str = "replace") -> str:
    """Decode `content` as UTF-16 if it has that BOM, as Windows PowerShell writes, or else as UTF-8."""
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.decode("utf-16" if is_utf16 else "utf-8-sig", errors)


def truncate_text(text: str, limit: int) -> str:
    """Return `text` limited to `limit` characters, including the ellipsis that marks a truncation."""
    if len(text) > limit:
        # A secret that is truncated would no longer match.
        text = redact(text[: limit + _MAX_SECRET_LENGTH]) + text[limit + _MAX_SECRET_LENGTH :]
    return text if len(text) <= limit else text[: limit - 1] + "…"


def truncate_with_notice(text: str, limit: int) -> str:
    """Return `text` limited to `limit` characters, including a last line that reports any truncation."""
    if len(text) <= limit:
        return text
    notice = f"\n[Truncated: the full text has {len(text):,} characters.]"
    return truncate_text(text, limit - len(notice)) + notice


def format_single_line(text: str, limit: int = 80) -> str:
    """Return `text` as one line of at most `limit` characters, without control characters."""
    return truncate_text(" ".join(strip_control_characters(text[: limit * 8]).split()), limit)


def format_cost(cost: float | None) -> str:
    """Format `cost` as US dollars, or as "unknown" if it is None."""
    if cost is None:
        return "unknown"
    return f"${cost:.4f}" if 0 < cost < 0.1 else f"${cost:.2f}"


def format_count(count: int, noun: str) -> str:
    """Format `count` with `noun` in the singular or plural, such as "2 steps"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def truncate_words(text: str, limit: int) -> str:
    """Truncate `text` after `limit` words, and append an ellipsis if anything was removed."""
    for index, word in enumerate(_WORD_PATTERN.finditer(text)):
        if index == limit:
            return text[: word.start()].rstrip() + "…"
    return text


def truncate_items(items: Sequence[str], max_count: int, prefix: str = "") -> list[str]:
    """Return the first `max_count` of `items`, followed by `prefix` and the number of omitted ones, if any."""
    omitted_count = len(items) - max_count
    return [*items[:max_count], *([f"{prefix}(+{omitted_count:,})"] if omitted_count > 0 else [])]
