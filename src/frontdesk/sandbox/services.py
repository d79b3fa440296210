"""Starts a repository's services, and waits until each is ready."""

import asyncio
import json
import time
from collections.abc import Sequence
from pathlib import Path

from frontdesk.core.errors import InfrastructureError
from frontdesk.core.settings.sandbox import ServiceSettings
from frontdesk.sandbox.filesystem import remove_tree, run_filesystem_operation
from frontdesk.sandbox.output import format_output
from frontdesk.sandbox.session import SandboxSession
from frontdesk.utils.text import format_single_line

_MAX_SOCKET_TABLE_BYTES = 64 << 20
_TCP_LISTENING = "0A"
_UNIX_LISTENING = "00010000"


async def start_services(
    sandbox: SandboxSession, services: Sequence[str | ServiceSettings], state_directory: Path
) -> None:
    """Start `services` in order, waiting until each is ready. Raise `InfrastructureError` if any fails."""
    tmp_directory = state_directory / "tmp"
    created_record = state_directory / "services.json"
    initial_record = state_directory / "before-services.json"
    # `initial_record` is left by a start that failed or was interrupted. No other command has run since.
    stale_names = (
        _list_names(tmp_directory) - _read_names(initial_record)
        if initial_record.exists()
        else _read_names(created_record)
    )
    # Remove the files that the services created in /tmp last time, so that `initdb` starts clean.
    for name in stale_names:
        await run_filesystem_operation(remove_tree, tmp_directory / name)
    initial_names = _list_names(tmp_directory)
    _write_names(initial_record, initial_names)
    for service in services:
        await _start_service(sandbox, ServiceSettings(command=service) if isinstance(service, str) else service)
    _write_names(created_record, _list_names(tmp_directory) - initial_names)
    initial_record.unlink()


def _list_names(directory: Path) -> set[str]:
    return {path.name for path in directory.iterdir()}


def _read_names(record_path: Path) -> set[str]:
    return set(json.loads(record_path.read_text())) if record_path.exists() else set()


def _write_names(record_path: Path, names: set[str]) -> None:
    record_path.with_suffix(".new").write_text(json.dumps(sorted(names)))
    record_path.with_suffix(".new").replace(record_path)


async def _start_service(sandbox: SandboxSession, service: ServiceSettings) -> None:
    name = f"The service `{format_single_line(service.command)}`"
    initial_listeners = await _list_listeners(sandbox)
    process = await sandbox.start_command(service.command, is_service=True)
    deadline = time.monotonic() + service.timeout
    poll_interval_seconds = 0.02
    while True:
        result = process.result
        if result and result.exit_code:
            message = f"{name} ended with exit code {result.exit_code} before it was ready. {result.termination_reason}"
            raise InfrastructureError(message.strip(), format_output(result.output))
        if service.ready:
            probe = await sandbox.run(service.ready, timeout_seconds=max(deadline - time.monotonic(), 1))
            is_ready = probe.exit_code == 0
            failure_reason = f"`{format_single_line(service.ready)}` still fails"
        elif service.port:
            is_ready = service.port in await _list_listeners(sandbox)
            failure_reason = f"nothing listens on port {service.port}"
        else:
            is_ready = bool(result or await _list_listeners(sandbox) - initial_listeners)
            failure_reason = "it listens on no port or socket. If it never will, give it a `ready` command"
        if is_ready:
            return
        if time.monotonic() > deadline:
            raise InfrastructureError(
                f"{name} was not ready after {service.timeout:g} s: {failure_reason}.",
                format_output(process.get_output()),
            )
        await asyncio.sleep(poll_interval_seconds)
        poll_interval_seconds = min(poll_interval_seconds * 1.5, 0.25)


async def _list_listeners(sandbox: SandboxSession) -> set[int | str]:
    """Return the TCP ports and Unix sockets that are listened on."""
    # Without IPv6, one table is missing.
    script = "cat /proc/net/tcp /proc/net/tcp6 /proc/net/unix || true"
    tables = await sandbox.run_internal_script(script, max_bytes=_MAX_SOCKET_TABLE_BYTES)
    rows = [fields for line in tables.decode(errors="replace").splitlines() if len(fields := line.split()) > 6]
    ports = {int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == _TCP_LISTENING}
    return {*ports, *(row[-1] for row in rows if row[3] == _UNIX_LISTENING)}
