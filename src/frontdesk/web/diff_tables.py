"""Renders the sections of a file's diff as table rows, since a template is slow over thousands of lines."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field
from typing import Literal

from markupsafe import Markup, escape

from frontdesk.core.diffs import DiffLine, DiffSection, pair_lines
from frontdesk.utils.text import escape_invisible_characters, format_count
from frontdesk.web.markup import highlight_lines

DiffLayout = Literal["unified", "split"]
_EXPANSION_LINE_COUNT = 20
_MAX_EXPANSION_LINE_COUNT = 5_000
_MAX_HIGHLIGHTED_LINES = 2_000


def render_diff_table(
    sections: Sequence[DiffSection],
    path: str,
    layout: DiffLayout = "unified",
    uncovered_numbers: Set[int] = frozenset(),
    *,
    can_comment: bool = False,
) -> Markup:
    """Render `sections` of the file `path`, and mark the new lines in `uncovered_numbers`."""
    renderer = _TableRenderer(layout, uncovered_numbers, can_comment)
    visible_sections = [section for section in sections if section.is_visible]
    is_highlighted = sum(len(section.lines) for section in visible_sections) <= _MAX_HIGHLIGHTED_LINES
    for section in visible_sections:
        # Each side is highlighted alone, because a removed line may open a string that its replacement opens too.
        for excluded_kind in ("added", "removed"):
            lines = [line for line in section.lines if line.kind != excluded_kind]
            if excluded_kind == "removed" or any(line.kind == "removed" for line in lines):
                texts = [escape_invisible_characters(line.text).removesuffix("\n") for line in lines]
                html_lines = highlight_lines(texts, path) if is_highlighted else map(escape, texts)
                renderer.html_by_line.update(zip(lines, html_lines, strict=True))
    columns = '<col class="gutter"><col>' * 2 if layout == "split" else '<col class="gutter">' * 2 + "<col>"
    rows = "".join(renderer.iter_rows(sections))
    return Markup(f'<table class="diff {layout}-layout"><colgroup>{columns}</colgroup><tbody>{rows}</tbody></table>')


@dataclass
class _TableRenderer:
    layout: DiffLayout
    uncovered_numbers: Set[int]
    can_comment: bool
    html_by_line: dict[DiffLine, Markup] = field(default_factory=dict)

    def iter_rows(self, sections: Sequence[DiffSection]) -> Iterator[str]:
        for index, section in enumerate(sections):
            if not section.is_visible:
                following = sections[index + 1] if index + 1 < len(sections) else None
                buttons = _render_expansion_buttons(section, is_first=index == 0, is_last=following is None)
                yield self._render_header_row(buttons, following.definition if following else "")
                continue
            # An excerpt has no collapsed sections, so each of its sections needs a header.
            starts_file = 1 in (section.lines[0].old_number, section.lines[0].new_number)
            if not starts_file and (index == 0 or sections[index - 1].is_visible):
                yield self._render_header_row("", section.definition)
            if self.layout == "split":
                yield from (self._render_split_row(old, new) for old, new in pair_lines(section.lines))
            else:
                yield from map(self._render_unified_row, section.lines)

    def _render_header_row(self, buttons: str, definition: str) -> str:
        column_count = 4 if self.layout == "split" else 3
        label = escape(escape_invisible_characters(definition))
        return f'<tr class="hunk"><td colspan="{column_count}">{buttons}<span>{label}</span></td></tr>'

    def _render_unified_row(self, line: DiffLine) -> str:
        cells = self._render_number_cell(line, "old") + self._render_number_cell(line, "new")
        return f'<tr class="{line.kind}">{cells}{self._render_code_cell(line)}</tr>'

    def _render_split_row(self, old: DiffLine | None, new: DiffLine | None) -> str:
        blank_cells = '<td class="blank"></td>' * 2
        old_cells = self._render_number_cell(old, "old") + self._render_code_cell(old) if old else blank_cells
        new_cells = self._render_number_cell(new, "new") + self._render_code_cell(new) if new else blank_cells
        return f'<tr class="{"same" if old is new else "changed"}">{old_cells}{new_cells}</tr>'

    def _render_number_cell(self, line: DiffLine, side: Literal["old", "new"]) -> str:
        number = line.old_number if side == "old" else line.new_number
        if number is None:
            return f'<td class="line-number {line.kind}"></td>'
        content = str(number)
        # An unchanged line takes comments on its new number only.
        if self.can_comment and (side == "new" or line.kind == "removed"):
            label = f"Comment on {'removed line' if side == 'old' else 'line'} {number}"
            content = f'<button tabindex="-1" aria-label="{label}">{number}</button>'
        return f'<td class="line-number {line.kind}" data-{side}="{number}">{content}</td>'

    def _render_code_cell(self, line: DiffLine) -> str:
        labels = ""
        if line.kind != "same" and line.text.endswith("\r\n"):
            labels += '<i class="line-label" data-label="CRLF"></i>'
        if line.kind != "same" and not line.text.endswith("\n"):
            labels += '<i class="line-label" data-label="No newline at end of file"></i>'
        if is_uncovered := line.new_number in self.uncovered_numbers:
            labels += '<i class="line-label toned warn" data-label="No test executed this line"></i>'
        return f'<td class="code {line.kind}{" uncovered" * is_uncovered}">{self.html_by_line[line]}{labels}</td>'


def _render_expansion_buttons(section: DiffSection, *, is_first: bool, is_last: bool) -> str:
    """Render the buttons that expand the collapsed `section`: wholly, or from the ends that touch visible lines."""
    first_number, line_count = section.lines[0].new_number or 1, len(section.lines)
    expansions = []
    if line_count > _EXPANSION_LINE_COUNT:
        if not is_first:
            expansions.append((first_number, _EXPANSION_LINE_COUNT, f"↓ Next {_EXPANSION_LINE_COUNT}"))
        if not is_last:
            start_number = first_number + line_count - _EXPANSION_LINE_COUNT
            expansions.append((start_number, _EXPANSION_LINE_COUNT, f"↑ Previous {_EXPANSION_LINE_COUNT}"))
    if line_count <= _MAX_EXPANSION_LINE_COUNT:
        expansions.append((first_number, line_count, f"Expand {format_count(line_count, 'line')}"))
    return "".join(
        f'<button data-expand="{start}-{start + count - 1}">{label}</button>' for start, count, label in expansions
    )
