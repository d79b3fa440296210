"""A checkout and its sandbox, created in the background and synchronized with the mirror."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from frontdesk.core.errors import InfrastructureError
from frontdesk.core.ports.sandbox import CachedSetup, Sandbox, SandboxProvider, SandboxSpec
from frontdesk.git.checkout_refs import CheckoutRefs
from frontdesk.git.checkouts import check_out_commit
from frontdesk.git.mirror import Mirror
from frontdesk.git.sandbox_clone import SandboxClone, WorktreeSnapshot
from frontdesk.proof.base_settings import BaseConfiguration
from frontdesk.sandbox.filesystem import recreate_directory

CLEAN_MARKER_FILENAME = "clean"
"""A marker file that exists only while the checkout is closed and all its work is committed."""


@dataclass
class Checkout:
    """A git clone under `directory`, and the sandbox in which commands run on it."""

    directory: Path
    checkout_refs: CheckoutRefs
    base: BaseConfiguration
    branch: str
    sandboxes: SandboxProvider
    prepare_setup: Callable[[], Awaitable[CachedSetup | None]]
    log_notice: Callable[[str], Awaitable[None]]
    read_only: bool = False
    origin_refs: Mapping[str, str] = field(default_factory=dict)
    """The remote-tracking refs that the Worker sees."""
    shared_directory: Path | None = None
    """The directory of another Checkout, whose files a read-only Checkout mounts instead of its own."""
    git_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held while the desk's own git runs in the clone."""
    setup: CachedSetup | None = field(default=None, init=False)
    _clean_operation_count: int | None = field(default=None, init=False)
    """The sandbox's `idle_operation_count` at which the clone was known to hold no unsaved work."""
    _sandbox_future: asyncio.Future[Sandbox] = field(init=False)
    _sandbox_task: asyncio.Task[None] = field(init=False)

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        """Start the checkout and its sandbox in the background, and stop the sandbox on exit.

        Cancellation or a crash leaves the directory as it is. A normal exit also saves its edits in the mirror.
        """
        self.directory.mkdir(parents=True, exist_ok=True)
        (self.directory / CLEAN_MARKER_FILENAME).unlink(missing_ok=True)
        self._start_sandbox()
        try:
            yield
            is_clean = self.read_only or not (self.directory / "checkout").exists()
            if not is_clean and self.is_ready:
                with suppress(InfrastructureError):
                    is_clean = await self._save_and_check_clean()
        finally:
            await self._stop_sandbox()
        if is_clean:
            (self.directory / CLEAN_MARKER_FILENAME).touch()

    @property
    def is_ready(self) -> bool:
        return (
            self._sandbox_future.done()
            and not self._sandbox_future.cancelled()
            and not self._sandbox_future.exception()
        )

    @property
    def has_failed(self) -> bool:
        """Whether the checkout, the setup or a service could not be prepared."""
        return self._sandbox_future.done() and not self._sandbox_future.cancelled() and not self.is_ready

    async def get_sandbox(self) -> Sandbox:
        return await asyncio.shield(self._sandbox_future)

    async def get_clone(self) -> SandboxClone:
        private_paths = self.base.repo_settings.copy_files
        return SandboxClone(await self.get_sandbox(), self.checkout_refs.mirror, self.branch, private_paths)

    async def restart_sandbox(self) -> None:
        await self._stop_sandbox()
        self._start_sandbox()

    async def save_snapshot(self) -> WorktreeSnapshot:
        """Save the tree in the mirror, uncommitted edits included. The caller holds `git_lock`."""
        checkout_refs, clone = self.checkout_refs, await self.get_clone()
        snapshot = await clone.create_snapshot(
            checkout_refs.head_commit, {*checkout_refs.refs.values(), *self.origin_refs.values()}
        )
        if snapshot.commit != checkout_refs.snapshot_commit:
            await checkout_refs.update_refs(snapshot=snapshot.commit)
        return snapshot

    async def save_snapshot_for_commit(self) -> WorktreeSnapshot:
        """Like `save_snapshot`. If there is no work to save, closing needs no snapshot unless the sandbox is used."""
        operation_count = (await self.get_sandbox()).idle_operation_count
        snapshot = await self.save_snapshot()
        if operation_count is not None and snapshot.is_pristine and not snapshot.has_unsaved_work:
            # Such a snapshot is one operation, so any other that overlapped it also makes the count differ.
            self._clean_operation_count = operation_count + 1
        return snapshot

    async def _save_and_check_clean(self) -> bool:
        """Save a snapshot, and return whether all work is committed."""
        operation_count = (await self.get_sandbox()).idle_operation_count
        if operation_count is not None and operation_count == self._clean_operation_count:
            return True
        async with self.git_lock:
            snapshot = await self.save_snapshot()
        mirror, head = self.checkout_refs.mirror, self.checkout_refs.head_commit
        if snapshot.commit != head and await mirror.get_tree_id(snapshot.commit) != await mirror.get_tree_id(head):
            return False
        return not snapshot.has_unsaved_work and not snapshot.edited_submodules

    def _start_sandbox(self) -> None:
        self._clean_operation_count = None
        self._sandbox_future = asyncio.get_running_loop().create_future()
        self._sandbox_task = asyncio.create_task(self._run_sandbox(self._sandbox_future))

    async def _stop_sandbox(self) -> None:
        self._sandbox_task.cancel()
        await asyncio.wait([self._sandbox_task])
        if not self._sandbox_future.cancel() and not self._sandbox_future.cancelled():
            self._sandbox_future.exception()  # Mark the failure of an unused sandbox as retrieved.

    async def _run_sandbox(self, sandbox_future: asyncio.Future[Sandbox]) -> None:
        """Create the checkout and sandbox, resolve `sandbox_future`, and keep the sandbox open until cancelled."""
        files_directory = self.shared_directory or self.directory
        existed = (files_directory / "checkout").exists()
        setup_task = asyncio.ensure_future(self.prepare_setup())
        try:
            if not existed:
                await self._create_files()
            self.setup = await setup_task
            spec = SandboxSpec(
                files_directory / "checkout",
                self.directory / "state",
                self.base.repo_settings,
                self.setup,
                list_alternate_object_directories(files_directory, self.checkout_refs.mirror),
                self.read_only,
            )
            async with self.sandboxes.open(spec) as sandbox:
                if existed and not self.read_only:
                    await SandboxClone(sandbox, self.checkout_refs.mirror, self.branch).prepare_for_reuse(
                        dict(self.origin_refs)
                    )
                sandbox_future.set_result(sandbox)
                await asyncio.Event().wait()
        except Exception as error:
            if sandbox_future.done():
                raise
            sandbox_future.set_exception(
                InfrastructureError(f"The checkout could not be created: {error}")
                if isinstance(error, OSError)
                else error
            )
        finally:
            setup_task.cancel()
            await asyncio.gather(setup_task, return_exceptions=True)

    async def _create_files(self) -> None:
        for warning in await create_checkout(
            self.directory, self.checkout_refs, self.base, self.branch, self.origin_refs
        ):
            await self.log_notice(warning)


