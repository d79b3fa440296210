"""Parses the output of `cargo test`, as cargo.sh records it."""

import io
import posixpath
import re
from dataclasses import dataclass, field

from frontdesk.core.ports.sandbox import SANDBOX_CHECKOUT_PATH
from frontdesk.proof.runners.report import MAX_MESSAGE_CHARACTERS, CaseId, CaseOutcome, ReportBuilder

DOCTEST_SUITE_PREFIX = "doctests of "
_TARGET_LINE = re.compile(r" +Running (?:unittests )?(\S+) \(\S*/([\w-]+)-[0-9a-f]{16}\)$| +Doc-tests (\S+)$")
_COUNT_LINE = re.compile(r"running (\d{1,9}) tests?$")
_RESULT_LINE = re.compile(r"test (.+?)(?: - should panic)? \.\.\. (ok|FAILED|ignored)(?:$|, )")
_FAILURE_HEADER = re.compile(r"---- (.+) stdout ----$")
_DOCTEST_LINE_NUMBER = re.compile(r" ?\(line \d+\)")
_COLOR_SEQUENCE = re.compile(r"\x1b(?:\[[0-9;]*m|\(B)")
_OUTCOMES = frozendict({"ok": CaseOutcome.PASSED, "FAILED": CaseOutcome.FAILED, "ignored": CaseOutcome.SKIPPED})


@dataclass
class _Target:
    """The results of one test binary, or of one crate's doctests."""

    file: str
    suite: str
    expected_count: int = 0
    is_listing_results: bool = False
    has_summary: bool = False
    outcomes: dict[str, CaseOutcome] = field(default_factory=dict)
    messages: dict[str, str] = field(default_factory=dict)
    failure_name: str = ""

    def parse_line(self, line: str) -> None:
        if line.startswith("test result: "):
            self.has_summary, self.is_listing_results, self.failure_name = True, False, ""
        elif line in {"failures:", "successes:"}:
            self.is_listing_results, self.failure_name = False, ""
        elif match := _FAILURE_HEADER.match(line):
            self.failure_name = match[1]
        elif self.failure_name:
            message = self.messages.get(self.failure_name, "")
            if len(message) < 8 * MAX_MESSAGE_CHARACTERS:
                self.messages[self.failure_name] = f"{message}{line}\n"
        elif not self.is_listing_results and (match := _COUNT_LINE.match(line)):
            # Since edition 2024, a crate's doctests may run in two batches.
            self.expected_count += int(match[1])
            self.has_summary, self.is_listing_results = False, True
        elif self.is_listing_results and (match := _RESULT_LINE.match(line)):
            self.outcomes[match[1]] = _OUTCOMES[match[2]]


def parse_cargo_log(text: str, report: ReportBuilder) -> None:
    """Parse `text`: a line with the working directory, a line with the `--no-fail-fast` value, and the output."""
    lines = io.StringIO(_COLOR_SEQUENCE.sub("", text))
    directory, continues_after_failure = lines.readline().rstrip("\n"), lines.readline() == "true\n"
    report.runners.add("cargo test")
    targets: list[_Target] = []
    first_error = ""
    for line in (line.rstrip("\n") for line in lines):
        if (match := _TARGET_LINE.match(line)) and not (targets and targets[-1].failure_name):
            file = f"{directory}/{match[1]}".removeprefix(f"{SANDBOX_CHECKOUT_PATH}/") if match[1] else ""
            targets.append(_Target(file, match[2] or DOCTEST_SUITE_PREFIX + match[3]))
        elif targets:
            targets[-1].parse_line(line)
        elif line.startswith("error"):
            first_error = first_error or line
    if first_error and not targets:
        manifest = posixpath.join(directory, "Cargo.toml").removeprefix(f"{SANDBOX_CHECKOUT_PATH}/")
        report.add_case(CaseId(manifest, "", ""), CaseOutcome.LOAD_ERROR, first_error)
    if not targets:
        report.mark_incomplete("cargo test ran no test target.")
    for target in targets:
        _add_target_results(target, report)
        # Doctests run last, but a workspace has those of several crates.
        if CaseOutcome.FAILED in target.outcomes.values() and not continues_after_failure:
            report.mark_incomplete("cargo test stops at the first target that fails, unless it has --no-fail-fast.")


def _add_target_results(target: _Target, report: ReportBuilder) -> None:
    # Tests finish in any order. Sorting by length first orders the doctests of one item by line number.
    for name in sorted(target.outcomes, key=lambda name: (len(name), name)):
        case_id = CaseId(target.file, target.suite, _DOCTEST_LINE_NUMBER.sub("", name))
        outcome = target.outcomes[name]
        report.add_case(case_id, outcome, target.messages.get(name, "") if outcome is CaseOutcome.FAILED else "")
    if not target.has_summary or len(target.outcomes) != target.expected_count:
        report.mark_incomplete(f"cargo test did not report every test of {target.file or target.suite}.")
