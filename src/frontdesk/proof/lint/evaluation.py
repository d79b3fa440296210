"""Compares the lint results of a commit and its base, and applies the difference to the Proof."""

import asyncio
import posixpath
from collections.abc import Awaitable, Callable, Mapping, Sequence, Set
from dataclasses import dataclass

from msgspec.structs import replace

from frontdesk.core.errors import InfrastructureError
from frontdesk.core.proofs import ApprovalRequirement, LintFinding, LintReport, LintRun, Proof
from frontdesk.git.command import decode_path, format_path
from frontdesk.git.repository import SUBMODULE_MODE, BareRepository, PathDifference, TreeEntry
from frontdesk.proof.check_runner import CheckRunner
from frontdesk.proof.hunks import compute_fingerprint
from frontdesk.proof.hygiene import MAX_FILE_BYTES
from frontdesk.proof.lint.configuration import build_base_configuration_entries, list_added_suppressions
from frontdesk.proof.lint.execution import LintResult, run_lint_cached
from frontdesk.proof.lint.matching import FindingMatcher
from frontdesk.proof.lint.output import ParsedFinding
from frontdesk.proof.secret_scan import redact_detected_secrets
from frontdesk.utils.globs import compile_globs
from frontdesk.utils.text import format_count

_MAX_STORED_FINDINGS = 200
_MAX_FEEDBACK_FINDINGS = 40
_MAX_APPROVAL_FINDINGS = 5


def select_lint_commands(paths: Sequence[str], lint: str | Mapping[str, str] | None) -> list[str]:
    """Return the distinct commands of the `lint` setting whose globs match any of `paths`."""
    commands_by_glob = lint if isinstance(lint, Mapping) else {"**": lint or ""}
    commands = (command for glob, command in commands_by_glob.items() if any(map(compile_globs([glob]), paths)))
    return list(dict.fromkeys(command for command in commands if command.strip()))


@dataclass(frozen=True)
class LintEvaluator:
    """Lints the commit of `proof`, which differs from its base by `differences`."""

    proof: Proof
    differences: Sequence[PathDifference]
    runner: CheckRunner
    create_base_runner: Callable[[], Awaitable[CheckRunner]]
    """Returns a runner with the base's own dependencies, and thus its versions of the linters."""

    async def evaluate_commands(
        self, commands: Sequence[str], approved: Set[str]
    ) -> tuple[LintReport, list[ApprovalRequirement]]:
        """Return the report of `commands`, and the unapproved configuration changes that hide new findings."""
        mirror, commit = self.runner.mirror, self.proof.commit
        matcher = await _create_matcher(mirror, self.proof, self.differences)
        runs = [await self._compare_with_base(commit, command, matcher) for command in commands]
        entries = await build_base_configuration_entries(mirror, self.differences, commands)
        hidden_findings: list[LintFinding] = []
        if entries and not any(run.new_findings for run in runs):
            guarded_commit = await mirror.commit_with_entries(commit, entries)
            for command in commands:
                run = await self._compare_with_base(guarded_commit, command, matcher)
                hidden_findings += [finding for finding in run.new_findings if finding.path not in entries]
        paths = [path for path in entries if hidden_findings or posixpath.basename(path) != ".gitignore"]
        suppressions = await asyncio.to_thread(list_added_suppressions, matcher.base_lines, matcher.commit_lines)
        report = LintReport(
            tuple(runs), tuple(map(format_path, paths)), tuple(map(format_path, suppressions[:_MAX_STORED_FINDINGS]))
        )
        requirements = self._build_requirements(paths, hidden_findings) if hidden_findings else []
        return report, [requirement for requirement in requirements if requirement.fingerprint not in approved]

    async def _compare_with_base(self, commit: str, command: str, matcher: FindingMatcher) -> LintRun:
        result = await run_lint_cached(self.runner, commit, command)
        if not result.findings and not result.errors:
            return LintRun(command, "passed")
        try:
            base_runner = await self.create_base_runner()
        except InfrastructureError:  # The commit may repair the base's manifests.
            base_runner = self.runner
        base_result = await run_lint_cached(base_runner, self.proof.base, command)
        files = base_runner.base.files
        return await asyncio.to_thread(compare_results, command, base_result, result, matcher, files.keys())

    def _build_requirements(self, paths: Sequence[str], findings: Sequence[LintFinding]) -> list[ApprovalRequirement]:
        lines = [finding.format_line() for finding in findings[:_MAX_APPROVAL_FINDINGS]]
        detail = "\n".join(["With the base's configuration, these findings are new:", *lines])
        return [
            ApprovalRequirement(
                "lint_configuration", compute_fingerprint("lint", path, *(new or ())), format_path(path), detail
            )
            for path, _, new, *_ in self.differences
            if path in paths
        ]


