"""Describes the evidence of a Proof, for the terminal, replies, pull requests and the dashboard.

Test names and model text are reduced to one line without control characters, then passed through `quote`.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from frontdesk.core.i18n import Language, LocalizedTemplate
from frontdesk.core.proofs import LintReport, LintRun, Proof, SubmittedTest, VerifierReport
from frontdesk.utils.text import format_single_line

Quoter = Callable[[str], str]
"""Escapes untrusted text for the output format, such as `format_code_span` for Markdown."""

_MAX_LISTED_NAMES = 10
_MAX_NAME_CHARACTERS = 160
_MAX_REASON_CHARACTERS = 300

_EVIDENCE_HEADING = LocalizedTemplate("Evidence", "证据")
EVIDENCE_LABELS = frozendict(
    independent=LocalizedTemplate("independent", "独立验证"),
    own_tests=LocalizedTemplate("own tests", "仅自身测试"),
    regression_only=LocalizedTemplate("regression only", "仅无回归"),
    none=LocalizedTemplate("none", "无"),
)
_DEMONSTRATING_HEADING = LocalizedTemplate("Failed before, pass now", "之前失败、现在通过")
_REGRESSED_HEADING = LocalizedTemplate("Passed before, not now", "之前通过、现在未通过")
_VERIFIER_HEADING = LocalizedTemplate("Verifier", "验证器")
_UNKNOWN_HEADING = LocalizedTemplate("Still unknown", "仍未确定")
_NO_TEST = LocalizedTemplate("no test", "没有测试")
_MORE_NAMES = LocalizedTemplate(" and {count:,} more", "，另有 {count:,} 个")
_BEHAVIOR_PRESERVED = LocalizedTemplate(
    "no test; the request keeps behavior, and passing tests execute the changed code",
    "没有测试；请求不改变行为，且通过的测试执行了改动的代码",
)
_VERIFIER_STATUSES = frozendict(
    off=LocalizedTemplate("off", "已关闭"),
    unavailable=LocalizedTemplate("unavailable", "不可用"),
    no_report=LocalizedTemplate("no report", "没有报告"),
)
_NO_OBJECTION = LocalizedTemplate("no objection", "没有异议")
_FAILING_TESTS = LocalizedTemplate("{failed} of {count} submitted tests failed", "{count} 个测试中 {failed} 个失败")
_VERIFIER_STEPS = LocalizedTemplate("; steps: {steps}", "；{steps} 步")
_VERIFIER_CONFIDENCE = LocalizedTemplate("; confidence: {confidence} of 100", "；置信度 {confidence}/100")
_SUBMITTED_TEST = LocalizedTemplate("{path} ({kind}): {reason}", "{path}（{kind}）：{reason}")
_SUBMITTED_TEST_HEADINGS = frozendict(
    upheld=LocalizedTemplate("Verifier's test, fails", "验证器的测试，失败"),
    passed=LocalizedTemplate("Verifier's test, passes", "验证器的测试，通过"),
    rejected=LocalizedTemplate("Verifier's test, not counted", "验证器的测试，不计入"),
    waived=LocalizedTemplate("Verifier's test, waived", "验证器的测试，已豁免"),
)
_OPEN_FINDING_HEADING = LocalizedTemplate("Open finding", "未解决的发现")
_REQUEST_NOT_SHOWN = LocalizedTemplate("whether the request is met", "请求是否已满足")
_NOT_REVIEWED = LocalizedTemplate("what an independent review would find", "独立审查会发现什么")
_UNSTABLE_TESTS = LocalizedTemplate("the results of unstable tests: {names}", "不稳定测试的结果：{names}")
_UNCOVERED_LINES = LocalizedTemplate("changed lines that no test executed: {names}", "没有测试执行的改动行：{names}")
_SHORT_UNSTABLE_TESTS = LocalizedTemplate("unstable tests", "不稳定的测试")
_SHORT_UNCOVERED_LINES = LocalizedTemplate("untested lines", "未测试的行")
_SHORT_CAVEATS = LocalizedTemplate("limits of the check", "检查的局限")
_SHORT_NOT_REVIEWED = LocalizedTemplate("independent review", "独立审查")
_LINT_HEADING = LocalizedTemplate("Lint", "静态检查")
_LINT_STATUSES = frozendict(
    passed=LocalizedTemplate("no new finding", "没有新问题"),
    failed=LocalizedTemplate("new findings: {count:,}", "新问题 {count:,} 个"),
    cannot_run=LocalizedTemplate("cannot run", "无法运行"),
)
_KNOWN_LINT_FINDINGS = LocalizedTemplate("; also on the base: {count:,}", "；基线上已有 {count:,} 个")
_LINT_FINDING_HEADING = LocalizedTemplate("New lint finding", "新的静态检查问题")
_LINT_ERROR_HEADING = LocalizedTemplate("Linter cannot run", "静态检查工具无法运行")
_LINT_CONFIGURATION_HEADING = LocalizedTemplate("Lint configuration changed", "静态检查配置已更改")
_LINT_SUPPRESSIONS_HEADING = LocalizedTemplate("Lint suppressions added", "新增的静态检查抑制注释")
_INCOMPLETE_LINT = LocalizedTemplate(
    "whether {name} stopped before a later linter", "{name} 是否在后续检查工具运行前就已停止"
)
_SHORT_LINT = LocalizedTemplate("lint results", "静态检查结果")
_LINE = LocalizedTemplate("{heading}: {text}", "{heading}：{text}")
_SENTENCE_END = LocalizedTemplate(". ", "。")
_LIST_SEPARATOR = LocalizedTemplate(", ", "、")


class EvidenceItem(NamedTuple):
    """One fact of a Proof's evidence."""

    heading: str
    text: str

    def format_line(self, language: Language = "en") -> str:
        return _LINE.render(language, heading=self.heading, text=self.text)


