"""Decides whether a missing name, module or file in a Verifier's test is a defect of the commit or of the test."""

import posixpath
import re
from shlex import quote

from msgspec import Struct

from frontdesk.core.objections import ProposedTest
from frontdesk.core.ports.sandbox import SANDBOX_CHECKOUT_PATH, Sandbox
from frontdesk.proof.check_selection import is_source_code
from frontdesk.proof.path_kinds import is_test_configuration, is_test_path

_GIT_TIMEOUT_SECONDS = 60
_AMBIGUOUS_ERROR_PATTERN = r"""(ModuleNotFound|Name|Reference|Syntax|FileNotFound)Error\b
    |(\w*Error[^:\n]*:\s)?(Cannot\sfind\s(module|package)|ENOENT)"""
_AMBIGUOUS_FAILURE = re.compile(
    rf"{_AMBIGUOUS_ERROR_PATTERN}|[^\n]*\bfixture\s'\w+'\snot\sfound|file\s\S+,\sline\s\d+\n", re.VERBOSE
)
_CRASH_LINE = re.compile(
    rf"^({_AMBIGUOUS_ERROR_PATTERN}|IndentationError|ImportError:\scannot\simport\sname).*", re.MULTILINE | re.VERBOSE
)
_MISSING_FILE = re.compile(r"FileNotFoundError|ENOENT|No such file or directory", re.IGNORECASE)
_MISSING_MODULE = re.compile(r"ModuleNotFoundError|No module named|Cannot find (module|package)", re.IGNORECASE)
_MISSING_GLOBAL = re.compile(
    r"\b(window|document|navigator|location|self|(local|session)Storage|(HTML|SVG|DOM|XML)\w+|React|__[A-Z_]+__)"
    r" is not defined"
)
"""Matches a JavaScript global that a browser or a bundler provides, and that the test's environment may lack."""


def is_ambiguous_failure(message: str) -> bool:
    """Return whether a failure's `message` is of a kind that a typing error in the test would also cause."""
    return bool(_AMBIGUOUS_FAILURE.match(message))


class ErrorAttributor(Struct, frozen=True):
    """Attributes the errors of `test`, which ran in `sandbox`. There, `HEAD` is the commit and `HEAD^` is its base."""

    sandbox: Sandbox
    test: ProposedTest
    request: str

    async def is_source_defect(self, message: str, origin: str) -> bool:
        """Return whether `message` has a missing name, module or file, or a syntax error, that the source causes.

        `origin` is the innermost file of the checkout in the error's stack trace.
        """
        lines = [match[0] for match in _CRASH_LINE.finditer(message)]
        if not lines or origin in {"", self.test.path} or is_test_path(origin) or is_test_configuration(origin):
            return False
        line = lines[-1]
        if match := _MISSING_GLOBAL.search(line):
            return match[0] in self.request
        for pattern in (_MISSING_MODULE, _MISSING_FILE):
            if pattern.search(line):
                # Correct source raises these too, if the test passes a wrong name or the sandbox lacks something.
                return bool(pattern.search(self.request)) or await self._is_caused_by_commit(line)
        return True

    async def _is_caused_by_commit(self, line: str) -> bool:
        """Return whether the commit's changes, and not the test, name the file or module that is missing in `line`."""
        if not (match := re.search(r"'([^']+)'", line)):
            return False
        path = match[1]
        if path.startswith("/") and not path.startswith(f"{SANDBOX_CHECKOUT_PATH}/"):
            return False
        name = path.rpartition(".")[2] if line.startswith("ModuleNotFoundError") else posixpath.basename(path)
        if not name or re.search(rf"""(["'`/]{re.escape(name)}|["'`]{re.escape(path)})["'`]""", self.test.content):
            return False
        pattern = f"(^|[^[:alnum:]_]){re.sub(r'\W', '.', name)}([^[:alnum:]_]|$)"
        if any(is_source_code(path) and not is_test_path(path) for path in await self._list_changes(f"-G{pattern}")):
            return True
        deleted_paths = await self._list_changes("--diff-filter=D")
        return any(re.search(rf"(^|/){re.escape(name)}($|[./])", path) for path in deleted_paths)

    async def _list_changes(self, option: str) -> list[str]:
        """Return the paths that the commit changes, filtered by the `git diff` option `option`."""
        command = f"git -c core.quotePath=false diff --name-only --no-renames {quote(option)} HEAD^ HEAD"
        result = await self.sandbox.run(command, timeout_seconds=_GIT_TIMEOUT_SECONDS, max_output_bytes=1 << 20)
        return result.output.head.splitlines()
