"""Isolation with bubblewrap: locates the program and builds its command line."""

import asyncio
import os
import shutil
import subprocess
import tempfile
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from uv import find_uv_bin

from frontdesk.core.browsers import SANDBOX_BROWSER_PATH
from frontdesk.core.errors import SandboxUnavailableError
from frontdesk.core.home import Home
from frontdesk.core.ports.sandbox import SANDBOX_CHECKOUT_PATH
from frontdesk.core.settings.repos import RepoSettings
from frontdesk.sandbox import environment, host_mounts
from frontdesk.sandbox.backend import SandboxBackend
from frontdesk.sandbox.filesystem import recreate_directory, remove_tree, run_filesystem_operation
from frontdesk.sandbox.init_shell import PIPES_DIRECTORY, start_init_shell
from frontdesk.sandbox.mounts import SANDBOX_UID, Mount, SandboxLayout, create_identity_mounts, create_tmp_mount_points
from frontdesk.sandbox.orphans import build_home_marker
from frontdesk.sandbox.symlinks import ResolvedPaths, resolve_paths
from frontdesk.sandbox.user_namespaces import describe_namespace_restriction
lazy from frontdesk.sandbox.browser_installation import find_standalone_browser

_INSTALL_HINT = (
    "Install it (`apt install bubblewrap` or `dnf install bubblewrap`), or set `image` to use Podman or Docker."
)
_START_TIMEOUT_SECONDS = 30
_UV_DIRECTORY = "/sandbox/uv"
_ISOLATION_OPTIONS = (
    f"--unshare-all --unshare-user --uid {SANDBOX_UID} --gid {SANDBOX_UID} --cap-drop ALL --hostname sandbox "
    "--as-pid-1 --die-with-parent --new-session --proc /proc --dev /dev"
)


