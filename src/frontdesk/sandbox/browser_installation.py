"""Finds a browser that is installed in a directory of its own, such as /opt/google/chrome."""

import shutil
from pathlib import Path

from frontdesk.core.browsers import BROWSER_NAMES


def find_standalone_browser(browser: str | None) -> Path | None:
    """Return the real path of `browser` or, by default, of the first such browser on PATH."""
    for name in [str(Path(browser).expanduser())] if browser else BROWSER_NAMES:
        # Every Chromium build has this file, so a directory of the user's scripts is never taken for an installation.
        if (program := shutil.which(name)) and (path := Path(program).resolve()).with_name("icudtl.dat").is_file():
            return path
    return None
