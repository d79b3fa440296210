"""Runs `doctor` in the background of a server, so that its results outlive a browser's connection."""

import asyncio
import logging
from collections.abc import Callable

from msgspec.structs import replace

from frontdesk.app.admin.doctor import run_diagnostics
from frontdesk.app.service.desk import Desk
from frontdesk.core.errors import FrontdeskError, InvalidTransitionError, UsageError, format_suggestion
from frontdesk.core.findings import Finding
from frontdesk.core.secrets import redact_diagnostic
from frontdesk.core.settings import Settings

log = logging.getLogger(__name__)


class BackgroundDoctor:
    """The latest run of the diagnostics. `on_change` is called after each step and each Finding."""

    def __init__(self, desk: Desk, on_change: Callable[[], None]) -> None:
        self._desk, self._on_change = desk, on_change
        self._task: asyncio.Task[None] | None = None
        self._checked_settings: Settings | None = None
        self.repo: str | None = None
        self.findings: list[Finding] = []
        self.step = ""
        """The description of the running step, or "" if no run is in progress."""

    @property
    def is_stale(self) -> bool:
        """Whether the settings have changed since the latest run started."""
        return self._checked_settings not in (None, self._desk.runtime.settings)

    @property
    def has_passed(self) -> bool:
        return bool(self.findings) and not self.step and not self.is_stale and all(item.ok for item in self.findings)

    def start(self, repo: str | None) -> None:
        """Start a run that includes the configured repository `repo`, unless the same run is in progress."""
        repos = self._desk.runtime.settings.repos
        if repo is not None and repo not in repos:
            raise UsageError(f"The settings have no repository {repo!r}{format_suggestion(repo, repos)}.")
        if self.step:
            if repo != self.repo or self.is_stale:
                raise InvalidTransitionError("Another check is running. Wait for it, or stop it.")
            return
        self.repo, self.findings, self._checked_settings = repo, [], self._desk.runtime.settings
        self._record_progress("Starting")
        self._task = asyncio.create_task(self._run())

    async def stop(self) -> None:
        """Cancel the run in progress, if any, and wait until its processes have ended."""
        if self._task and self._task.cancel():
            await asyncio.wait([self._task])
            self._record_progress(Finding("Doctor", False, "The check was stopped before it finished."))
            self._record_progress("")

    async def _run(self) -> None:
        try:
            await run_diagnostics(self._desk, self.repo, self._record_progress)
        except Exception as error:
            if not isinstance(error, FrontdeskError):
                log.exception("The diagnostics failed")
            self._record_progress(Finding("Doctor", False, str(error) or type(error).__name__))
        self._record_progress("")

    def _record_progress(self, item: Finding | str) -> None:
        if isinstance(item, str):
            self.step = redact_diagnostic(item)
        else:
            self.findings.append(replace(item, detail=redact_diagnostic(item.detail), fix=redact_diagnostic(item.fix)))
        self._on_change()
