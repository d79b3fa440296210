"""Locates JUnit XML reports in a sandbox, and parses them as a stream."""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import batched
from shlex import join, quote
from xml.parsers import expat

from frontdesk.core.ports.sandbox import SANDBOX_CHECKOUT_PATH, FileAccessError, Sandbox
from frontdesk.proof.runners.report import MAX_MESSAGE_CHARACTERS, CaseId, CaseOutcome, ReportBuilder
from frontdesk.proof.runners.selection import CTEST_SUITE
from frontdesk.utils.globs import compile_globs

_MAX_TOTAL_BYTES = 64 << 20
_MAX_ELEMENT_DEPTH = 100
_MAX_SCOPE_CHARACTERS = 1000

type _CaseCallback = Callable[[CaseId, CaseOutcome, str, float], None]


async def delete_reports(sandbox: Sandbox, glob: str) -> None:
    """Delete committed or cached files that match `glob`, so that only the command's own reports count."""
    for paths in batched(await _find_report_paths(sandbox, glob), 200, strict=False):
        await sandbox.run(join(["rm", "-f", "--", *paths]), timeout_seconds=60)


async def read_reports(sandbox: Sandbox, glob: str, report: ReportBuilder) -> None:
    """Add the cases in the files that match `glob` to `report`, except those that an adapter has reported."""
    # A selection could not rerun the JUnit copy of such a case, whose ID differs from the adapter's.
    reported_names = {
        (name, case.outcome)
        for case in report.list_cases()
        for name in (case.id.name, f"{case.id.suite} {case.id.name}".replace(" > ", " ").strip())
    }

    def add_unreported_case(case_id: CaseId, outcome: CaseOutcome, message: str, seconds: float) -> None:
        if (case_id.name.replace(" > ", " ").strip(), outcome) not in reported_names:
            report.add_case(case_id, outcome, message, seconds)

    remaining_bytes = _MAX_TOTAL_BYTES
    for path in sorted(await _find_report_paths(sandbox, glob)):
        report.runners.add("junit")
        try:
            content = await sandbox.read_file(path, max_bytes=remaining_bytes)
        except FileAccessError:
            report.mark_incomplete(f"{path} is unreadable, or the JUnit reports exceed {_MAX_TOTAL_BYTES:,} bytes.")
            return
        remaining_bytes -= len(content)
        await asyncio.to_thread(parse_junit_xml, content, report, add_unreported_case)


async def _find_report_paths(sandbox: Sandbox, glob: str) -> list[str]:
    glob = glob if glob.startswith("/") else f"{SANDBOX_CHECKOUT_PATH}/{glob.removeprefix('./')}"
    search_root = re.sub(r"/[^/]*[*?\[{].*", "", glob) or "/tmp"
    command = (
        f"find {quote(search_root)} -name node_modules -prune -o -name .git -prune -o -type f -name '*.xml' -print"
    )
    result = await sandbox.run(command, timeout_seconds=120, max_output_bytes=8 << 20)
    matches = compile_globs([glob])
    return [path for path in result.output.head.splitlines() if path.startswith("/") and matches(path[1:])]


def parse_ctest_report(content: bytes, report: ReportBuilder) -> None:
    """Parse the output of `ctest --output-junit`. It is empty if CTest stopped early."""

    def add_case(case_id: CaseId, outcome: CaseOutcome, message: str, seconds: float) -> None:
        report.add_case(CaseId("", CTEST_SUITE, case_id.name), outcome, message, seconds)

    report.runners.add("ctest")
    if content:
        parse_junit_xml(content, report, add_case)
    else:
        report.mark_incomplete("ctest stopped before it had run every test.")


def parse_junit_xml(content: bytes, report: ReportBuilder, add_case: _CaseCallback) -> None:
    """Call `add_case` for each case in `content`, and mark `report` incomplete if `content` is invalid."""
    handler = _JUnitHandler(add_case)
    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler = handler.start_element
    parser.EndElementHandler = handler.end_element
    parser.CharacterDataHandler = handler.append_text
    parser.StartDoctypeDeclHandler = _reject_doctype
    try:
        parser.Parse(content, True)
    except (expat.ExpatError, LookupError, ValueError) as error:
        report.mark_incomplete(f"A JUnit report is invalid: {error}.")


def _reject_doctype(*_: object) -> None:
    raise ValueError("it has a DOCTYPE, which could declare entities")


class _JUnitHandler:
    """Expat callbacks that keep only the open elements and the current case in memory."""

    def __init__(self, add_case: _CaseCallback) -> None:
        self._add_case = add_case
        self._scopes = [CaseId("", "", "")]
        self._outcome = CaseOutcome.PASSED
        self._message = ""
        self._seconds = 0.0
        self._is_reading_message = False

    def start_element(self, tag: str, attributes: dict[str, str]) -> None:
        if len(self._scopes) > _MAX_ELEMENT_DEPTH:
            raise ValueError(f"its elements are nested more than {_MAX_ELEMENT_DEPTH} deep")
        scope = self._scopes[-1]
        file = attributes.get("file", "").removeprefix(f"{SANDBOX_CHECKOUT_PATH}/")[:_MAX_SCOPE_CHARACTERS]
        if tag == "testsuite":
            scope = CaseId(file or scope.file, _join_suites(scope.suite, attributes.get("name", "")), "")
        elif tag == "testcase":
            suite = _join_suites(scope.suite, attributes.get("classname", ""))
            scope = CaseId(file or scope.file, suite, attributes.get("name", ""))
            is_disabled = attributes.get("status") in {"notrun", "disabled", "skipped"}
            self._outcome = CaseOutcome.SKIPPED if is_disabled else CaseOutcome.PASSED
            self._message, self._seconds = "", 0.0
            with suppress(ValueError):
                self._seconds = float(attributes.get("time", ""))
        elif tag in {"failure", "error"}:
            self._message = attributes.get("message", "")
            self._outcome = CaseOutcome.LOAD_ERROR if self._message == "collection failure" else CaseOutcome.FAILED
            self._is_reading_message = not self._message
        elif tag == "system-out":
            self._is_reading_message = self._outcome is CaseOutcome.FAILED and not self._message
        elif tag == "skipped" and self._outcome is CaseOutcome.PASSED:
            self._outcome = CaseOutcome.SKIPPED
        self._scopes.append(scope)

    def end_element(self, tag: str) -> None:
        scope = self._scopes.pop()
        self._is_reading_message = False
        if tag == "testcase":
            self._add_case(scope, self._outcome, self._message, self._seconds)

    def append_text(self, text: str) -> None:
        if self._is_reading_message and len(self._message) < 8 * MAX_MESSAGE_CHARACTERS:
            self._message += text


def _join_suites(outer: str, inner: str) -> str:
    return outer if inner in {"", outer} else f"{outer} > {inner}".removeprefix(" > ")[-_MAX_SCOPE_CHARACTERS:]
