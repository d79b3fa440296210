"""Finds and kills the bubblewrap processes that a killed desk left behind.

bubblewrap forks the sandbox's first process, which waits for its parent before it arms `--die-with-parent`. If the
parent is killed in between, that process waits forever.
"""

import hashlib
import os
import re
import signal
from contextlib import suppress
from pathlib import Path

from frontdesk.core.home import Home


def build_home_marker(home: Home) -> str:
    """Return the command-line argument that identifies the bubblewrap processes of `home`."""
    return f"FRONTDESK_{hashlib.sha256(bytes(home.root)).hexdigest()[:16]}"


def list_orphaned_sandboxes(home: Home) -> list[int]:
    """Return the ids of the bubblewrap processes of `home` that have their own PID namespace and lost their parent."""
    marker = f"\0{build_home_marker(home)}\0".encode()
    process_ids = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if marker not in (process / "cmdline").read_bytes():
                continue
            status = re.search(r"(?ms)^PPid:\s+(\d+)$.*^NSpid:[\t \d]+\d\t1$", (process / "status").read_text())
            if status and marker not in Path("/proc", status[1], "cmdline").read_bytes():
                process_ids.append(int(process.name))
    return process_ids


def kill_orphaned_sandboxes(home: Home) -> None:
    for process_id in list_orphaned_sandboxes(home):
        with suppress(ProcessLookupError, PermissionError):
            os.kill(process_id, signal.SIGKILL)
