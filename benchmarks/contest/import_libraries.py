"""Runs in Frontdesk's environment: loads libraries as the CLI does, prints its own PSS in bytes, and exits.

The arguments name the libraries. The default is those that every `frontdesk run` needs.
"""

import re
import sys
from pathlib import Path

from frontdesk.cli.gc_tuning import defer_garbage_collection
from frontdesk.utils.lazy_imports import enable_lazy_imports

NAMES_BY_MODULE = {
    "aiohttp": ("ClientSession", "TCPConnector"),
    "asyncio": ("run",),
    "msgspec": ("Struct",),
    "pydantic": ("BaseModel", "Field", "TypeAdapter"),
    "sqlalchemy.dialects.sqlite": ("dialect",),
    "sqlite3": ("connect",),
    "typer": ("Typer",),
}

defer_garbage_collection()
enable_lazy_imports()
for module_name in sys.argv[1:] or NAMES_BY_MODULE:
    names = NAMES_BY_MODULE[module_name]
    module = __import__(module_name, fromlist=names)
    for name in names:
        getattr(module, name)
print(int(re.search(r"\nPss: +(\d+)", Path("/proc/self/smaps_rollup").read_text())[1]) * 1024)