class BubblewrapIsolator:
    """Starts sandboxes with bubblewrap, using the host's system directories and toolchains."""

    def __init__(self, program: str, home: Home) -> None:
        """Probe `program`, which blocks. Raise `SandboxUnavailableError` if it cannot start a sandbox."""
        self._home = home
        self._toolchains = host_mounts.find_toolchains()
        self._etc_files = host_mounts.list_etc_files()
        self._supports_overlay: bool | None = None
        self._uv_program = Path(find_uv_bin())
        self.path, self.variables = (*self._toolchains.path, _UV_DIRECTORY), self._toolchains.variables
        self.name = "bubblewrap"
        self._shell = shutil.which("bash", path=os.pathsep.join(("/usr/bin", "/bin", *self.path))) or "bash"
        self._command = [program, *_ISOLATION_OPTIONS.split(), *_build_system_mount_arguments()]
        # The variable is never set. Its name only marks the command line, for `list_orphaned_sandboxes`.
        self._command += ["--unsetenv", build_home_marker(home)]
        if not self._get_start_error("--disable-userns"):  # Supported since bubblewrap 0.8.
            self._command.append("--disable-userns")
        elif start_error := self._get_start_error():
            fix = describe_namespace_restriction(program) or (
                "It needs bash and unprivileged user namespaces: see docs/sandbox.md, "
                "or set `image` to use Podman or Docker."
            )
            raise SandboxUnavailableError(f"bubblewrap cannot start a sandbox here ({start_error}). {fix}")

    @staticmethod
    def find_executable() -> str:
        if program := shutil.which("bwrap"):
            return program
        raise SandboxUnavailableError(f"No sandbox works here: bubblewrap (bwrap) is not on PATH. {_INSTALL_HINT}")

    async def get_toolchain_fingerprint(self) -> str:
        return await asyncio.to_thread(self._toolchains.compute_fingerprint)

    async def can_overlay(self) -> bool:
        if self._supports_overlay is None:
            self._supports_overlay = await asyncio.to_thread(self._try_overlay)
        return self._supports_overlay

    @asynccontextmanager
    async def start_backend(self, layout: SandboxLayout, functions: str) -> AsyncIterator[SandboxBackend]:
        descriptors: list[int] = []
        async with AsyncExitStack() as stack:
            try:
                command = await run_filesystem_operation(self._build_command, layout, descriptors)
                backend = await stack.enter_async_context(start_init_shell(command, descriptors, layout, functions))
            finally:
                for descriptor in descriptors:
                    os.close(descriptor)
            yield backend

    def _build_command(self, layout: SandboxLayout, descriptors: list[int]) -> list[str]:
        """Create the runtime files for `layout`, and return the bubblewrap command line.

        The file descriptors that the command line names are opened, and appended to `descriptors`.
        """
        runtime_directory = recreate_directory(layout.state_directory / "own")
        for name in ("pipes", "shm", "tmp", "run/postgresql"):
            (runtime_directory / name).mkdir(parents=True)
        (runtime_directory / "empty").touch()
        (runtime_directory / "hosts").write_text("127.0.0.1 localhost sandbox\n::1 localhost\n")
        registry_files = host_mounts.list_registry_files() if layout.can_read_registry_files else []
        host_paths, links = self._resolve_host_paths(layout)
        create_tmp_mount_points(layout.state_directory, (path if path.is_dir() else path.parent for path in host_paths))
        mounts = [
            *(Mount(path, str(path)) for path in (*self._etc_files, *host_paths, *registry_files)),
            *(Mount(self._uv_program.with_name(name), f"{_UV_DIRECTORY}/{name}") for name in ("uv", "uvx")),
            *create_identity_mounts(runtime_directory, SANDBOX_UID, SANDBOX_UID),
            Mount(runtime_directory / "hosts", "/etc/hosts"),
            Mount(runtime_directory / "pipes", PIPES_DIRECTORY),
            Mount(runtime_directory / "shm", "/dev/shm", writable=True),
            Mount(runtime_directory / "run", "/run", writable=True),
            # Not a link to /tmp: the desk's directory or a toolchain may lie under it.
            Mount(runtime_directory / "tmp", "/var/tmp", writable=True),
            *(mount for mount in layout.mounts if not _is_host_path(mount)),
        ]
        visible_paths = [mount.source for mount in mounts if str(mount.source) == mount.target]
        hidden = self._list_hidden_directories(layout, visible_paths)
        if not layout.can_read_registry_files:
            visible_paths += map(Path, host_mounts.SYSTEM_DIRECTORIES)
        toolchain_roots = environment.resolve_toolchain_directories(layout.settings)
        toolchain_settings_files = host_mounts.list_prefix_settings(toolchain_roots)
        mounts += [
            Mount(runtime_directory / "empty", str(file))
            for file in dict.fromkeys([*self._toolchains.masked_files, *toolchain_settings_files])
            if host_mounts.is_under_any(file, visible_paths) and not host_mounts.is_under_any(file, hidden)
        ]
        operations = [(str(directory), ["--tmpfs", str(directory)]) for directory in hidden]
        etc_mount_points = [path for path in (*visible_paths, *hidden) if f"{path}/".startswith("/etc/")]
        for mount in mounts:
            # bubblewrap parses the mount table for each mount, so a copy in the read-only root is quicker.
            is_etc_file = mount.target.startswith("/etc/") and not mount.writable and mount.source.is_file()
            if is_etc_file and not host_mounts.is_under_any(Path(mount.target).parent, etc_mount_points):
                descriptors.append(os.open(mount.source, os.O_RDONLY))
                operations.append((mount.target, ["--file", str(descriptors[-1]), mount.target]))
            else:
                operations.append((mount.target, _build_mount_arguments(mount)))
        for link in _select_missing_links(links, mounts, hidden):
            if link.is_relative_to("/tmp"):  # The sandbox's /tmp keeps the link of the previous start.
                create_tmp_mount_points(layout.state_directory, [link.parent])
                remove_tree(layout.state_directory / link.relative_to("/"))
            operations.append((str(link), ["--symlink", str(links[link]), str(link)]))
        operations.sort(key=lambda operation: operation[0].count("/"))
        return [
            *self._command,
            *(argument for _, arguments in operations for argument in arguments),
            *("--symlink", "/run", "/var/run"),
            *(argument for directory in (*hidden, "/dev", "/") for argument in ("--remount-ro", str(directory))),
            *("--chdir", SANDBOX_CHECKOUT_PATH, self._shell, "--norc", "-s"),
        ]

    def _resolve_host_paths(self, layout: SandboxLayout) -> ResolvedPaths:
        """Return the host's paths to mount read-only. They are real paths: bubblewrap cannot mount on a symlink."""
        paths = [mount.source for mount in layout.mounts if _is_host_path(mount)]
        roots = environment.resolve_toolchain_directories(layout.settings)
        if roots:
            directories = [root / "bin" if (root / "bin").is_dir() else root for root in roots]
            paths += host_mounts.find_link_targets(directories, [*self._toolchains.mounted_paths, *roots])
        settings, browser_links = layout.settings, {}
        if (
            isinstance(settings, RepoSettings)
            and settings.preview
            and (browser := find_standalone_browser(settings.browser))
        ):
            paths.append(browser.parent)
            browser_links[Path(SANDBOX_BROWSER_PATH)] = browser
        real_paths, links = resolve_paths(paths)
        real_paths = list(dict.fromkeys([*self._toolchains.mounted_paths, *real_paths]))
        return ResolvedPaths(real_paths, self._toolchains.links | links | browser_links)

    def _list_hidden_directories(self, layout: SandboxLayout, visible_paths: list[Path]) -> list[Path]:
        """Return the private directories that a mount would expose, such as a home directory under /usr/local."""
        private_paths = [self._home.root]
        if isinstance(layout.settings, RepoSettings) and layout.settings.url.startswith("/"):
            private_paths.append(Path(layout.settings.url))
        roots = {*map(Path, host_mounts.SYSTEM_DIRECTORIES), *visible_paths}
        exposed = {
            directory
            for directory in host_mounts.list_private_directories(*private_paths)
            if host_mounts.is_under_any(directory, roots)
        }
        # Some system accounts have /bin or /usr/sbin for a home.
        exposed -= roots | set(map(Path, self.path))
        return sorted(
            directory for directory in exposed if not host_mounts.is_under_any(directory, exposed - {directory})
        )

    def _get_start_error(self, *arguments: str) -> str:
        """Start a probe sandbox with `arguments`. Return the error message, or an empty string on success."""
        try:
            command = [*self._command, *arguments, self._shell, "--norc", "-c", ":"]
            result = subprocess.run(
                command, env={}, input="", capture_output=True, text=True, timeout=_START_TIMEOUT_SECONDS
            )
        except subprocess.TimeoutExpired:
            # A timeout does not show that `arguments` are unsupported, so it must not disable an isolation option.
            raise SandboxUnavailableError(f"bubblewrap did not start within {_START_TIMEOUT_SECONDS} s.") from None
        except OSError as error:
            return str(error)
        return (" ".join(result.stderr.split()) or f"exit code {result.returncode}") if result.returncode else ""

    def _try_overlay(self) -> bool:
        """Return whether overlay mounts work. They need bubblewrap 0.11, Linux 5.11 and a non-overlay file system."""
        directory = Path(tempfile.mkdtemp(dir=self._home.root))
        try:
            (directory / "lower").mkdir()
            return not self._get_start_error(
                *_build_mount_arguments(Mount(directory / "lower", "/tmp", overlay_directory=directory))
            )
        finally:
            remove_tree(directory)


