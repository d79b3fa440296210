"""Finds the project's file that raised an error, in a Python traceback or a Node.js stack trace."""

import re

from frontdesk.core.ports.sandbox import SANDBOX_CHECKOUT_PATH

_PYTHON_FRAME = re.compile(rf'^ *File "{SANDBOX_CHECKOUT_PATH}/([^"\n]+)", line \d', re.MULTILINE)
_NODE_LOCATION = re.compile(
    rf"""(?:^\ +at\ [^\n/]*|^|^SyntaxError:\ |\ imported\ from\ |^Require\ stack:\n-\ )
    (?:file:)?(?://)?{SANDBOX_CHECKOUT_PATH}/([^\n:]+)""",
    re.MULTILINE | re.VERBOSE,
)
"""Matches a frame, the location of a syntax error, or the importer of a missing module."""
_DEPENDENCY_PATH = re.compile(r"(^|/)(node_modules|site-packages|\.?venv)/")


def find_error_origin(stack_trace: str) -> str:
    """Return the path, relative to the checkout, of the innermost frame that is not in a dependency, or ""."""
    paths: list[str] = _PYTHON_FRAME.findall(stack_trace)[::-1] or _NODE_LOCATION.findall(stack_trace)
    return next((path for path in paths if not _DEPENDENCY_PATH.search(path)), "")
