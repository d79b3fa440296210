"""Loads Feishu's SDK, which provides the WebSocket connection and webhook decryption.

`import lark_oapi` loads 11,000 generated API modules, which take 200 MiB and three seconds. The desk uses none of them.
"""

import sys
import threading
from functools import cache
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import Any

from frontdesk.sources.chat.credentials import require_sdk

_PACKAGE_NAME = "lark_oapi"
_DISPATCHER_MODULE_NAME = "lark_oapi.event.dispatcher_handler"
_import_lock = threading.Lock()


@cache
def load_sdk() -> Any:
    """Return the package `lark_oapi`, with its subpackages `ws` and `core` imported. Call this in a thread."""
    require_sdk(_PACKAGE_NAME, "feishu")
    with _import_lock:
        if _PACKAGE_NAME not in sys.modules:
            sys.modules[_PACKAGE_NAME] = _create_deferred_package()
            _import_websocket_client()
    import_module("lark_oapi.core.log").logger.handlers.clear()  # The SDK's handler writes to stdout.
    return import_module(_PACKAGE_NAME)


def _create_deferred_package() -> ModuleType:
    """Return `lark_oapi` without running its `__init__.py`, which runs when a plug-in first needs a name from it.

    `importlib.util.LazyLoader` would run it for the import of any subpackage.
    """
    spec = find_spec(_PACKAGE_NAME)
    assert spec and spec.loader
    package, loader = module_from_spec(spec), spec.loader

    def get_missing_attribute(name: str) -> Any:
        del vars(package)["__getattr__"]
        loader.exec_module(package)
        return getattr(package, name)

    vars(package)["__getattr__"] = get_missing_attribute
    return package


def _import_websocket_client() -> None:
    """Import `lark_oapi.ws` without the event dispatcher, which imports every API and is used only in annotations."""
    placeholder = sys.modules[_DISPATCHER_MODULE_NAME] = ModuleType(_DISPATCHER_MODULE_NAME)
    vars(placeholder)["EventDispatcherHandler"] = object
    try:
        import_module("lark_oapi.ws")
    finally:
        del sys.modules[_DISPATCHER_MODULE_NAME]
