"""Finds and starts a headless Chromium inside a sandbox."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from shlex import join

from frontdesk.core.browsers import BROWSER_NAMES, SANDBOX_BROWSER_PATH
from frontdesk.core.ports.sandbox import Sandbox
from frontdesk.preview.devtools import DevToolsConnection
from frontdesk.preview.errors import DevToolsError, PreviewError

INSTALL_HINT = (
    "Install Chromium (`apt install chromium` on Debian, `dnf install chromium` on Fedora) or Google Chrome, or set the"
    " repository's `browser` to its executable. A snap, such as Ubuntu's Chromium, cannot run in the sandbox."
    " With `image`, install the browser in the image."
)
_START_TIMEOUT_SECONDS = 60
_LOG_PATH = "/tmp/frontdesk-browser.log"
# Chromium's own sandbox needs a nested user namespace, which the desk's sandbox forbids. The latter is the boundary.
_OPTIONS = (
    "--headless --no-sandbox --remote-debugging-pipe --user-data-dir=/tmp/frontdesk-browser --no-first-run"
    " --disable-gpu --disable-dev-shm-usage --disable-background-networking --disable-component-update"
    " --disable-extensions --disable-breakpad --password-store=basic --hide-scrollbars --mute-audio"
    " --force-color-profile=srgb --force-prefers-reduced-motion --no-startup-window"
)


@dataclass(frozen=True)
class Browser:
    """A running browser."""

    connection: DevToolsConnection
    version: str


async def find_browser(sandbox: Sandbox, browser: str | None) -> str:
    """Return the path in `sandbox` of `browser`, or by default of any known browser. Raise `PreviewError` if absent."""
    names = [browser] if browser else BROWSER_NAMES
    script = f'for name in {join([SANDBOX_BROWSER_PATH, *names])}; do command -v "$name" && exit; done; exit 1'
    result = await sandbox.run(script, timeout_seconds=_START_TIMEOUT_SECONDS)
    if result.exit_code:
        problem = f"`browser` names {browser}, which the sandbox does not have" if browser else "No browser was found"
        raise PreviewError(f"{problem}. {INSTALL_HINT}")
    return result.output.head.strip()


@asynccontextmanager
async def open_browser(sandbox: Sandbox, executable: str, port: int) -> AsyncIterator[Browser]:
    """Start `executable`, or raise `PreviewError`. It may connect to `port` even if Chromium considers that unsafe."""
    arguments = join([executable, *_OPTIONS.split(), f"--explicitly-allowed-ports={port}"])
    # Chromium reads commands from descriptor 3, and writes to descriptor 4.
    async with sandbox.connect_stdio(f"exec {arguments} 3<&0 4>&1 </dev/null >{_LOG_PATH} 2>&1", env={}) as streams:
        connection = DevToolsConnection(*streams)
        try:
            async with asyncio.timeout(_START_TIMEOUT_SECONDS):
                version = await connection.call("Browser.getVersion")
        except DevToolsError, TimeoutError:
            log = await sandbox.run(f"tail -c 2000 {_LOG_PATH}", timeout_seconds=_START_TIMEOUT_SECONDS)
            raise PreviewError(f"The browser {executable} did not start. {INSTALL_HINT}", log.output.head) from None
        yield Browser(connection, str(version.get("product", "")))
