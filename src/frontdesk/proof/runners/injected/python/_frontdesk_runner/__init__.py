# mypy: ignore-errors
"""The adapters that run inside a project's Python. They use only the standard library and Python 3.6 syntax."""

import os
import sys

RUN_DIRECTORY = os.environ["FRONTDESK_RUNNER_DIRECTORY"]
CHECKOUT_PREFIX = "/checkout/"

_ADAPTERS_BY_MODULE = {
    "_pytest.config": "pytest_adapter",
    "unittest.suite": "unittest_adapter",
    "unittest.loader": "unittest_discovery",
}


def install_hooks():
    """Arrange for each runner to be patched when the project imports it."""
    sys.meta_path.insert(0, _PostImportFinder())
    if os.path.exists(RUN_DIRECTORY + "/coverage.tsv"):
        from . import line_coverage

        line_coverage.start_coverage()


class _PostImportFinder:
    """Delegates to the other finders, and installs an adapter after its runner's module has been executed."""

    def __init__(self):
        self._is_delegating = False

    def find_spec(self, name, path=None, target=None):
        if name not in _ADAPTERS_BY_MODULE or self._is_delegating:
            return None
        self._is_delegating = True
        try:
            finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._is_delegating = False
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _PatchingLoader(spec.loader)
        return spec


class _PatchingLoader:
    def __init__(self, loader):
        self._loader = loader

    def __getattr__(self, name):
        return getattr(self._loader, name)

    def exec_module(self, module):
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        try:
            adapter = __import__(__name__ + "." + _ADAPTERS_BY_MODULE[module.__name__], fromlist=["patch_runner"])
            adapter.patch_runner(module)
        except Exception:  # An incompatible runner must still run. It produces no report.
            pass
