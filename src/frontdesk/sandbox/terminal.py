"""Connects this process's standard streams to a shell in a sandbox.

The pseudo-terminal is created inside the sandbox, so no command there gets a descriptor of the user's terminal.
"""

import asyncio
import os
import signal
import sys
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from secrets import token_hex
from shlex import quote

from frontdesk.core.errors import UsageError
from frontdesk.core.ports.sandbox import Sandbox

_CHUNK_BYTES = 1 << 16
_TIMEOUT_SECONDS = 60
# These make commands non-interactive for a Worker.
_BATCH_VARIABLES = "CI PAGER GIT_PAGER EDITOR VISUAL GIT_EDITOR"


async def run_interactive_shell(sandbox: Sandbox, prompt: str) -> None:
    """Run a shell in `sandbox` until it exits. If standard input is not a terminal, the shell reads it as a script.

    Raises:
        UsageError: The sandbox has no `script` program, which creates the pseudo-terminal.
    """
    if sys.stdin.isatty():
        await _run_terminal_shell(sandbox, prompt)
        return
    script_path = f"/tmp/.frontdesk-{token_hex(4)}.sh"
    await sandbox.write_file(script_path, sys.stdin.buffer.read())
    async with sandbox.connect_stdio(f'"$SHELL" {script_path} </dev/null 2>&1', env={}) as (reader, _):
        await _copy_to_stdout(reader)


async def _run_terminal_shell(sandbox: Sandbox, prompt: str) -> None:
    if (await sandbox.run("command -v script", timeout_seconds=_TIMEOUT_SECONDS)).exit_code:
        raise UsageError("The sandbox has no `script` program. Install util-linux (Fedora: util-linux-script) for it.")
    stdin_fd, loop = sys.stdin.fileno(), asyncio.get_running_loop()
    device_file = f"/tmp/.frontdesk-{token_hex(4)}.tty"
    startup = (
        f"tty >{device_file}; stty sane {_format_size(stdin_fd)}; unset {_BATCH_VARIABLES}; "
        f'export PS1={quote(prompt)}; exec "$SHELL" ${{BASH:+--norc}} -i'
    )
    variables = {"TERM": os.environ.get("TERM") or "xterm"}
    is_resized = asyncio.Event()

    async def forward_resizes() -> None:
        while await is_resized.wait():
            is_resized.clear()
            command = f'stty {_format_size(stdin_fd)} <"$(cat {device_file})"'
            await sandbox.run(command, timeout_seconds=_TIMEOUT_SECONDS)

    async with sandbox.connect_stdio(f"script -qc {quote(startup)} /dev/null 2>&1", env=variables) as (reader, writer):

        def forward_input() -> None:
            with suppress(OSError):
                if data := os.read(stdin_fd, _CHUNK_BYTES):
                    writer.write(data)
                    return
            loop.remove_reader(stdin_fd)
            reader.feed_eof()

        resize_task = asyncio.create_task(forward_resizes())
        loop.add_signal_handler(signal.SIGWINCH, is_resized.set)
        try:
            with _enter_raw_mode(stdin_fd):
                loop.add_reader(stdin_fd, forward_input)
                await _copy_to_stdout(reader)
        finally:
            loop.remove_reader(stdin_fd)
            loop.remove_signal_handler(signal.SIGWINCH)
            resize_task.cancel()
            await asyncio.gather(resize_task, return_exceptions=True)


@contextmanager
def _enter_raw_mode(terminal_fd: int) -> Iterator[None]:
    previous_mode = tty.setraw(terminal_fd, termios.TCSADRAIN)
    try:
        yield
    finally:
        with suppress(termios.error):  # The terminal may have been closed.
            termios.tcsetattr(terminal_fd, termios.TCSADRAIN, previous_mode)


def _format_size(terminal_fd: int) -> str:
    rows, columns = termios.tcgetwinsize(terminal_fd)
    return f"rows {rows} cols {columns}"


async def _copy_to_stdout(reader: asyncio.StreamReader) -> None:
    while chunk := await reader.read(_CHUNK_BYTES):
        sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()
