"""Installs the external programs that tests need under .tools/, once."""

import atexit
import fcntl
import shutil
import socket
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

TOOLS_DIRECTORY = Path(__file__).parents[2] / ".tools"
_RESERVABLE_PORTS = range(20_000, 30_000)
"""Below the ephemeral range, from which the kernel takes a port for each connection and each bind to port 0."""
_port_reservations = ExitStack()
atexit.register(_port_reservations.close)


def ensure_installed(name, install):
    """Return .tools/`name`, after calling `install(directory)` unless it has already completed."""
    directory = TOOLS_DIRECTORY / name
    TOOLS_DIRECTORY.mkdir(exist_ok=True)
    with (TOOLS_DIRECTORY / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (directory / ".complete").exists():
            shutil.rmtree(directory, ignore_errors=True)
            install(directory)
            (directory / ".complete").touch()
    return directory


def install_conda_packages(name, *packages):
    """Install `packages` (default: `name`) from conda-forge, and return their bin directory."""
    assert shutil.which("micromamba"), "These tests need micromamba: see CONTRIBUTING.md."
    command = ["micromamba", "create", "-qy", "--override-channels", "-c", "conda-forge", *(packages or [name])]
    return ensure_installed(name, lambda directory: subprocess.run([*command, "-p", directory], check=True)) / "bin"


def install_npm_packages(name, *packages):
    """Install `packages` from npm, and return their node_modules directory."""
    command = ["npm", "install", "--ignore-scripts", "--silent", *packages]
    return (
        ensure_installed(name, lambda directory: subprocess.run([*command, "--prefix", directory], check=True))
        / "node_modules"
    )


def find_free_port():
    """Return a free TCP port, which no other call in any process returns until this process exits."""
    for port in _RESERVABLE_PORTS:
        with suppress(OSError), ExitStack() as stack, socket.socket() as probe:
            # The UDP port of the same number serves as the lock.
            stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind(("127.0.0.1", port))
            probe.bind(("127.0.0.1", port))
            _port_reservations.push(stack.pop_all())
            return port
    raise AssertionError(f"No port in {_RESERVABLE_PORTS} is free.")
