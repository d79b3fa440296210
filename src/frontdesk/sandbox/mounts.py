"""The file system layout of a sandbox, independent of the backend."""

from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from frontdesk.core.settings.sandbox import SandboxSettings
from frontdesk.sandbox.filesystem import make_real_directory

SANDBOX_HOME = "/sandbox/home"
OUTPUT_DIRECTORY = "/sandbox/output"
SANDBOX_USER = "sandbox"
SANDBOX_UID = 1000
"""Never 0, which PostgreSQL and others refuse."""


class Mount(Struct, frozen=True):
    """A host path `source` that appears at `target` in the sandbox."""

    source: Path
    target: str
    writable: bool = False
    overlay_directory: Path | None = None
    """If set, the mount is an overlay: writes go to this directory, and `source` is unchanged."""
    is_package_data: bool = False
    """Whether `source` is a directory of the Frontdesk package."""


class SandboxLayout(Struct, frozen=True):
    """The mounts and settings from which a backend starts a sandbox."""

    state_directory: Path
    mounts: tuple[Mount, ...]
    settings: SandboxSettings
    can_read_registry_files: bool = False
    """Whether to mount the machine's package registry settings, which may contain passwords."""


def create_tmp_mount_points(state_directory: Path, directories: Iterable[Path]) -> None:
    """Create mount points for the `directories` under /tmp, replacing any symlinks that a command left there."""
    for directory in directories:
        if f"{directory}/".startswith("/tmp/"):
            make_real_directory(state_directory / "tmp", directory.relative_to("/tmp"))


def create_identity_mounts(directory: Path, uid: int, gid: int) -> list[Mount]:
    """Write passwd and group files to `directory` that define the sandbox's user and omit the host's users."""
    files = {
        "passwd": f"{SANDBOX_USER}:x:{uid}:{gid}::{SANDBOX_HOME}:/bin/sh\n"
        "root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
        "group": f"{SANDBOX_USER}:x:{gid}:\nroot:x:0:\nnogroup:x:65534:\n",
    }
    for name, text in files.items():
        (directory / name).write_text(text)
    return [Mount(directory / name, f"/etc/{name}") for name in files]
