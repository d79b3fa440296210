"""Conversion between a file's bytes and the text that a model reads and writes."""

import re
from collections import Counter
from dataclasses import dataclass
from difflib import SequenceMatcher

from frontdesk.utils.encodings import decode_losslessly, get_error_handler
from frontdesk.worker.tools.base import ToolError

_LINE = re.compile(r"([^\r\n]*)(\r\n|\r|\n)|([^\r\n]+)")
_UNDISPLAYABLE = re.compile(r"[\0\ud800-\udfff]")


@dataclass(frozen=True)
class TextFile:
    """A decoded file. `encode(text)` always returns the original bytes."""

    text: str
    """The content without its BOM. Bytes that `encoding` cannot decode are lone surrogates."""
    encoding: str = "utf-8"
    bom: bytes = b""

    @classmethod
    def from_bytes(cls, content: bytes) -> TextFile:
        return cls(*decode_losslessly(content))

    @property
    def display_text(self) -> str:
        """The text for a model: LF line endings, and U+FFFD for NUL and undecodable bytes."""
        return _mask_undisplayable(self.text.replace("\r\n", "\n").replace("\r", "\n"))

    def encode(self, text: str) -> bytes:
        """Return `text` with this file's BOM and encoding. Raise ToolError if the encoding lacks a character."""
        try:
            return self.bom + text.encode(self.encoding, get_error_handler(self.encoding))
        except UnicodeEncodeError as error:
            character = text[error.start]
            raise ToolError(
                f"The file is encoded as {self.encoding}, which has no {character!r} (U+{ord(character):04X}). "
                "Use an escape sequence or another character, or convert the file with the shell."
            ) from None

    def overwrite(self, content: str) -> bytes:
        """Return the bytes of `content` in this file's encoding and line endings.

        Unchanged lines keep their bytes. A replaced line keeps its ending, and an inserted line gets the most
        common one. Raise ToolError if a changed line would turn undecodable bytes into U+FFFD.
        """
        old_lines = _split_lines(self.text)
        new_lines = _split_lines(content.removeprefix("\ufeff") if self.bom else content)
        ending_counts = Counter(ending for _, ending in old_lines if ending)
        common_ending = ending_counts.most_common(1)[0][0] if ending_counts else ""
        has_masked_bytes = bool(_UNDISPLAYABLE.search(self.text))
        needs_alignment = has_masked_bytes or len(ending_counts) > 1
        originals = _align_lines(old_lines, new_lines) if needs_alignment else {}
        parts: list[str] = []
        for index, (body, ending) in enumerate(new_lines):
            old_body, old_ending = originals.get(index, ("", ""))
            if body == _mask_undisplayable(old_body):
                body = old_body
            elif has_masked_bytes and "\ufffd" in body:
                raise ToolError(
                    f"Line {index + 1} of content has \ufffd, which stands for bytes that are not text. "
                    "Use edit on the rest of that line, so that those bytes are preserved."
                )
            ending = ending and (old_ending or common_ending or ending)
            if parts and parts[-1].endswith("\r") and not body and ending == "\n":
                ending = "\r"  # CR followed by LF would merge two line endings into one.
            parts.append(body + ending)
        return self.encode("".join(parts))


def _mask_undisplayable(text: str) -> str:
    return _UNDISPLAYABLE.sub("\ufffd", text)


def _split_lines(text: str) -> list[tuple[str, str]]:
    """Return each line's body and ending. The ending of an unterminated last line is empty."""
    return [(body or last_body, ending) for body, ending, last_body in _LINE.findall(text)]


def _align_lines(old_lines: list[tuple[str, str]], new_lines: list[tuple[str, str]]) -> dict[int, tuple[str, str]]:
    """Map indexes of `new_lines` to the lines of `old_lines` that they keep or replace."""
    matcher = SequenceMatcher(
        None, [_mask_undisplayable(body) for body, _ in old_lines], [body for body, _ in new_lines]
    )
    originals: dict[int, tuple[str, str]] = {}
    for _, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        originals.update(zip(range(new_start, new_end), old_lines[old_start:old_end], strict=False))
    return originals