def list_evidence_items(
    proof: Proof, language: Language = "en", quote: Quoter = str, *, is_confidential: bool = False
) -> list[EvidenceItem]:
    """Return the evidence level, the deciding tests, what the Verifier tried, and what is still unknown.

    With `is_confidential`, the Verifier's tests are only counted, because they quote the request. The list is empty
    for a Proof that has none of these facts, such as one that version 0.2.0 stored.
    """
    items = list(_iter_test_items(proof, language, quote, _MAX_LISTED_NAMES))
    if report := proof.verifier:
        text = _describe_report(report, language)
        if report.steps:
            text += _VERIFIER_STEPS.render(language, steps=report.steps)
        if report.confidence is not None:
            text += _VERIFIER_CONFIDENCE.render(language, confidence=report.confidence)
        items.append(EvidenceItem(_VERIFIER_HEADING.render(language), text))
        if not is_confidential:
            items += (_describe_submitted_test(test, language, quote) for test in report.tests)
    if proof.lint:
        for run in proof.lint.runs:
            items += _iter_lint_run_items(run, language, quote)
        items += _iter_lint_change_items(proof.lint, language, quote, _MAX_LISTED_NAMES)
    unknown_heading = _UNKNOWN_HEADING.render(language)
    return items + [EvidenceItem(unknown_heading, text) for text, _ in _iter_unknowns(proof, language, quote)]


def format_evidence_summary(proof: Proof, language: Language = "en", quote: Quoter | None = None) -> str:
    """Return `list_evidence_items` in a few sentences. Without `quote`, tests are counted and not named."""
    items = list(_iter_test_items(proof, language, quote or str, 1 if quote else 0))
    if proof.verifier:
        items.append(EvidenceItem(_VERIFIER_HEADING.render(language), _describe_report(proof.verifier, language)))
    if proof.lint:
        statuses = (_format_lint_status(run, language) for run in proof.lint.runs if run.status != "passed")
        items += (EvidenceItem(_LINT_HEADING.render(language), status) for status in dict.fromkeys(statuses))
        items += _iter_lint_change_items(proof.lint, language, quote or str, 1 if quote else 0)
    if topics := dict.fromkeys(topic.render(language) for _, topic in _iter_unknowns(proof, language, str)):
        items.append(EvidenceItem(_UNKNOWN_HEADING.render(language), _LIST_SEPARATOR.render(language).join(topics)))
    return "".join(item.format_line(language) + _SENTENCE_END.render(language) for item in items).rstrip()


def _iter_test_items(proof: Proof, language: Language, quote: Quoter, name_limit: int) -> Iterator[EvidenceItem]:
    if proof.evidence:
        yield EvidenceItem(_EVIDENCE_HEADING.render(language), EVIDENCE_LABELS[proof.evidence].render(language))
    if proof.demonstrating_tests:
        names = _format_names(proof.demonstrating_tests, language, quote, name_limit)
        yield EvidenceItem(_DEMONSTRATING_HEADING.render(language), names)
    elif proof.evidence:
        template = _BEHAVIOR_PRESERVED if proof.verdict == "proved" and name_limit > 1 else _NO_TEST
        yield EvidenceItem(_DEMONSTRATING_HEADING.render(language), template.render(language))
    if proof.regressed_tests:
        names = _format_names(proof.regressed_tests, language, quote, name_limit)
        yield EvidenceItem(_REGRESSED_HEADING.render(language), names)


def _format_lint_status(run: LintRun, language: Language) -> str:
    return _LINT_STATUSES[run.status].render(language, count=run.new_finding_count)


