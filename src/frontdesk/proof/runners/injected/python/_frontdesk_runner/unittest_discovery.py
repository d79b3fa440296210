# mypy: ignore-errors
"""Makes `unittest` discovery import only the modules of the selected tests, as the pytest adapter does."""

import os
import sys

from . import RUN_DIRECTORY, unittest_adapter
from . import session as reporting


def patch_runner(loader_module):
    """Wrap `TestLoader.discover`, if the selection consists of tests that each occur once in the suite."""
    if not os.path.exists(RUN_DIRECTORY + "/selection-is-exact"):
        return
    original_discover = loader_module.TestLoader.discover

    def discover_selected(loader, *arguments, **options):
        # `load_tests` may discover recursively. Django's test modules may define models that other modules need.
        if "_match_path" in vars(loader) or reporting.is_nested_run() or "django.test.runner" in sys.modules:
            return original_discover(loader, *arguments, **options)
        selection, match_path = reporting.load_selection(), loader._match_path
        loader._match_path = lambda name, path, pattern: (
            selection.has_file(reporting.get_relative_path(path)) and match_path(name, path, pattern)
        )
        try:
            suite = original_discover(loader, *arguments, **options)
        finally:
            del loader._match_path
        # A test belongs to the file that defines its class, which discovery may reach only through another module.
        if selection.is_covered_by(unittest_adapter.list_case_ids(suite)):
            return suite
        return original_discover(loader, *arguments, **options)

    loader_module.TestLoader.discover = discover_selected
