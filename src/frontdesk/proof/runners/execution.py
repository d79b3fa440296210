"""Runs a command in a sandbox with the adapters installed, and reads their output."""

import asyncio
import time
from collections.abc import Collection, Mapping
from secrets import token_hex

from msgspec import Struct

from frontdesk.core.errors import InfrastructureError
from frontdesk.core.ports.sandbox import CommandResult, FileAccessError, Sandbox
from frontdesk.proof.runners import cargo_output, go_output, junit_xml
from frontdesk.proof.runners.installation import build_activation_script, build_collection_script
from frontdesk.proof.runners.records import CoverageBuilder, parse_records
from frontdesk.proof.runners.report import FileCoverage, ReportBuilder, RunReport, Selection

_MAX_OUTPUT_BYTES = 64 << 20
_CONTINUE_MAVEN_COMMAND = 'export MAVEN_OPTS="$MAVEN_OPTS -Dmaven.test.failure.ignore=true"'
"""Maven otherwise skips the modules that depend on one with a failing test, even with `--fail-at-end`."""


class InstrumentedRun(Struct, frozen=True):
    """The result of a command that ran with the adapters."""

    result: CommandResult
    seconds: float
    report: RunReport | None
    """None if no supported runner started and there is no JUnit report."""
    coverage: dict[str, FileCoverage]
    """By path. The coverage of a requested path that is absent is unknown."""


async def run_with_adapters(
    sandbox: Sandbox,
    command: str,
    *,
    timeout_seconds: float,
    max_output_bytes: int = 12_000,
    junit_glob: str | None = None,
    selection: Selection | None = None,
    coverage_lines: Mapping[str, Collection[int]] | None = None,
) -> InstrumentedRun:
    """Run `command` like `Sandbox.run`, and collect per-test results from every runner that it starts.

    Args:
        sandbox: A sandbox that has the mounts of `prepare_adapter_mounts`.
        junit_glob: The JUnit XML files that `command` writes. Matching files are deleted before the run.
        selection: The tests to run. By default, all that `command` runs.
        coverage_lines: The 1-based line numbers to measure, by path relative to the checkout.

    Raises:
        InfrastructureError: The adapters' run directory cannot be created in the sandbox's /tmp.
    """
    directory, failure_marker = f"/tmp/frontdesk-runner-{token_hex(6)}", token_hex(8)
    activation_script = build_activation_script(directory, selection, coverage_lines or {})
    if junit_glob:
        await junit_xml.delete_reports(sandbox, junit_glob)
        if selection is not None:
            activation_script += f" && {_CONTINUE_MAVEN_COMMAND}"
    start_time = time.monotonic()
    result = await sandbox.run(
        command,
        timeout_seconds=timeout_seconds,
        max_output_bytes=max_output_bytes,
        prelude=f"{activation_script} || {{ echo {failure_marker}; exit 1; }}",
    )
    seconds = round(time.monotonic() - start_time, 3)
    cause, has_failed, _ = result.output.head.partition(failure_marker)
    if has_failed:
        raise InfrastructureError(f"The test runner adapters cannot be installed in {directory}: {cause.strip()}")

    report, coverage = ReportBuilder(), CoverageBuilder(coverage_lines or {})
    if result.termination_reason:
        report.mark_incomplete(result.termination_reason)
    await _read_adapter_output(sandbox, directory, report, coverage)
    if junit_glob:
        await junit_xml.read_reports(sandbox, junit_glob, report)
    run_report = await asyncio.to_thread(report.build_report) if report.runners else None
    return InstrumentedRun(result, seconds, run_report, coverage.build_coverage())


async def _read_adapter_output(
    sandbox: Sandbox, directory: str, report: ReportBuilder, coverage: CoverageBuilder
) -> None:
    try:
        content = await sandbox.run_internal_script(build_collection_script(directory), max_bytes=_MAX_OUTPUT_BYTES)
    except FileAccessError:
        report.runners.add("unknown")
        report.mark_incomplete(f"The report was deleted or is larger than {_MAX_OUTPUT_BYTES:,} bytes.")
        return
    if content:
        await asyncio.to_thread(_parse_collected_files, content, report, coverage)


def _parse_collected_files(content: bytes, report: ReportBuilder, coverage: CoverageBuilder) -> None:
    """Parse the output of collect.sh, in which each file follows a NUL byte and a line with its name."""
    for section in content.split(b"\0")[1:]:
        name, _, body = section.partition(b"\n")
        match name.rpartition(b".")[2]:
            case b"jsonl":
                parse_records(body, report, coverage)
            case b"gotest":
                go_output.parse_test_log(body.decode(errors="replace"), report)
            case b"gobuild":
                go_output.parse_build_failure(body.decode(errors="replace"), report)
            case b"gocover":
                go_output.parse_coverage_profile(body.decode(errors="replace"), coverage)
            case b"cargo":
                cargo_output.parse_cargo_log(body.decode(errors="replace"), report)
            case b"ctest":
                junit_xml.parse_ctest_report(body, report)
