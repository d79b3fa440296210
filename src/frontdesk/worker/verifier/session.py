"""The state that the Verifier's tools share."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from msgspec import Struct, field

from frontdesk.core.objections import ProposedTest, Revision, SandboxOpener
from frontdesk.core.ports.sandbox import CommandResult, Sandbox
from frontdesk.core.proofs import SubmittedTest
from frontdesk.worker.message_rendering import get_attachment_path
from frontdesk.worker.session import WorkerSession

_MAX_TIMEOUT_MULTIPLE = 5
"""The total time of the Verifier's commands, as a multiple of the timeout of one command."""


class DisposableCheckouts(Struct):
    """The sandboxes of the commit and the base. Each is opened on first use and closed with `stack`."""

    open_sandbox: SandboxOpener
    stack: AsyncExitStack
    timeout_seconds: float
    shared_files: dict[str, bytes] = field(default_factory=dict)
    """The content, by path, that every sandbox gets when it is opened."""
    _sandboxes: dict[Revision, Sandbox] = field(default_factory=dict)
    _command_seconds: float = 0.0

    @property
    def has_command_time(self) -> bool:
        return self._command_seconds < _MAX_TIMEOUT_MULTIPLE * self.timeout_seconds

    async def get_sandbox(self, revision: Revision) -> Sandbox:
        if revision not in self._sandboxes:
            self._sandboxes[revision] = await self.stack.enter_async_context(self.open_sandbox(revision))
            for path, content in self.shared_files.items():
                await self._sandboxes[revision].write_file(path, content)
        return self._sandboxes[revision]

    @asynccontextmanager
    async def open_fresh_sandbox(self, revision: Revision) -> AsyncIterator[Sandbox]:
        """Yield another sandbox of `revision`, with `shared_files`. Its lifetime counts as command time."""
        start_time = time.monotonic()
        try:
            async with self.open_sandbox(revision) as sandbox:
                for path, content in self.shared_files.items():
                    await sandbox.write_file(path, content)
                yield sandbox
        finally:
            self._command_seconds += time.monotonic() - start_time

    async def write_file(self, path: str, content: bytes) -> None:
        """Write `content` to `path` in both checkouts. Raise `FileAccessError` if `path` cannot be written."""
        await self.get_sandbox("commit")
        for sandbox in self._sandboxes.values():
            await sandbox.write_file(path, content)
        self.shared_files[path] = content

    async def run_command(self, revision: Revision, command: str, max_output_bytes: int) -> CommandResult:
        sandbox = await self.get_sandbox(revision)
        start_time = time.monotonic()
        result = await sandbox.run(command, timeout_seconds=self.timeout_seconds, max_output_bytes=max_output_bytes)
        self._command_seconds += time.monotonic() - start_time
        return result


@dataclass(kw_only=True)
class VerifierSession(WorkerSession):
    """A session whose tools use `checkouts`, and never the Ticket's own checkout."""

    checkouts: DisposableCheckouts
    evaluate_test: Callable[[ProposedTest], Awaitable[SubmittedTest]]
    has_returned_submission: bool = False
    """Whether a submission has been returned for correction, which happens at most once."""

    async def get_sandbox(self) -> Sandbox:
        while self.context.pending_attachments:
            file = self.context.pending_attachments.pop()
            await self.checkouts.write_file(get_attachment_path(file), file.data)
        return await self.checkouts.get_sandbox("commit")