def compare_results(
    command: str, base_result: LintResult, result: LintResult, matcher: FindingMatcher, base_files: Set[str]
) -> LintRun:
    """Return the run of `command` with the findings and errors of `result` that `base_result` does not have."""

    def drop_unknown_lines(findings: Sequence[ParsedFinding]) -> list[ParsedFinding]:
        """Drop the line of a finding in an untracked or ambiguous file, whose moved lines cannot be followed."""
        return [
            finding if finding.path in base_files or finding.path in matcher.commit_lines else replace(finding, line=0)
            for finding in findings
        ]

    findings = matcher.list_new_findings(
        drop_unknown_lines([*base_result.findings, *base_result.warnings]), drop_unknown_lines(result.findings)
    )
    if base_result.errors.keys() - result.errors.keys():
        # The commit repairs a linter, which then reports the files that it never reached on the base.
        findings = [finding for finding in findings if finding.path in matcher.commit_lines]
    known_count = len(result.findings) - len(findings)
    new_findings = [LintFinding(format_path(finding.path), finding.line, finding.message) for finding in findings]
    errors = []
    for name, reason in result.errors.items():
        if name in base_result.errors:
            errors.append(f"{name}: {reason}")
        else:
            new_findings.append(LintFinding("", 0, f"{name} fails, unlike on the base: {reason}"))
    if not new_findings and not errors and not base_result.findings and not base_result.errors:
        # The same findings were only warnings on the base.
        new_findings = [LintFinding("", 0, "The command fails, unlike on the base.")]
    # A linter may quote a source line, and findings are published.
    stored_findings = (
        replace(finding, message=redact_detected_secrets(finding.message))
        for finding in new_findings[:_MAX_STORED_FINDINGS]
    )
    return LintRun(
        command,
        "failed" if new_findings else "cannot_run" if errors else "passed",
        tuple(stored_findings),
        len(new_findings),
        known_count,
        tuple(errors),
        tuple(step for step in result.failed_wrappers if step not in result.errors),
    )


def apply_lint_report(proof: Proof, report: LintReport) -> Proof:
    """Return `proof` with `report`, and as `failed` if that has new findings."""
    proof = replace(proof, lint=report)
    if not (failed_runs := [run for run in report.runs if run.new_findings]):
        return proof
    count = sum(run.new_finding_count for run in failed_runs)
    lines = [finding.format_line() for run in failed_runs for finding in run.new_findings][:_MAX_FEEDBACK_FINDINGS]
    if count > len(lines):
        lines.append(f"and {count - len(lines):,} more.")
    lines.append("Fix these in the code. Findings that the base has too do not count, so leave those.")
    commands = ", ".join(f"`{run.command}`" for run in failed_runs)
    reason = f"Lint has {format_count(count, 'new finding')}: {commands}."
    return replace(proof, verdict="failed", evidence=None, concerns=(), reason=reason, feedback="\n".join(lines))


async def _create_matcher(
    mirror: BareRepository, proof: Proof, differences: Sequence[PathDifference]
) -> FindingMatcher:
    output = await mirror.run_git(
        "diff-tree", "-r", "-z", "-M", "--name-status", "--diff-filter=R", proof.base, proof.commit
    )
    fields = decode_path(output).split("\0")[:-1]
    return FindingMatcher(
        await _read_lines(mirror, {difference.path: difference.old for difference in differences}),
        await _read_lines(mirror, {difference.path: difference.new for difference in differences}),
        dict(zip(fields[1::3], fields[2::3], strict=True)),
    )


async def _read_lines(mirror: BareRepository, entries: Mapping[str, TreeEntry | None]) -> dict[str, list[str]]:
    """Return the lines of each file in `entries`. A binary or oversized file has none."""
    oids = {path: entry.oid for path, entry in entries.items() if entry and entry.mode != SUBMODULE_MODE}
    digests = await mirror.compute_blob_digests(oids.values())
    blobs = await mirror.read_blobs(oid for oid, (_, size) in digests.items() if size <= MAX_FILE_BYTES)
    texts = {oid: content.decode(errors="replace") for oid, content in blobs.items() if b"\0" not in content}
    return await asyncio.to_thread(lambda: {path: texts.get(oid, "").split("\n") for path, oid in oids.items()})
