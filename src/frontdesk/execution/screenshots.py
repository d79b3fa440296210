"""Captures the pages in `preview` on a Proof's base and commit. No result or error here affects the outcome."""

import logging
from contextlib import AbstractAsyncContextManager
from hashlib import sha256

from frontdesk.core.errors import FrontdeskError, InfrastructureError
from frontdesk.core.events.execution import NoticeLogged
from frontdesk.core.events.screenshots import PageComparison, PagesCaptured, PageScreenshot, PreviewFailure
from frontdesk.core.ports.journal import Journal
from frontdesk.core.ports.sandbox import Sandbox
from frontdesk.core.proofs import Proof
from frontdesk.core.settings.repos import RepoSettings
from frontdesk.preview.capture import MAX_PAGE_HEIGHT, CapturedPage, PageRequest, capture_pages
from frontdesk.store import events, screenshots
from frontdesk.store.database import Store
from frontdesk.utils.text import format_count, format_single_line
from frontdesk.workspace.ticket_workspace import TicketWorkspace

log = logging.getLogger(__name__)
_MAX_OUTPUT_CHARACTERS = 4_000


async def record_screenshots(store: Store, journal: Journal, workspace: TicketWorkspace, proof: Proof) -> None:
    """Capture and store the pages, unless the newest capture has the same commits and settings, and no errors."""
    repo_settings, ticket = workspace.repo_settings, journal.ticket
    assert repo_settings.preview
    digest = sha256(repo_settings.preview.model_dump_json().encode()).hexdigest()[:16]
    previous = await store.read(events.get_latest_event, ticket.id, PagesCaptured)
    is_current = previous and (previous.base, previous.commit, previous.settings_digest) == (
        proof.base,
        proof.commit,
        digest,
    )
    paths_by_name = repo_settings.preview.pages
    if not paths_by_name or (previous and is_current and not previous.has_errors):
        return
    await journal.append(NoticeLogged(f"Taking screenshots of {format_count(len(paths_by_name), 'page')}."))
    requests = [PageRequest(path) for path in paths_by_name.values()]
    base_pages, base_failure = await _capture_revision(
        workspace.open_disposable_sandbox(proof.base, proof.commit, "base"), repo_settings, requests
    )
    commit_pages, commit_failure = await _capture_revision(
        workspace.open_disposable_sandbox(proof.base, proof.commit, "commit"), repo_settings, requests
    )
    comparisons = tuple(
        PageComparison(name, path, _summarize_page(before), _summarize_page(after))
        for (name, path), before, after in zip(paths_by_name.items(), base_pages, commit_pages, strict=True)
    )
    images = {sha256(page.png.data).hexdigest(): page.png.data for page in (*base_pages, *commit_pages) if page.png}
    capture = PagesCaptured(proof.base, proof.commit, comparisons, base_failure, commit_failure, digest)
    await store.write(screenshots.record_capture, ticket.id, ticket.epoch, capture, images)


async def _capture_revision(
    sandbox_manager: AbstractAsyncContextManager[Sandbox], repo_settings: RepoSettings, requests: list[PageRequest]
) -> tuple[list[CapturedPage], PreviewFailure | None]:
    """Return a page for each of `requests`. After a failure, the pages are empty."""
    try:
        async with sandbox_manager as sandbox:
            return await capture_pages(sandbox, repo_settings, requests), None
    except FrontdeskError as error:
        output = error.output if isinstance(error, InfrastructureError) else ""
        failure = PreviewFailure(format_single_line(str(error), 1_000), output[-_MAX_OUTPUT_CHARACTERS:])
    except Exception as error:
        # The commit's code shares the sandbox with the browser, and can make it send any message.
        log.exception("The screenshots failed with an internal error")
        failure = PreviewFailure(format_single_line(f"Internal error: {error!r}", 1_000))
    return [CapturedPage() for _ in requests], failure


def _summarize_page(page: CapturedPage) -> PageScreenshot:
    if page.png is None:
        return PageScreenshot(errors=page.errors, output=page.app_output)
    return PageScreenshot(
        image=sha256(page.png.data).hexdigest(),
        width=page.png.width,
        height=page.png.height,
        is_cropped=page.page_height > MAX_PAGE_HEIGHT,
        errors=page.errors,
        output=page.app_output,
    )
