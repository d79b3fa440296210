"""The Jinja environment and its filters. All output is escaped, except HTML from `markup`."""

import asyncio
from datetime import UTC, datetime
from urllib.parse import urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from frontdesk.core import stages
from frontdesk.core.acts import Act
from frontdesk.utils.text import (
    escape_invisible_characters,
    format_cost,
    format_count,
    format_single_line,
    strip_control_characters,
    truncate_text,
)
from frontdesk.web import markup
from frontdesk.web.diff_tables import render_diff_table


def _sanitize_output(value: object) -> object:
    return strip_control_characters(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _render_time(timestamp: float) -> Markup:
    """Render the Unix `timestamp` as a `<time>` element."""
    # live.js replaces the text with a relative age, and adds a tooltip in the browser's time zone.
    utc_time = datetime.fromtimestamp(timestamp, UTC)
    return Markup('<time datetime="{}">{}</time>').format(utc_time.isoformat(timespec="seconds"), f"{utc_time:%b %d}")


def format_compact_number(value: float) -> str:
    """Format `value` with three significant digits and a suffix, such as 1.5k or 20M."""
    for scale, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if value >= scale * 0.9995:
            return f"{value / scale:.3g}{suffix}"
    return f"{value:.3g}"


def _format_duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.3g} h"


def _describe_act(act: Act) -> str:
    """Return the type of `act`, with its text, title or branch on one line."""
    subject = getattr(act, "text", None) or getattr(act, "title", None) or getattr(act, "branch", None)
    return f"{type(act).__name__}: {format_single_line(subject, 200)}" if subject else type(act).__name__


def _build_url(path: str, **query: object) -> str:
    """Append the non-empty values of `query` to `path`."""
    parameters = {name: value for name, value in query.items() if value}
    return f"{path}?{urlencode(parameters)}" if parameters else path


_environment = Environment(
    loader=PackageLoader("frontdesk.web"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_sanitize_output,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.filters |= {
    "describe_act": _describe_act,
    "escape_invisible": escape_invisible_characters,
    "format_utc_time": lambda timestamp: f"{datetime.fromtimestamp(timestamp, UTC):%b %d, %H:%M:%S} UTC",
    "truncate_text": truncate_text,
    "format_compact_number": format_compact_number,
    "format_count": format_count,
    "format_duration": _format_duration,
    "render_diff_hunks": markup.render_diff_hunks,
    "render_markdown": markup.render_markdown,
    "format_cost": format_cost,
    "format_single_line": format_single_line,
    "format_percent": lambda fraction: "–" if fraction is None else f"{fraction:.0%}",
    "format_repo_name": lambda repo: repo.rstrip("/").removesuffix(".git").rpartition("/")[2],
    "render_time": _render_time,
    "render_inline_code": markup.render_inline_code,
    "format_label": lambda name: str(name).replace("_", " ").capitalize(),
}
_environment.tests["http_url"] = markup.is_http_url
_environment.globals |= {"build_url": _build_url, "render_diff_table": render_diff_table, "stages": stages}


async def render_template(
    request: Request, template_name: str, *, status_code: int = 200, **context: object
) -> HTMLResponse:
    """Render `template_name` on a worker thread, with `context` and the variables that every page needs."""
    context |= {
        "path": request.url.path,
        "token_owner": getattr(request.state, "token_owner", None),
        "notice": request.app.state.notice,
        "has_nodes": bool(request.app.state.desk.runtime.cluster.temporal),
        "settings_error": request.app.state.desk.runtime.live_settings.error,
    }
    page = await asyncio.to_thread(lambda: _environment.get_template(template_name).render(context))
    return HTMLResponse(page.encode(errors="replace"), status_code)
