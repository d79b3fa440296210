"""Fits text and tables to the terminal's width, without a line break inside a word."""

import os
import re
import sys
from collections.abc import Sequence

lazy from rich.cells import cell_len

_COLUMN_GAP = 2
_MIN_WRAPPED_COLUMN_WIDTH = 20
# Chinese has no spaces, and a line may break after any of its characters.
# Compiling wide ranges is slow, so it is left until the first use.
_WORD_PATTERN = r"\s*(?:[\u3400-\u9fff][\u3000-\u303f\uff00-\uffef]*|[^\s\u3400-\u9fff]+)"


def get_terminal_width(*, err: bool = False) -> int | None:
    """Return the column count of standard output, or with `err` of standard error. None if it is not a terminal."""
    stream = sys.stderr if err else sys.stdout
    return (os.get_terminal_size(stream.fileno()).columns or None) if stream.isatty() else None


def wrap_text(text: str, width: int) -> str:
    """Break the lines of `text` between words so that they fit in `width` cells, and keep their indentation.

    A word that is wider than `width` stays whole, so that a path or a URL can be copied. So does an indented
    `sudo` command.
    """
    lines = []
    for line in text.split("\n"):
        is_command = line.startswith(" ") and "sudo" in line.split()
        if cell_len(line) <= width or is_command:
            lines.append(line)
            continue
        indent, current_line = line[: len(line) - len(line.lstrip())], ""
        for word in re.findall(_WORD_PATTERN, line.rstrip()):
            if current_line and cell_len(current_line + word) > width:
                lines.append(current_line)
                current_line = indent + word.lstrip()
            else:
                current_line += word
        lines.append(current_line)
    return "\n".join(lines)


def shorten_line(line: str, width: int) -> str:
    """Return `line` as one line of at most `width` cells, ending with an ellipsis if words were removed."""
    line = " ".join(line.split())
    return line if cell_len(line) <= width else wrap_text(line, width - 1).partition("\n")[0] + "…"


def compute_column_widths(rows: Sequence[Sequence[str]], width: int) -> list[int] | None:
    """Return column widths with which `rows` fit in `width` cells, or None if a word would have to be broken."""
    columns = list(zip(*rows, strict=True))
    widths = [max(map(cell_len, column)) for column in columns]
    min_widths = [
        max(
            [
                min(natural_width, _MIN_WRAPPED_COLUMN_WIDTH),
                *(cell_len(word) for cell in column for word in cell.split()),
            ]
        )
        for column, natural_width in zip(columns, widths, strict=True)
    ]
    available_width = width - _COLUMN_GAP * (len(columns) - 1)
    if sum(min_widths) > available_width:
        return None
    widths = [min(column_width, available_width) for column_width in widths]
    while sum(widths) > available_width:
        widths[max(range(len(widths)), key=lambda index: widths[index] - min_widths[index])] -= 1
    return widths
