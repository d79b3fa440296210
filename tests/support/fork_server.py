"""A server that runs each `frontdesk` command in a forked process, so that the tests pay for common imports once.

Usage: `python -m tests.support.fork_server SOCKET_PATH`. It prints a line when it listens, and exits when its stdin
closes. `fork_client.py` submits a command, which gets the client's arguments, environment, working directory and
standard streams. Its imports are lazy as in any `frontdesk` process, and its Proofs use `repeat_cases_once`.
"""

import gc
import marshal
import os
import runpy
import select
import signal
import socket
import sys
import threading
from contextlib import suppress
from importlib import import_module

from frontdesk.utils.lazy_imports import enable_lazy_imports
lazy from frontdesk.proof.check_suite import CheckSuite
lazy from tests.support.repetitions import repeat_cases_once

# Of Frontdesk's own modules, only those that every command with a store loads. A command imports the others itself,
# so a test still fails if it relies on the side effect of an import that has not happened.
PRELOADED_MODULES = (
    "aiohttp.client",
    "aiohttp.client_proto",
    "aiohttp.connector",
    "asyncio.subprocess",
    "asyncio.unix_events",
    "concurrent.futures.thread",
    "frontdesk.core.events",
    "frontdesk.core.settings",
    "frontdesk.store.migrate",
    "frontdesk.store.schema",
    "frontdesk.store.sqlite",
    "sqlalchemy.dialects.sqlite",
    "sqlite3",
    "tomllib._parser",
    "typer.main",
)


def accept_clients(socket_path):
    """Fork for each client. Return its connection in the child, and exit in the parent once stdin closes."""
    with socket.create_server(socket_path, family=socket.AF_UNIX) as listener:
        print("ready", flush=True)
        while listener in select.select([listener, sys.stdin], [], [])[0]:
            with suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
            connection, _ = listener.accept()
            if not os.fork():
                return connection
            connection.close()
    with suppress(ChildProcessError):
        while True:
            os.wait()
    sys.exit()


def report_exit_code(pid, connection):
    """Send the exit code of `pid` to the client. Kill `pid` if the client disconnects first, as it does on timeout."""

    def kill_on_disconnect():
        connection.recv(1)
        os.kill(pid, signal.SIGKILL)

    threading.Thread(target=kill_on_disconnect, daemon=True).start()
    exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with suppress(OSError):
        connection.sendall(str(exit_code).encode())
    os._exit(0)


def adopt_client_context(connection):
    """Take the client's standard streams, arguments, working directory and environment."""
    _, descriptors, _, _ = socket.recv_fds(connection, 1, 3)
    for target, descriptor in enumerate(descriptors):
        os.dup2(descriptor, target)
        os.close(descriptor)
    with connection.makefile("rb") as request:
        sys.argv[1:], working_directory, environment = marshal.load(request)
    os.chdir(working_directory)
    sys.path[0] = working_directory
    os.environb.clear()
    os.environb.update(environment)


def main():
    gc.disable()
    enable_lazy_imports()
    for module_name in PRELOADED_MODULES:
        import_module(module_name)
    CheckSuite.repeat_cases = repeat_cases_once
    gc.freeze()
    gc.enable()
    connection = accept_clients(sys.argv[1])
    adopt_client_context(connection)
    if pid := os.fork():
        report_exit_code(pid, connection)
    connection.close()
    runpy.run_module("frontdesk", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
