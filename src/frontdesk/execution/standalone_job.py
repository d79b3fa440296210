"""Runs a job of `models dispatch --mode agent`: the Worker loop in an empty sandbox, without a Ticket."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from copy import replace
from dataclasses import dataclass
from pathlib import Path

from msgspec import structs

from frontdesk.core.ports.agent import AgentRunContext
from frontdesk.core.ports.models import ModelService, ModelSession, ModelSessionSpec
from frontdesk.core.ports.sandbox import SandboxSpec
from frontdesk.core.routes import Route
from frontdesk.core.settings.repos import RepoSettings
from frontdesk.execution.scratch import SCRATCH_URL, InMemoryJournal, ScratchWorkspace, build_scratch_mandate
from frontdesk.models.dispatch import DispatchJobRunner, IncompleteJobError
from frontdesk.models.dispatch_jobs import ModelJob
from frontdesk.runtime.locks import build_scratch_path, find_orphaned_scratch_directories
from frontdesk.runtime.runtime import Runtime
from frontdesk.sandbox.filesystem import remove_tree
from frontdesk.worker.agent import run_worker

_TOOLS = ("shell", "read", "edit", "write")
_GOAL = "The folder is empty, has no git, and is thrown away. Only your answer is kept, so give all of it as text."


async def create_agent_runner(runtime: Runtime) -> DispatchJobRunner:
    """Return a function that runs one job with the Worker.

    Raises:
        SandboxUnavailableError: No isolation backend works. This is checked before any job starts.
    """
    repo = RepoSettings(url=SCRATCH_URL)
    await runtime.sandboxes.verify_backend(repo)
    # A user who only dispatches jobs runs no server that would clean up after a crash.
    await asyncio.to_thread(lambda: _remove_directories(*find_orphaned_scratch_directories(runtime.home)))

    async def run_job(job: ModelJob, session_spec: ModelSessionSpec) -> str:
        assert session_spec.meter
        settings = runtime.settings
        mandate = structs.replace(
            build_scratch_mandate(settings, "dispatch"), text=job.prompt, tools=_TOOLS, goal=_GOAL
        )
        journal = InMemoryJournal.from_mandate(mandate, session_spec.meter)
        async with _open_scratch_workspace(runtime, repo) as workspace:
            models = _FixedRouteModelService(runtime.models, session_spec)
            claim = await run_worker(AgentRunContext(mandate, settings, journal, workspace, models))
        if claim.status not in ("ok", "answer"):
            raise IncompleteJobError(f"The agent did not finish ({claim.status}): {claim.summary}", claim.details)
        return claim.details or claim.summary

    return run_job


@asynccontextmanager
async def _open_scratch_workspace(runtime: Runtime, repo: RepoSettings) -> AsyncIterator[ScratchWorkspace]:
    directory = build_scratch_path(runtime.home, runtime.owner, "job")
    try:
        checkout, state_directory = directory / "checkout", directory / "state"
        checkout.mkdir(parents=True)
        async with runtime.sandboxes.open(SandboxSpec(checkout, state_directory, repo)) as sandbox:
            yield ScratchWorkspace(repo, sandbox)
    finally:
        await asyncio.to_thread(_remove_directories, directory)


def _remove_directories(*directories: Path) -> None:
    """Remove `directories`, ignoring errors."""
    for directory in directories:
        # A failed removal must not discard the answer. It is retried after the owning process has exited.
        with suppress(OSError):
            remove_tree(directory)


@dataclass(frozen=True)
class _FixedRouteModelService:
    """A ModelService that opens every session with the job's `session_spec` and never escalates."""

    models: ModelService
    session_spec: ModelSessionSpec

    def open_session(self, spec: ModelSessionSpec) -> AbstractAsyncContextManager[ModelSession]:
        return self.models.open_session(replace(self.session_spec, meter=spec.meter))

    def get_escalation_chain(self) -> tuple[Route, ...]:
        return ()
