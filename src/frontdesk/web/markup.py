"""Renders Markdown and highlighted code. No other module converts untrusted text to HTML."""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import PurePosixPath

from markdown_it import MarkdownIt
from markupsafe import Markup, escape
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexer import Lexer
from pygments.lexers import find_lexer_class_for_filename

from frontdesk.utils.text import escape_invisible_characters, strip_control_characters

_MAX_MARKDOWN_CHARACTERS = 20_000
_MAX_HIGHLIGHTED_LINE_CHARACTERS = 400
_FORMATTER = HtmlFormatter(nowrap=True, classprefix="t-")


def is_http_url(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


class _HttpLinkMarkdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:  # noqa: N802
        return is_http_url(url)


_markdown = _HttpLinkMarkdown("js-default", {"html": False, "breaks": True}).disable("image")


def render_markdown(text: str) -> Markup:
    """Render `text` without raw HTML, images or non-HTTP links. Very long text is shown preformatted."""
    if len(text) > _MAX_MARKDOWN_CHARACTERS:
        return Markup("<pre>{}</pre>").format(strip_control_characters(text))
    return Markup(_markdown.render(strip_control_characters(text)))


def render_inline_code(text: str) -> Markup:
    """Escape `text`, and convert only its backtick spans to `<code>`."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(strip_control_characters(text)))))


def render_diff_hunks(text: str) -> Markup:
    """Color the lines of the patch fragment `text` by their leading + or -."""
    css_classes = {"+": "toned good", "-": "toned bad"}
    span = Markup('<span class="{}">{}</span>')
    lines = escape_invisible_characters(text).split("\n")
    return Markup("\n").join(span.format(css_classes.get(line[:1], ""), line) for line in lines)


def highlight_lines(lines: Sequence[str], path: str) -> list[Markup]:
    """Return each of `lines` as HTML, highlighted in the language of `path` if that is known."""
    if lexer := _find_lexer(PurePosixPath(path).name):
        code = "".join(f"{line}\n" if len(line) <= _MAX_HIGHLIGHTED_LINE_CHARACTERS else "\n" for line in lines)
        html_lines = highlight(code, lexer, _FORMATTER).split("\n")[:-1]
        if len(html_lines) == len(lines):
            return [Markup(html) if html else escape(line) for line, html in zip(lines, html_lines, strict=True)]
    return [escape(line) for line in lines]


# Finding a lexer tests the filename against every Pygments pattern, which is slow.
@lru_cache(maxsize=1024)
def _find_lexer(name: str) -> Lexer | None:
    lexer_class = find_lexer_class_for_filename(name)
    return lexer_class(stripnl=False) if lexer_class else None
