"""The interfaces for running commands in a sandbox."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence, Set
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from frontdesk.core.errors import FrontdeskError
from frontdesk.core.settings.sandbox import SandboxSettings

SANDBOX_CHECKOUT_PATH = "/checkout"
"""The mount point of the checkout in every sandbox. It is fixed so that paths in a cached setup stay valid."""


class FileAccessError(FrontdeskError):
    """A file cannot be read or written. The message is meant for the model."""


class CommandOutput(Struct, frozen=True):
    """Combined stdout and stderr. NUL and invalid UTF-8 bytes are replaced."""

    head: str
    tail: str
    """Empty if `head` is the complete output."""
    size_bytes: int
    file_path: str
    """The path, inside the sandbox, of the output file, which is subject to a size limit."""


class CommandResult(Struct, frozen=True):
    """The exit code and output of a finished command."""

    exit_code: int
    output: CommandOutput
    termination_reason: str = ""
    """Why the sandbox killed the command, such as a timeout or the memory limit. Empty if it exited by itself."""


class ProcessHandle(Protocol):
    """A command that was started in a sandbox."""

    async def wait(self) -> CommandResult:
        """Wait for the command to exit, even if a daemon keeps its output open. Cancellation does not stop it."""

    def get_output(self) -> CommandOutput:
        """Return the output so far."""

    async def stop(self) -> None:
        """Kill the command's process tree."""


class Sandbox(Protocol):
    """An isolated environment. Each command is a new process in `SANDBOX_CHECKOUT_PATH`, without stdin or a TTY."""

    @property
    def idle_operation_count(self) -> int | None:
        """The number of operations so far, or None while a command or a service may be running."""

    async def start_command(self, command: str, *, max_output_bytes: int = 12_000) -> ProcessHandle:
        """Start `command`, keeping about `max_output_bytes` of its output in memory."""

    async def run(
        self, command: str, *, timeout_seconds: float, max_output_bytes: int = 12_000, prelude: str = ""
    ) -> CommandResult:
        """Run `command` to completion, killing it after `timeout_seconds`.

        `prelude` is a POSIX script of any length. It runs first, and `command` inherits the variables that it exports.
        """

    async def run_internal_script(self, script: str, *, max_bytes: int) -> bytes:
        """Run the desk's own POSIX `script`, without the environment of commands, and return its stdout.

        Raise `FileAccessError` if it fails or prints more than `max_bytes`.
        """

    async def read_file(self, path: str, *, max_bytes: int) -> bytes:
        """Read `path` as a command would. Raise `FileAccessError` if that fails or the file exceeds `max_bytes`."""

    async def write_file(self, path: str, content: bytes) -> None:
        """Write `content` to `path` under the checkout or /tmp, or raise `FileAccessError`.

        Missing parent directories are created, and an existing file keeps its mode.
        """

    def connect_stdio(
        self, command: str, *, env: Mapping[str, str]
    ) -> AbstractAsyncContextManager[tuple[asyncio.StreamReader, asyncio.StreamWriter]]:
        """Start `command`, such as an MCP server, and yield streams for its stdout and stdin."""

    def forward_socket(self, socket: Path) -> AbstractAsyncContextManager[int]:
        """Expose the host's Unix `socket` on the sandbox's loopback interface, and yield the port."""


class CachedSetup(Struct, frozen=True):
    """An immutable snapshot of the output of a repository's `setup` command."""

    key: str
    directory: Path
    is_cached: bool

    def read_lock_file(self, path: str) -> bytes | None:
        """Return the lock file `path` as setup left it, or None if it was deleted or contains a secret."""
        file = self.directory / "locks" / path
        return file.read_bytes() if file.exists() else None


class SetupSpec(Struct, frozen=True):
    """The inputs of a cached setup."""

    command: str
    inputs_fingerprint: str
    """Identifies the repository, its manifests and lock files."""
    settings: SandboxSettings
    create_checkout: Callable[[Path], Awaitable[tuple[Path, ...]]]
    """Checks out the commit into an empty directory, and returns the external paths that the checkout depends on."""
    use_secrets: bool = True
    lock_files: Sequence[str] = ()
    """Tracked files whose new content is kept."""
    is_anonymous: bool = False
    """A model wrote `command`, so it gets the addresses of the registries and no credentials."""


class SandboxSpec(Struct, frozen=True):
    """The directories, settings and mounts of a sandbox."""

    checkout_directory: Path
    state_directory: Path
    """The directory for the sandbox's /tmp, home and copy of the setup. It persists across restarts."""
    settings: SandboxSettings
    setup: CachedSetup | None = None
    read_only_mounts: tuple[Path, ...] = ()
    """Directories that are mounted read-only at their host path, such as the mirror's objects."""
    read_only: bool = False
    """The checkout cannot be changed."""
    has_mutable_sources: bool = True
    """Whether source files may change between commands. False for a check."""
    package_mounts: Mapping[str, Path] = frozendict()
    """Directories of the Frontdesk package that are mounted read-only, by their path in the sandbox."""


class SandboxProvider(Protocol):
    """Creates sandboxes and cached setups."""

    async def verify_backend(self, settings: SandboxSettings) -> str:
        """Return the name of the backend for `settings`, or raise `SandboxUnavailableError`."""

    def open(self, spec: SandboxSpec) -> AbstractAsyncContextManager[Sandbox]:
        """Start a sandbox and its services, or raise `InfrastructureError`. All its processes are killed on exit."""

    def open_anonymous_setup(self, spec: SandboxSpec) -> AbstractAsyncContextManager[Sandbox]:
        """Start a sandbox with the network access of a setup, and without its credentials, services or `copy_files`."""

    def open_setup_sandbox(
        self, spec: SandboxSpec, *, use_secrets: bool
    ) -> AbstractAsyncContextManager[tuple[Sandbox, Set[str]]]:
        """Start a sandbox with the access of a setup, for trusted commands. Yield it and the secrets that it has."""

    async def ensure_setup(self, spec: SetupSpec) -> CachedSetup:
        """Return the cached setup for `spec`, building it on a cache miss. Raise `InfrastructureError` on failure."""
