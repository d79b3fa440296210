"""Runs a lint command on a disposable checkout of a commit, and caches the result."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from shlex import quote

import msgspec

from frontdesk.core.ports.sandbox import FileAccessError, Sandbox
from frontdesk.git.repository import SUBMODULE_MODE
from frontdesk.proof.cache_encoding import decode_cache_value, encode_cache_value
from frontdesk.proof.check_runner import CheckRunner
from frontdesk.proof.lint.makefiles import AdaptedMakefile, load_adapted_makefile
from frontdesk.proof.lint.output import (
    ParsedFinding,
    PathResolver,
    find_crash,
    iter_failed_hooks,
    parse_findings,
    parse_rewrites,
)
from frontdesk.proof.lint.steps import LintStep, is_wrapper_command, list_lint_steps
from frontdesk.sandbox.output import format_output
from frontdesk.utils.redaction import redact
from frontdesk.utils.text import format_single_line, strip_control_characters

_CACHE_FORMAT_VERSION = 2
_MAX_OUTPUT_BYTES = 16 << 20
_MAX_ERROR_CHARACTERS = 300
_COLLECT_REWRITES_COMMAND = (
    "git -c core.quotePath=false diff -U0 --no-renames --no-ext-diff --no-color --ignore-submodules HEAD"
    " && git reset -q --hard"
)


class LintResult(msgspec.Struct):
    """The result of all steps of a lint command on one tree. Stored as JSON in the check cache."""

    findings: list[ParsedFinding] = []
    """The findings of the steps that failed or rewrote files."""
    warnings: list[ParsedFinding] = []
    """The findings of the steps that passed."""
    errors: dict[str, str] = {}
    """The reason why a step or a hook gave no complete list of findings, by its name."""
    failed_wrappers: list[str] = []
    """The failed steps that may have stopped before a later linter."""


async def run_lint_cached(runner: CheckRunner, commit: str, command: str) -> LintResult:
    """Return the stored result of `command` on the tree of `commit`, or else run it."""
    key = await runner.compute_cache_key(commit, f"\0lint {_CACHE_FORMAT_VERSION}\0{command}")
    if cached_text := await runner.result_cache.get(key):
        return decode_cache_value(cached_text, LintResult)
    result = await _run_lint(runner, commit, command)
    if not result.errors:  # An error may have an external cause, such as a timeout under load.
        await runner.result_cache.put(key, encode_cache_value(result))
    return result


async def _run_lint(runner: CheckRunner, commit: str, command: str) -> LintResult:
    files = await runner.mirror.list_tree_entries(commit)

    async def read_file(path: str) -> bytes | None:
        entry = files.get(path)
        if not entry or entry.mode == SUBMODULE_MODE:
            return None
        return (await runner.mirror.read_blobs([entry.oid]))[entry.oid]

    result = LintResult()
    steps = await list_lint_steps(command, read_file)
    has_fail_fast = b"fail_fast" in (await read_file(".pre-commit-config.yaml") or b"")
    deadline = time.monotonic() + runner.base.repo_settings.check_timeout
    async with runner.open_clean_sandbox(commit) as sandbox:
        for step in steps:
            skipped_hooks: set[str] = set()
            makefile = await load_adapted_makefile(step, read_file)
            while True:
                failed_hooks = await _run_step(sandbox, step, makefile, files, skipped_hooks, deadline, result)
                if not has_fail_fast or failed_hooks <= skipped_hooks:
                    break
                skipped_hooks |= failed_hooks
    return result


async def _run_step(
    sandbox: Sandbox,
    step: LintStep,
    makefile: AdaptedMakefile | None,
    files: Collection[str],
    skipped_hooks: Collection[str],
    deadline: float,
    result: LintResult,
) -> set[str]:
    """Run `step`, undo its edits and add its findings to `result`. Return the ids of the failed pre-commit hooks."""
    prefix = f'export SKIP="$SKIP",{quote(",".join(skipped_hooks))}; ' if skipped_hooks else ""
    async with _use_adapted_makefile(sandbox, makefile):
        timeout_seconds = max(deadline - time.monotonic(), 1)
        run = await sandbox.run(
            prefix + step.script, timeout_seconds=timeout_seconds, max_output_bytes=_MAX_OUTPUT_BYTES
        )
    diff = await sandbox.run(_COLLECT_REWRITES_COMMAND, timeout_seconds=300, max_output_bytes=_MAX_OUTPUT_BYTES)
    if run.termination_reason or run.output.tail or diff.output.tail or diff.exit_code:
        git_error = f"git cannot list the files that it rewrote: {_format_tail(diff.output.head)}"
        size_error = f"Its output exceeds {_MAX_OUTPUT_BYTES >> 20} MiB."
        result.errors[step.text] = run.termination_reason or (git_error if diff.exit_code else size_error)
        return set()

    def add_findings() -> set[str]:
        output = strip_control_characters(redact(format_output(run.output)))
        resolver = PathResolver(files, step.directory)
        rewrites = parse_rewrites(diff.output.head, step.text)
        result.findings += rewrites
        if not run.exit_code and not (step.failure_pattern and re.search(step.failure_pattern, output)):
            result.warnings += parse_findings(output, resolver)
            return set()
        hook_outputs = list(iter_failed_hooks(output))
        for hook_id, text in hook_outputs or [("", output)]:
            findings = parse_findings(text, resolver)
            result.findings += findings
            is_explained = findings or (rewrites and (not hook_id or "files were modified by this hook" in text))
            if (crash := find_crash(text)) or not is_explained or run.exit_code in (126, 127):
                reason = crash if findings and crash else _format_tail(text) or f"Exit code {run.exit_code}."
                result.errors[f"hook {hook_id}" if hook_id else step.text] = reason
        if is_wrapper_command(step.text) and not hook_outputs and not (makefile and makefile.is_complete):
            result.failed_wrappers.append(step.text)
        return {hook_id for hook_id, _ in hook_outputs}

    return await asyncio.to_thread(add_findings)


@asynccontextmanager
async def _use_adapted_makefile(sandbox: Sandbox, makefile: AdaptedMakefile | None) -> AsyncIterator[None]:
    """Replace `makefile` in place, where a recursive make finds it too. Restore it, so that it is no finding."""
    if not makefile or makefile.adapted == makefile.original:
        yield
        return
    await sandbox.write_file(makefile.path, makefile.adapted)
    yield
    with suppress(FileAccessError):  # A recipe has made it unwritable, which is then reported as a rewrite.
        await sandbox.write_file(makefile.path, makefile.original)


def _format_tail(output: str) -> str:
    """Return the end of `output` as one line, without stack frames."""
    text = re.sub(r"(?m)^\s+at .*", "", output).strip()
    return format_single_line(text[-_MAX_ERROR_CHARACTERS:], _MAX_ERROR_CHARACTERS)
