"""A command's output, bounded in memory and on disk however much it prints."""

import re
from contextlib import suppress
from pathlib import Path

from frontdesk.core.ports.sandbox import CommandOutput
from frontdesk.core.secrets import redact_truncated
from frontdesk.sandbox.mounts import OUTPUT_DIRECTORY

MAX_OUTPUT_FILE_BYTES = 16 * 2**20
_EXIT_CODE_DIGITS = 3
# A control sequence (CSI), an operating system command (OSC), or any other escape sequence.
_ESCAPE_SEQUENCE = re.compile(
    rb"\x1b(?:\[[0-?]{0,64}[ -/]{0,8}[@-~]|\][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\)|[ -/]{0,8}[0-~])?"
)
_INCOMPLETE_ESCAPE_SEQUENCE = re.compile(rb"\x1b(?:\[[0-?]{0,64}[ -/]{0,8}|\][^\x07\x1b\n]{0,2048}\x1b?|[ -/]{0,8})\Z")


def _decode_output(data: bytes) -> str:
    return data.decode(errors="replace").replace("\0", "\ufffd")


class OutputCapture:
    """Keeps `max_bytes` of the output's head and tail in memory, and the first `MAX_OUTPUT_FILE_BYTES` in `file`.

    Terminal escape sequences are removed from both.
    """

    def __init__(self, file: Path, max_bytes: int) -> None:
        self._name = file.name
        self._file = file.open("wb", buffering=0)
        self._head_limit = max_bytes // 2
        self._tail_limit = max(max_bytes - self._head_limit, 1)
        self._head = self._tail = self._incomplete_sequence = b""
        self._size_bytes = 0

    def append(self, chunk: bytes) -> None:
        chunk = self._strip_escape_sequences(chunk)
        if chunk and self._size_bytes < MAX_OUTPUT_FILE_BYTES:
            with suppress(OSError):  # A full disk must not hide the output that reports it.
                self._file.write(chunk[: MAX_OUTPUT_FILE_BYTES - self._size_bytes])
        self._size_bytes += len(chunk)
        remaining_bytes = self._head_limit - len(self._head)
        self._head += chunk[:remaining_bytes]
        self._tail = (self._tail + chunk[max(remaining_bytes, len(chunk) - self._tail_limit) :])[-self._tail_limit :]

    def get_output(self) -> CommandOutput:
        if self._size_bytes == len(self._head) + len(self._tail):
            head, tail = _decode_output(self._head + self._tail), ""
        else:
            head, tail = redact_truncated(_decode_output(self._head), _decode_output(self._tail))
        return CommandOutput(head, tail, self._size_bytes, f"{OUTPUT_DIRECTORY}/{self._name}")

    def close(self) -> None:
        self._file.close()

    def _strip_escape_sequences(self, chunk: bytes) -> bytes:
        """Return `chunk` without escape sequences, buffering one that the next chunk may complete."""
        data, self._incomplete_sequence = self._incomplete_sequence + chunk, b""
        if b"\x1b" not in data:
            return data
        if incomplete := _INCOMPLETE_ESCAPE_SEQUENCE.search(data, data.rfind(b"\n") + 1):
            data, self._incomplete_sequence = data[: incomplete.start()], incomplete[0]
        return _ESCAPE_SEQUENCE.sub(b"", data)


class ExitCodeParser:
    """Parses the exit code marker that follows a command's output.

    EOF cannot signal the end of the command, because a daemon may hold the pipe open.
    """

    def __init__(self, token: str) -> None:
        self._marker = b"\0" + token.encode()
        self._pending = b""
        self.exit_code: int | None = None

    def strip_exit_marker(self, chunk: bytes) -> bytes:
        """Return the output in `chunk`, buffering any partial marker. An empty `chunk` means EOF."""
        data, self._pending = self._pending + chunk, b""
        if self.exit_code is not None or not chunk:
            return data
        length = len(self._marker) + _EXIT_CODE_DIGITS
        start = data.find(self._marker)
        code = data[start + len(self._marker) : start + length]
        if start >= 0 and len(code) == _EXIT_CODE_DIGITS and code.isdigit():
            self.exit_code = int(code)
            return data[:start] + data[start + length :]
        start = data.rfind(b"\0", -length)
        if start >= 0 and self._marker.startswith(data[start : start + len(self._marker)]):
            data, self._pending = data[:start], data[start:]
        return data


def format_output(output: CommandOutput) -> str:
    """Join the head and tail of `output`, marking any omitted part."""
    return f"{output.head}\n[…]\n{output.tail}" if output.tail else output.head