def _iter_lint_run_items(run: LintRun, language: Language, quote: Quoter) -> Iterator[EvidenceItem]:
    status = _format_lint_status(run, language)
    if run.known_finding_count:
        status += _KNOWN_LINT_FINDINGS.render(language, count=run.known_finding_count)
    command = quote(format_single_line(run.command, _MAX_NAME_CHARACTERS))
    yield EvidenceItem(_LINT_HEADING.render(language), EvidenceItem(command, status).format_line(language))
    findings = [finding.format_line() for finding in run.new_findings]
    for heading, texts in ((_LINT_FINDING_HEADING, findings), (_LINT_ERROR_HEADING, run.errors)):
        for text in texts[:_MAX_LISTED_NAMES]:
            yield EvidenceItem(heading.render(language), quote(format_single_line(text, _MAX_REASON_CHARACTERS)))


def _iter_lint_change_items(
    report: LintReport, language: Language, quote: Quoter, name_limit: int
) -> Iterator[EvidenceItem]:
    for heading, names in (
        (_LINT_CONFIGURATION_HEADING, report.changed_configuration),
        (_LINT_SUPPRESSIONS_HEADING, report.added_suppressions),
    ):
        if names:
            yield EvidenceItem(heading.render(language), _format_names(names, language, quote, name_limit))


def _describe_report(report: VerifierReport, language: Language) -> str:
    parts = [] if report.status == "reported" else [_VERIFIER_STATUSES[report.status].render(language)]
    if report.tests:
        failed_count = sum(test.status in ("upheld", "waived") for test in report.tests)
        parts.append(_FAILING_TESTS.render(language, failed=failed_count, count=len(report.tests)))
    return _LIST_SEPARATOR.render(language).join(parts) or _NO_OBJECTION.render(language)


def _describe_submitted_test(test: SubmittedTest, language: Language, quote: Quoter) -> EvidenceItem:
    is_open_finding = test.status == "upheld" and not test.is_blocking
    heading = _OPEN_FINDING_HEADING if is_open_finding else _SUBMITTED_TEST_HEADINGS[test.status]
    path = quote(format_single_line(test.path, _MAX_NAME_CHARACTERS))
    reason = quote(format_single_line(test.reason, _MAX_REASON_CHARACTERS) or "-")
    return EvidenceItem(
        heading.render(language), _SUBMITTED_TEST.render(language, path=path, kind=test.kind, reason=reason)
    )


def _iter_unknowns(proof: Proof, language: Language, quote: Quoter) -> Iterator[tuple[str, LocalizedTemplate]]:
    """Yield each thing that `proof` does not establish, as its full text and its short topic."""
    if proof.evidence in ("regression_only", "none"):
        yield _REQUEST_NOT_SHOWN.render(language), _REQUEST_NOT_SHOWN
    if proof.evidence == "own_tests":
        yield _NOT_REVIEWED.render(language), _SHORT_NOT_REVIEWED
    if proof.unstable_tests:
        names = _format_names(proof.unstable_tests, language, quote, _MAX_LISTED_NAMES)
        yield _UNSTABLE_TESTS.render(language, names=names), _SHORT_UNSTABLE_TESTS
    if proof.uncovered_lines:
        locations = [f"{file.path}:{_format_line_ranges(file.lines)}" for file in proof.uncovered_lines]
        names = _format_names(locations, language, quote, _MAX_LISTED_NAMES)
        yield _UNCOVERED_LINES.render(language, names=names), _SHORT_UNCOVERED_LINES
    for run in proof.lint.runs if proof.lint else ():
        for step in run.incomplete_steps:
            name = quote(format_single_line(step, _MAX_NAME_CHARACTERS))
            yield _INCOMPLETE_LINT.render(language, name=name), _SHORT_LINT
    for caveat in proof.caveats:
        yield quote(format_single_line(caveat, _MAX_REASON_CHARACTERS)), _SHORT_CAVEATS


def _format_names(names: Sequence[str], language: Language, quote: Quoter, limit: int) -> str:
    """Return the first `limit` of `names` and the number of the others. A `limit` of 0 gives only the count."""
    if not limit:
        return f"{len(names):,}"
    listed = (quote(format_single_line(name, _MAX_NAME_CHARACTERS)) for name in names[:limit])
    suffix = _MORE_NAMES.render(language, count=len(names) - limit) if len(names) > limit else ""
    return _LIST_SEPARATOR.render(language).join(listed) + suffix


def _format_line_ranges(lines: Sequence[int]) -> str:
    """Format line numbers such as 3, 4, 5 and 9 as "3-5,9"."""
    line_set = set(lines)
    starts = sorted(line for line in line_set if line - 1 not in line_set)
    ends = sorted(line for line in line_set if line + 1 not in line_set)
    return ",".join(str(start) if start == end else f"{start}-{end}" for start, end in zip(starts, ends, strict=True))
