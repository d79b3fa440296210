"""Loads pages of a running app in the browser, and takes their screenshots."""

import asyncio
from base64 import b64decode
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from frontdesk.core.ports.sandbox import Sandbox
from frontdesk.core.settings.preview import PreviewSettings
from frontdesk.core.settings.repos import RepoSettings
from frontdesk.preview.browser import find_browser, open_browser
from frontdesk.preview.devtools import DevToolsConnection
from frontdesk.preview.errors import DevToolsError, ResponseTooLargeError
from frontdesk.preview.page_events import PageMonitor
from frontdesk.preview.web_app import format_app_output, start_web_app
from frontdesk.utils.png import Png, sanitize_png

MAX_PNG_BYTES = 2_000_000
MAX_PAGE_HEIGHT = 4_000
_MAX_TEXT_CHARACTERS = 2_000
_NETWORK_IDLE_TIMEOUT_SECONDS = 5
_SCALES = (1, 0.5, 0.25)
_INSPECTION_SCRIPT = f"""document.fonts.ready.then(() => ({{
  title: String(document.title).slice(0, 200).toWellFormed(),
  text: String(document.body?.innerText ?? "").slice(0, {_MAX_TEXT_CHARACTERS}).toWellFormed(),
  height: document.scrollingElement?.scrollHeight ?? 0,
}}))"""


@dataclass(frozen=True)
class PageRequest:
    """The URL `path` to capture, in a viewport of `width` pixels (default: the setting)."""

    path: str
    width: int = 0
    scroll_offset: int | None = None
    """Captures the viewport after scrolling to this offset. None captures the page up to `MAX_PAGE_HEIGHT`."""


@dataclass
class CapturedPage:
    """The result of a `PageRequest`. Without `png`, the last of `errors` says why."""

    png: Png | None = None
    title: str = ""
    text: str = ""
    """The start of the visible text."""
    page_height: int = 0
    errors: tuple[str, ...] = ()
    app_output: str = ""
    """Empty unless there are `errors`."""


class _PageContent(msgspec.Struct):
    title: str
    text: str
    height: int


async def capture_pages(
    sandbox: Sandbox, repo_settings: RepoSettings, requests: Sequence[PageRequest]
) -> list[CapturedPage]:
    """Start the app in the disposable `sandbox`, and capture each of `requests` with empty cookies and storage.

    Raises `InfrastructureError` if the app or the browser does not start.
    """
    settings = repo_settings.preview
    assert settings
    executable = await find_browser(sandbox, repo_settings.browser)
    app = await start_web_app(sandbox, settings)
    pages = []
    async with open_browser(sandbox, executable, settings.port) as browser:
        for request in requests:
            page = await _capture_page(browser.connection, settings, request)
            page.app_output = format_app_output(app) if page.errors else ""
            pages.append(page)
    return pages


async def _capture_page(
    connection: DevToolsConnection, settings: PreviewSettings, request: PageRequest
) -> CapturedPage:
    page, monitor, context_id, failures = CapturedPage(), None, "", []
    try:
        async with asyncio.timeout(settings.page_timeout):
            context_id = (await connection.call("Target.createBrowserContext"))["browserContextId"]
            monitor = await _open_tab(connection, context_id, request.width or settings.width, settings.height)
            await _load_page(monitor, f"http://localhost:{settings.port}{request.path}")
            content = await _inspect_page(monitor, request.scroll_offset or 0)
            page.title, page.text, page.page_height = content.title, content.text, content.height
            page.png = await _take_screenshot(monitor, settings, request, content.height)
    except TimeoutError:
        failures.append(f"The page did not load within {settings.page_timeout:g} s (`preview.page_timeout`).")
    except (DevToolsError, ValueError) as error:
        failures.append(f"The page could not be captured: {str(error)[:400]}.")
    connection.event_handlers.clear()
    if context_id:
        connection.send_command("Target.disposeBrowserContext", browserContextId=context_id)
    page.errors = (*(monitor.errors if monitor else ()), *failures)
    return page


async def _open_tab(connection: DevToolsConnection, context_id: str, width: int, height: int) -> PageMonitor:
    target = await connection.call("Target.createTarget", url="about:blank", browserContextId=context_id)
    session = await connection.call("Target.attachToTarget", targetId=target["targetId"], flatten=True)
    monitor = PageMonitor(connection, session["sessionId"], frame_id=target["targetId"])
    connection.event_handlers[monitor.session_id] = monitor.handle_event
    for domain in ("Page", "Runtime", "Log", "Inspector"):
        await connection.call(f"{domain}.enable", monitor.session_id)
    await connection.call("Page.setLifecycleEventsEnabled", monitor.session_id, enabled=True)
    await connection.call(
        "Emulation.setDeviceMetricsOverride",
        monitor.session_id,
        width=width,
        height=height,
        deviceScaleFactor=1,
        mobile=False,
    )
    return monitor


async def _load_page(monitor: PageMonitor, url: str) -> None:
    """Navigate to `url`, and wait for the load event and then briefly for the requests that scripts make."""
    monitor.lifecycle_events.clear()
    navigation = await monitor.connection.call("Page.navigate", monitor.session_id, url=url)
    if error_text := navigation.get("errorText"):
        raise DevToolsError(f"{error_text} at {url}")
    await monitor.wait_for_lifecycle_event("load")
    with suppress(TimeoutError):  # A page that polls, or has an event stream, is never idle.
        async with asyncio.timeout(_NETWORK_IDLE_TIMEOUT_SECONDS):
            await monitor.wait_for_lifecycle_event("networkIdle")


async def _inspect_page(monitor: PageMonitor, scroll_offset: int) -> _PageContent:
    """Scroll to a nonzero `scroll_offset`, and return the page's title, text and height."""
    scroll_script = f'scrollTo({{top: {scroll_offset}, behavior: "instant"}});' if scroll_offset else ""
    evaluation = await monitor.connection.call(
        "Runtime.evaluate",
        monitor.session_id,
        expression=scroll_script + _INSPECTION_SCRIPT,
        awaitPromise=True,
        returnByValue=True,
    )
    content = msgspec.convert(evaluation["result"].get("value"), _PageContent)
    # The page's scripts can replace the functions that truncate.
    return _PageContent(content.title[:200], content.text[:_MAX_TEXT_CHARACTERS], content.height)


async def _take_screenshot(
    monitor: PageMonitor, settings: PreviewSettings, request: PageRequest, page_height: int
) -> Png:
    """Return the screenshot at the largest scale at which it fits in `MAX_PNG_BYTES`."""
    connection, session_id = monitor.connection, monitor.session_id
    if is_full_page := request.scroll_offset is None:
        top, height = 0, max(settings.height, min(page_height, MAX_PAGE_HEIGHT))
    else:
        metrics = await connection.call("Page.getLayoutMetrics", session_id)
        top, height = metrics["cssVisualViewport"]["pageY"], settings.height
    clip = {"x": 0, "y": top, "width": request.width or settings.width, "height": height}
    for scale in _SCALES:
        try:
            screenshot = await connection.call(
                "Page.captureScreenshot",
                session_id,
                clip=clip | {"scale": scale},
                captureBeyondViewport=is_full_page and height > settings.height,
            )
        except ResponseTooLargeError:
            continue
        if len(data := b64decode(screenshot["data"])) <= MAX_PNG_BYTES:
            return await asyncio.to_thread(sanitize_png, data)
    raise ValueError(f"its screenshot exceeds {MAX_PNG_BYTES:,} bytes even at scale {_SCALES[-1]}")
