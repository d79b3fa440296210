"""Makes top-level imports lazy in the `frontdesk` process, so that a command loads only the modules that it uses.

An import that is needed only for its side effect must therefore be in one of `_EAGER_MODULES`.
"""

import sys
lazy from importlib.metadata import EntryPoint
lazy from typing import Any

# SQLAlchemy and most other libraries depend on the side effects of their imports.
_LAZY_PACKAGES = sys.stdlib_module_names | {"frontdesk", "aiohttp", "genai_prices", "rich", "typer"}
_EAGER_MODULES = frozenset(
    {
        # These import the modules that register the event types and the tables.
        "frontdesk.core.events",
        "frontdesk.store.schema",
        # These are imported on a thread, because their SDKs take long to load.
        "frontdesk.worker.acp.connection",
        "frontdesk.worker.mcp_client",
    }
)


def enable_lazy_imports() -> None:
    """Defer the top-level imports of the modules in `_LAZY_PACKAGES` that are loaded from now on."""
    sys.set_lazy_imports_filter(_is_import_lazy)
    sys.set_lazy_imports("all")


def load_entry_point(entry_point: EntryPoint) -> Any:
    """Load `entry_point`. For a plugin, first restore the default mode, since the filter overrides `lazy import`."""
    if not entry_point.module.startswith("frontdesk.") and sys.get_lazy_imports_filter() is _is_import_lazy:
        sys.set_lazy_imports("normal")
        sys.set_lazy_imports_filter(None)
    return entry_point.load()


def _is_import_lazy(importer: str | None, imported: str, fromlist: tuple[str, ...] | None) -> bool:
    return importer is not None and importer.partition(".")[0] in _LAZY_PACKAGES and importer not in _EAGER_MODULES
