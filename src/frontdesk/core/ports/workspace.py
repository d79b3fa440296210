"""The interface of a workspace."""

from collections.abc import Collection, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from frontdesk.core.errors import FrontdeskError
from frontdesk.core.ports.sandbox import Sandbox
from frontdesk.core.proofs import FileChange
from frontdesk.core.settings.repos import RepoSettings


class DependencyError(FrontdeskError):
    """A lookup or an upgrade was refused or failed. The message is meant for the model."""


class DependencyManager(Protocol):
    """Reaches the package registry for a Worker. An empty `directory` selects the one project that uses `name`."""

    async def look_up_versions(self, name: str, directory: str) -> str:
        """Describe the available versions of the package `name`, or raise `DependencyError`."""

    async def upgrade_package(self, name: str, version: str, directory: str) -> str:
        """Lock `name` at `version`, or at the newest allowed if that is empty, and describe the result.

        Unless that needs approval, it is installed, which restarts the sandbox. Raises `DependencyError`.
        """


class Workspace(Protocol):
    """The checkout and sandbox of a Ticket or Task."""

    @property
    def repo_settings(self) -> RepoSettings:
        """The base branch's settings, overridden by the desk's, with detected setup and check commands as defaults."""

    async def read_base_file(self, path: str) -> bytes | None:
        """Read `path` at the base commit from the mirror, without waiting for the checkout."""

    def list_base_paths(self) -> Collection[str]:
        """Return the path of every file and symlink in the base commit."""

    async def resolve_base_path(self, path: str) -> str:
        """Return `path` with the base commit's symlinks resolved. The result need not exist."""

    async def list_recent_subjects(self) -> Sequence[str]:
        """Return the subjects of a few recent commits of the base, as examples of the repository's style."""

    async def get_sandbox(self) -> Sandbox:
        """Return the sandbox once its checkout, setup and services are ready, or raise `InfrastructureError`."""

    def open_snapshot_sandbox(self) -> AbstractAsyncContextManager[Sandbox]:
        """Start a sandbox on a temporary copy of the working tree, without its ignored files."""

    def get_dependency_manager(self) -> DependencyManager | None:
        """Return None in a fork, and unless there is a setup and a Python or Node.js manifest."""

    async def commit_changes(self, message: str) -> str:
        """Commit the working tree, store the commit in the mirror, and return its id. A clean tree adds no commit."""

    async def list_changes(self, commit: str) -> Sequence[FileChange]:
        """Return the changes of `commit` since the merge base or, in a fork, since the fork point."""

    async def get_diff(self, commit: str, *, max_characters: int) -> str:
        """Return the changes of `list_changes` as a patch of at most `max_characters`."""

    def open_fork(self, name: str, *, read_only: bool) -> AbstractAsyncContextManager[Workspace]:
        """Copy the working tree for a Task, including uncommitted edits. After a restart, `name` resumes the fork."""

    async def merge_fork(self, commit: str) -> Sequence[str]:
        """Merge a fork's `commit`. On a conflict, change nothing and return the conflicting paths."""
