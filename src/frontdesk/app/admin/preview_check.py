"""The checks of `doctor` for a repository that sets `preview`."""

import asyncio
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from tempfile import mkdtemp

from frontdesk.core.errors import InfrastructureError
from frontdesk.core.findings import Finding
from frontdesk.core.ports.sandbox import Sandbox, SandboxSpec
from frontdesk.core.settings.repos import RepoSettings
from frontdesk.preview.browser import INSTALL_HINT, find_browser, open_browser
from frontdesk.preview.capture import PageRequest, capture_pages
from frontdesk.preview.errors import PreviewError
from frontdesk.runtime.runtime import Runtime
from frontdesk.sandbox.filesystem import remove_tree


async def diagnose_browser(runtime: Runtime, subject: str, repo_settings: RepoSettings) -> list[Finding]:
    """Start the browser in an empty sandbox with `repo_settings`, and report its version or how to install one."""
    assert repo_settings.preview
    directory = Path(mkdtemp(prefix="browser-", dir=runtime.home.root))
    (directory / "checkout").mkdir()
    settings = repo_settings.model_copy(update={"services": (), "copy_files": ()})
    try:
        async with runtime.sandboxes.open(
            SandboxSpec(directory / "checkout", directory / "state", settings)
        ) as sandbox:
            executable = await find_browser(sandbox, settings.browser)
            async with open_browser(sandbox, executable, repo_settings.preview.port) as browser:
                return [Finding(subject, True, f"{browser.version} starts in the sandbox")]
    except PreviewError as error:
        detail = f"{str(error).removesuffix(INSTALL_HINT).strip()}\n{error.output}".strip()
        return [Finding(subject, False, detail, INSTALL_HINT)]
    finally:
        await asyncio.to_thread(remove_tree, directory)


async def diagnose_preview(
    sandbox_manager: AbstractAsyncContextManager[Sandbox], repo_settings: RepoSettings
) -> Finding:
    """Capture the configured pages in the sandbox of `sandbox_manager`. Fail if one has no image."""
    assert repo_settings.preview
    paths_by_name = repo_settings.preview.pages
    try:
        async with sandbox_manager as sandbox:
            pages = await capture_pages(sandbox, repo_settings, [PageRequest(path) for path in paths_by_name.values()])
    except InfrastructureError as error:
        return Finding("Preview", False, f"{error}\n{error.output}".strip())
    pages_by_name = dict(zip(paths_by_name, pages, strict=True))
    lines = [
        f"the app starts; captured: {', '.join(name for name, page in pages_by_name.items() if page.png) or 'none'}"
    ]
    lines += [f"{name}: {error}" for name, page in pages_by_name.items() for error in page.errors]
    return Finding("Preview", all(page.png for page in pages), "\n".join(lines))
