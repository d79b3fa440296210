"""Isolation with Podman or Docker. The host need not share a kernel with the container."""

import asyncio
import csv
import io
import os
import shutil
import subprocess
from collections.abc import AsyncIterator, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from copy import replace
from pathlib import Path
from secrets import token_hex
from typing import NamedTuple

from frontdesk.core.errors import SandboxUnavailableError
from frontdesk.core.ports.sandbox import SANDBOX_CHECKOUT_PATH
from frontdesk.sandbox.backend import (
    MAX_LINE_BYTES,
    ConnectionHandler,
    ResourceUsage,
    SandboxBackend,
    ScriptChannel,
    wait_until_ready,
)
from frontdesk.sandbox.filesystem import recreate_directory, run_filesystem_operation
from frontdesk.sandbox.mounts import SANDBOX_UID, Mount, SandboxLayout, create_identity_mounts
from frontdesk.sandbox.network.container_relay import listen_via_relay
from frontdesk.utils.processes import kill_process_group, start_process
from frontdesk.utils.text import format_single_line

DEFAULT_IMAGE = "docker.io/library/buildpack-deps:bookworm"
_REQUIRED_PROGRAMS = "git cat cp grep head mkdir mkfifo mv readlink rm tee wc"
_ISOLATION_OPTIONS = (
    "--rm --pull never --read-only --cap-drop ALL --security-opt no-new-privileges --security-opt label=disable "
    "--log-driver none --no-healthcheck --entrypoint sh"
)
# Podman and Docker pass the host's proxy variables, including passwords, to every container.
_CLEAR_PROXY_OPTIONS = [
    f"--env={case(f'{name}_proxy')}=" for name in ("http", "https", "ftp", "all", "no") for case in (str, str.upper)
]
# Process 1 uses only shell builtins, so it still responds when no process can be started.
# `jobs` makes it reap orphans.
_INIT_SCRIPT = """
count_tasks() {
    jobs
    set -- /proc/[0-9]*
    tasks=$#
    for file in /sys/fs/cgroup/pids.current /sys/fs/cgroup/pids/pids.current; do
        [ -r "$file" ] && read -r tasks < "$file"
    done
}
report_usage() {
    count_tasks
    initial_tasks=$tasks kills=0 tries=0
    for file in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do
        [ -r "$file" ] && while read -r name count; do [ "$name" = oom_kill ] && kills=$count; done < "$file"
    done
    if [ "$initial_tasks" -ge "$1" ]; then
        kill -9 -1
        while [ "$tasks" -gt 1 ] && [ $((tries += 1)) -le 5000 ]; do count_tasks; done
    fi
    echo "$((initial_tasks - 1)) $kills" >&9
}
echo ready
exec 9>&1 > /dev/null 2>&1
"""
# `cat` keeps the output open while a daemon writes. The engine would otherwise close it when the script exits.
_SCRIPT_PRELUDE = """
limit_processes() { :; }
signal_started() { printf . >&9; exec 9>&-; }
forward_output() { trap '' TERM INT HUP QUIT; exec cat; }
trap : TERM INT HUP QUIT
unset TERM # Podman sets it even without a terminal.
exec 9>&1
"""
_RESERVED_PROCESS_COUNT = 32
"""Processes that the engine needs in order to run the script that stops others."""


class _ContainerUser(NamedTuple):
    uid: int
    gid: int
    options: list[str]


