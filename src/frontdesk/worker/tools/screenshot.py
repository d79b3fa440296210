"""The `screenshot` tool, which shows a page of the repository's web app to a Worker or the Verifier."""

from contextlib import AbstractAsyncContextManager
from typing import Any, Literal

from frontdesk.core.errors import InfrastructureError
from frontdesk.core.events.worker import InstructionAdded
from frontdesk.core.model_messages import Image
from frontdesk.core.objections import Revision
from frontdesk.core.ports.sandbox import Sandbox
from frontdesk.core.settings.preview import (
    MAX_VIEWPORT_PIXELS,
    MIN_VIEWPORT_PIXELS,
    PreviewSettings,
    validate_page_path,
)
from frontdesk.worker.session import WorkerSession
from frontdesk.worker.tools.base import Tool, ToolError, truncate_to_bytes
from frontdesk.worker.verifier.session import VerifierSession
lazy from frontdesk.preview.capture import CapturedPage, PageRequest, capture_pages

_MAX_SCROLL_OFFSET = 10_000_000


class Screenshot(Tool, frozen=True):
    """See a page of the web app in a browser, with its text and errors. Each call starts the app on a copy of your
    current files, without ignored ones. page: a URL path, such as /cart. width: of the viewport, such as 390 for a
    phone. scroll: pixels from the top."""

    page: str = "/"
    width: int = 0
    scroll: int = 0

    @classmethod
    def adapt_arguments(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        return {"page" if name in ("url", "path") else name: value for name, value in arguments.items()}

    async def run(self, session: WorkerSession) -> str:
        workspace = await session.lazy_workspace.get_workspace()
        return await self.show_page(session, workspace.open_snapshot_sandbox())

    async def show_page(
        self, session: WorkerSession, sandbox_manager: AbstractAsyncContextManager[Sandbox], label: str = ""
    ) -> str:
        """Capture the page in the sandbox of `sandbox_manager`, add its image to the context, and describe it."""
        repo_settings = session.run_context.workspace.repo_settings
        if repo_settings.preview is None:
            raise ToolError("This repository no longer has a `preview` setting.")
        request = self._build_request(repo_settings.preview)
        try:
            async with sandbox_manager as sandbox:
                (page,) = await capture_pages(sandbox, repo_settings, [request])
        except InfrastructureError as error:
            raise ToolError(truncate_to_bytes(f"{error}\n{error.output}".strip(), session.output_limit_bytes)) from None
        description = truncate_to_bytes(_describe_page(page), session.output_limit_bytes)
        if page.png is None:
            raise ToolError(description)
        image = Image("image/png", page.png.data)
        session.recorder.add_events(InstructionAdded(f"The screenshot of {request.path}{label}:", images=(image,)))
        return description

    def _build_request(self, settings: PreviewSettings) -> PageRequest:
        if self.width and not MIN_VIEWPORT_PIXELS <= self.width <= MAX_VIEWPORT_PIXELS:
            raise ToolError(f"width is {self.width}, and must be {MIN_VIEWPORT_PIXELS} to {MAX_VIEWPORT_PIXELS}.")
        if not 0 <= self.scroll <= _MAX_SCROLL_OFFSET:
            raise ToolError(f"scroll is {self.scroll}, and must be 0 to {_MAX_SCROLL_OFFSET}.")
        path = settings.pages.get(self.page, self.page)
        for host in ("localhost", "127.0.0.1"):
            path = path.removeprefix(f"http://{host}:{settings.port}") or "/"
        try:
            return PageRequest(validate_page_path(path), self.width, self.scroll)
        except ValueError as error:
            raise ToolError(f"page {error}, or one of: {', '.join(settings.pages) or 'none'}.") from None


class VerifierScreenshot(Screenshot, frozen=True):
    """See a page of the web app in a browser, with its text and errors. page: a URL path, such as /cart. width: of the
    viewport, such as 390 for a phone. scroll: pixels from the top. on: the commit (default), the base, or both."""

    on: Literal["commit", "base", "both"] = "commit"

    async def run(self, session: WorkerSession) -> str:
        assert isinstance(session, VerifierSession)
        if not session.checkouts.has_command_time:
            raise ToolError("Not run: your commands have used their total time. Call submit_tests.")
        if self.on != "both":
            return await self._show_revision(session, self.on)
        revisions: tuple[Revision, ...] = ("base", "commit")
        sections = []
        for revision in revisions:
            try:
                text = await self._show_revision(session, revision)
            except ToolError as error:
                text = str(error)
            sections.append(f"[On the {revision}]\n{text}")
        return "\n".join(sections)

    async def _show_revision(self, session: VerifierSession, revision: Revision) -> str:
        return await self.show_page(session, session.checkouts.open_fresh_sandbox(revision), f" on the {revision}")


def _describe_page(page: CapturedPage) -> str:
    """Return what a model without vision can learn about `page`."""
    lines = [f"Title: {page.title}", f"Page height: {page.page_height} px"] if page.png else []
    lines += [f"Error: {error}" for error in page.errors]
    lines += [f"The app's output:\n{page.app_output}"] if page.app_output else []
    lines += [f"Text:\n{page.text}"] if page.text else []
    return "\n".join(lines)