async def create_checkout(
    directory: Path, checkout_refs: CheckoutRefs, base: BaseConfiguration, branch: str, origin_refs: Mapping[str, str]
) -> Sequence[str]:
    """Atomically create `directory/checkout` from the mirror's last snapshot. Return warnings about submodules."""
    snapshot, (head, *merge_heads) = await checkout_refs.get_uncommitted_snapshot()
    refs = {**origin_refs, **({"MERGE_HEAD": merge_heads[0]} if merge_heads else {})}
    temporary_path = await asyncio.to_thread(recreate_directory, directory / "draft")
    checkout_result = await check_out_commit(
        checkout_refs.mirror,
        temporary_path,
        head,
        trusted_commit=base.commit,
        branch=branch,
        snapshot=snapshot,
        refs=refs,
    )
    (directory / "borrowed").write_text("\n".join(checkout_result.submodule_mirror_names))
    temporary_path.rename(directory / "checkout")
    return checkout_result.submodule_warnings


def list_alternate_object_directories(directory: Path, mirror: Mirror) -> tuple[Path, ...]:
    """List the object directories that the checkout under `directory` uses as git alternates."""
    # The list of submodule mirrors is stored outside the checkout, where a Worker cannot add to it.
    return mirror.list_object_directories((directory / "borrowed").read_text().splitlines())