def _is_host_path(mount: Mount) -> bool:
    return str(mount.source) == mount.target and not mount.writable and not mount.overlay_directory


def _select_missing_links(links: Iterable[Path], mounts: list[Mount], hidden: list[Path]) -> list[Path]:
    """Return the `links` that no mount provides, and whose location the sandbox does not use for a mount."""
    # Paths are strings, with "" for the root, because there are hundreds of links for each sandbox.
    visible = {*host_mounts.SYSTEM_DIRECTORIES, *(mount.target for mount in mounts if _is_host_path(mount))}
    boundaries = {"", *visible, *map(str, hidden)}
    reserved = set()
    for target in ("/var/run", *(mount.target for mount in mounts)):
        while target:
            reserved.add(target)
            target = target.rpartition("/")[0]

    def is_visible(path: str) -> bool:
        while path not in boundaries:
            path = path.rpartition("/")[0]
        return path in visible

    return [link for link in links if str(link) not in reserved and not is_visible(str(link))]


def _build_system_mount_arguments() -> Iterator[str]:
    for directory in map(Path, host_mounts.SYSTEM_DIRECTORIES):
        if directory.is_symlink():
            yield from ("--symlink", str(directory.readlink()), str(directory))
        elif directory.exists():
            yield from ("--ro-bind", str(directory), str(directory))


def _build_mount_arguments(mount: Mount) -> list[str]:
    if not mount.overlay_directory:
        return ["--bind" if mount.writable else "--ro-bind", str(mount.source), mount.target]
    upper, work = mount.overlay_directory / "upper", mount.overlay_directory / "work"
    upper.mkdir(parents=True, exist_ok=True)
    work.mkdir(exist_ok=True)
    return ["--overlay-src", str(mount.source), "--overlay", str(upper), str(work), mount.target]