class ContainerIsolator:
    """Starts sandboxes as Podman or Docker containers."""

    path: tuple[str, ...] = ("$PATH",)

    def __init__(self, kind: str, image: str | None) -> None:
        """Probe the engine `kind` with `image`, which blocks. Raise `SandboxUnavailableError` if it does not work."""
        self.variables: dict[str, str] = {}
        self._image = image or DEFAULT_IMAGE
        start_errors = []
        for engine in ("podman", "docker") if kind == "auto" else (kind,):
            if program := shutil.which(engine):
                self._program, self._engine = program, engine
                self.name = f"{engine} ({self._image})"
                if not (start_error := self._get_start_error()):
                    return
                start_errors.append(start_error)
        engine_names = "Podman or Docker" if kind == "auto" else kind
        raise SandboxUnavailableError(
            start_errors[0] if start_errors else f"No sandbox works here: install {engine_names}, and put it on PATH."
        )

    async def get_toolchain_fingerprint(self) -> str:
        return (await asyncio.to_thread(self._inspect_image)).stdout

    async def can_overlay(self) -> bool:
        return False

    @asynccontextmanager
    async def start_backend(self, layout: SandboxLayout, functions: str) -> AsyncIterator[SandboxBackend]:
        name, settings = f"frontdesk-{token_hex(6)}", layout.settings
        uid, gid, user_options = self._get_container_user()
        runtime_directory = recreate_directory(layout.state_directory / "own")
        mounts = await run_filesystem_operation(_copy_package_data, layout.mounts, runtime_directory)
        mounts += create_identity_mounts(runtime_directory, uid, gid)
        process_limit = 2 * settings.max_processes + _RESERVED_PROCESS_COUNT
        process = await start_process(
            *(self._program, "run", "--interactive", "--name", name),
            *(*_ISOLATION_OPTIONS.split(), *_CLEAR_PROXY_OPTIONS, *user_options),
            *("--network", "none", "--workdir", SANDBOX_CHECKOUT_PATH),
            *("--memory", f"{settings.max_memory_mb}m", "--memory-swap", f"{settings.max_memory_mb}m"),
            *("--pids-limit", str(process_limit + _RESERVED_PROCESS_COUNT), "--shm-size", f"{settings.max_memory_mb}m"),
            *("--tmpfs", "/run:mode=1777", "--tmpfs", "/run/postgresql:mode=1777"),
            *map(_build_mount_option, mounts),
            *(self._image, "-s"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            # Podman leaves a file named `oom` where it was started, which would be the user's checkout.
            cwd=layout.state_directory,
        )
        container = ContainerBackend(self._program, name, process, functions, process_limit)
        try:
            await container.initialize_shell()
            yield container
        finally:
            await container.close()

    def _get_container_user(self) -> _ContainerUser:
        """Return the container's user, mapped so that files in the checkout belong to the desk's user."""
        uid, gid = os.getuid(), os.getgid()
        if self._engine == "docker":
            return _ContainerUser(uid, gid, [f"--user={uid}:{gid}"])
        if uid:
            return _ContainerUser(uid, gid, ["--userns=keep-id", f"--user={uid}:{gid}"])
        id_ranges = (
            f"0:1:{SANDBOX_UID}",
            f"{SANDBOX_UID}:0:1",
            f"{SANDBOX_UID + 1}:{SANDBOX_UID + 1}:{65535 - SANDBOX_UID}",
        )
        map_options = [f"--{id_type}map={id_range}" for id_type in ("uid", "gid") for id_range in id_ranges]
        return _ContainerUser(SANDBOX_UID, SANDBOX_UID, [*map_options, f"--user={SANDBOX_UID}:{SANDBOX_UID}"])

    def _get_start_error(self) -> str:
        """Start a probe container. Return the error message, or an empty string on success."""
        try:
            if (inspection := self._inspect_image()).returncode:
                return (
                    f"{self._engine} does not have the image {self._image} "
                    f"({format_single_line(inspection.stderr, 200)}). "
                    f"Check that {self._engine} is running, then run `{self._engine} pull {self._image}`."
                )
            script = (
                f'for program in {_REQUIRED_PROGRAMS}; do command -v "$program" > /dev/null || echo "$program"; done'
            )
            probe = self._run_engine(
                "run",
                *_ISOLATION_OPTIONS.split(),
                *self._get_container_user().options,
                "--network=none",
                self._image,
                "-c",
                script,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            return f"{self._engine} does not respond: {error}."
        if probe.returncode:
            return f"{self._engine} cannot start {self._image}: {format_single_line(probe.stderr, 300)}"
        missing = ", ".join(probe.stdout.split())
        return missing and f"The image {self._image} lacks {missing}. Add that, or set another `image`."

    def _inspect_image(self) -> subprocess.CompletedProcess[str]:
        return self._run_engine("image", "inspect", "--format", "{{.Id}}", "--", self._image)

    def _run_engine(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        command = [self._program, *arguments]
        return subprocess.run(command, input="", capture_output=True, text=True, errors="replace", timeout=300)


class ContainerBackend:
    """A running container, in which each script runs through the engine's `exec` command."""

    has_kernel_memory_limit = True

    def __init__(
        self, program: str, name: str, init_process: asyncio.subprocess.Process, functions: str, process_limit: int
    ) -> None:
        self._program, self._name, self._init_process, self._process_limit = program, name, init_process, process_limit
        self._functions = functions + _SCRIPT_PRELUDE
        self._clients: set[asyncio.subprocess.Process] = set()
        self._usage_lock = asyncio.Lock()
        self._oom_kill_count = 0

    async def initialize_shell(self) -> None:
        assert self._init_process.stdin and self._init_process.stdout
        self._init_process.stdin.write(_INIT_SCRIPT.encode())
        await wait_until_ready(self._init_process.stdout)

    async def spawn_script(self, script: str, *, with_stdin: bool = False) -> ScriptChannel:
        client = await start_process(
            *(self._program, "exec", "--interactive", self._name, "sh", "-s"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            limit=MAX_LINE_BYTES,
        )
        assert client.stdin and client.stdout
        self._clients = {client, *(process for process in self._clients if process.returncode is None)}
        # The script is sent on stdin, since arguments would show its secrets in `ps`.
        full_script = (
            f"{self._functions}\n{{ {script}\n}} {'' if with_stdin else '< /dev/null'} | forward_output; exit\n"
        )
        client.stdin.write(full_script.encode(errors="replace"))
        return await ScriptChannel(
            client.stdout, client.stdin if with_stdin else None, client.stdin.close
        ).wait_until_started()

    async def measure_usage(self) -> ResourceUsage:
        assert self._init_process.stdin and self._init_process.stdout
        async with self._usage_lock:
            if self._init_process.returncode is not None:
                return ResourceUsage(0, is_out_of_memory=False)
            self._init_process.stdin.write(f"report_usage {self._process_limit}\n".encode())
            try:
                process_count, oom_kill_count = map(int, (await self._init_process.stdout.readline()).split())
            except ValueError:  # Process 1 has exited, or a command has written to its output.
                return ResourceUsage(0, is_out_of_memory=False)
            previous_count, self._oom_kill_count = self._oom_kill_count, oom_kill_count
            return ResourceUsage(process_count, oom_kill_count > previous_count)

    def listen_on_loopback(self, handler: ConnectionHandler) -> AbstractAsyncContextManager[int]:
        return listen_via_relay(self, handler)

    async def close(self) -> None:
        """Stop the container and the engine's client processes."""
        assert self._init_process.stdin
        # Process 1 exits when its stdin closes, which also happens when the desk is killed.
        self._init_process.stdin.close()
        try:
            await asyncio.wait_for(self._init_process.wait(), 10)
        except TimeoutError:
            command = [self._program, "rm", "--force", self._name]
            await asyncio.to_thread(subprocess.run, command, capture_output=True)
        for client in (self._init_process, *self._clients):
            await kill_process_group(client)


def _copy_package_data(mounts: Iterable[Mount], directory: Path) -> list[Mount]:
    """Return `mounts` with package data copied to `directory`. An engine in a VM may not see the installed package."""
    return [
        replace(mount, source=shutil.copytree(mount.source, directory / str(index))) if mount.is_package_data else mount
        for index, mount in enumerate(mounts)
    ]


def _build_mount_option(mount: Mount) -> str:
    fields = ["type=bind", f"source={mount.source}", f"target={mount.target}"]
    text = io.StringIO()
    csv.writer(text, lineterminator="").writerow(fields if mount.writable else [*fields, "readonly"])
    return f"--mount={text.getvalue()}"
