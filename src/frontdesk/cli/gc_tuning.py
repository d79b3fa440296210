"""Defers garbage collection while a command imports its modules, which live as long as the process.

Scanning them during import, and again at exit, would take a third of a short command's CPU time.
"""

import atexit
import gc

STARTUP_SECONDS = 2
_STARTUP_THRESHOLD = 500_000
# Ten times the default, because lazy imports continue to load modules while a command runs.
_RUNNING_THRESHOLD = 20_000


def defer_garbage_collection() -> None:
    """Raise the collection threshold, and skip the collection at exit."""
    gc.set_threshold(_STARTUP_THRESHOLD)
    atexit.register(gc.freeze)


def resume_garbage_collection() -> None:
    """Freeze existing objects and lower the threshold, if `defer_garbage_collection` was called."""
    if gc.get_threshold()[0] == _STARTUP_THRESHOLD:
        gc.freeze()
        gc.set_threshold(_RUNNING_THRESHOLD)
