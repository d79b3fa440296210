"""Runs a command on a commit in a clean checkout and a dedicated sandbox, and caches results."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from itertools import islice
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from frontdesk.core.ports.journal import KeyValueStore
from frontdesk.core.ports.sandbox import CachedSetup, Sandbox, SandboxProvider, SandboxSpec
from frontdesk.core.repositories import is_local_repository
from frontdesk.core.tasks import MAX_OUTPUT_TAIL_CHARACTERS
from frontdesk.git.mirror import Mirror
from frontdesk.proof.base_settings import BaseConfiguration
from frontdesk.proof.cache_encoding import decode_cache_value, encode_cache_value
from frontdesk.proof.check_output import detect_missing_dependency, extract_output_excerpt
from frontdesk.proof.check_result import CheckResult
from frontdesk.proof.checkout_pool import CheckoutPool
from frontdesk.proof.environment.prerequisites import Prerequisite, find_missing_prerequisite
from frontdesk.proof.runners import CaseOutcome, RunReport, Selection, prepare_adapter_mounts, run_with_adapters
from frontdesk.sandbox.output import format_output
from frontdesk.utils.redaction import redact
lazy from frontdesk.sandbox.copied_files import compute_copied_files_digest

_MAX_OUTPUT_BYTES = 400_000
_MAX_DIAGNOSED_CHARACTERS = 50_000
_CACHE_FORMAT_VERSION = 7
_CACHE_KEY_SETTINGS = {"env", "services", "network", "image", "toolchains", "junit"}


class CheckRunner(Struct):
    """Runs checks with the settings of `base` and the dependencies of `setup`."""

    sandboxes: SandboxProvider
    base: BaseConfiguration
    setup: CachedSetup | None
    checkout_pool: CheckoutPool
    result_cache: KeyValueStore

    @property
    def mirror(self) -> Mirror:
        return self.checkout_pool.mirror

    async def run_cached(self, commit: str, command: str) -> CheckResult:
        """Run `command` on `commit`, unless a passing run on that tree is stored."""
        cached = await self.get_cached_result(commit, command)
        if cached and cached.passed:
            return cached
        result = await self.run_uncached(commit, command)
        if result.passed:
            await self.store_result(commit, result)
        return result

    async def confirm_failure(self, commit: str, failure: CheckResult) -> CheckResult:
        """Rerun `failure` once, and return the result marked as `flaky` or `confirmed`."""
        if failure.passed or failure.confirmed or failure.cause:
            return failure
        retry = await self.run_uncached(commit, failure.command)
        return replace(retry, flaky=True) if retry.passed else replace(retry, confirmed=True)

    async def get_cached_result(self, commit: str, command: str) -> CheckResult | None:
        """Return the stored run of `command` on the tree of `commit`. Its failures may have had an external cause."""
        cached_text = await self.result_cache.get(await self.compute_cache_key(commit, command))
        return await asyncio.to_thread(decode_cache_value, cached_text, CheckResult) if cached_text else None

    async def store_result(self, commit: str, result: CheckResult) -> None:
        key = await self.compute_cache_key(commit, result.command)
        await self.result_cache.put(key, await asyncio.to_thread(encode_cache_value, result))

    async def delete_cached_result(self, commit: str, command: str) -> None:
        await self.result_cache.put(await self.compute_cache_key(commit, command), None)

    async def run_uncached(
        self,
        commit: str,
        command: str,
        selection: Selection | None = None,
        coverage_lines: Mapping[str, Collection[int]] | None = None,
        timeout_seconds: float | None = None,
    ) -> CheckResult:
        """Call `run_in_sandbox` on a clean checkout of `commit`."""
        async with self.open_clean_sandbox(commit) as sandbox:
            return await self.run_in_sandbox(sandbox, command, selection, coverage_lines, timeout_seconds)

    async def run_in_sandbox(
        self,
        sandbox: Sandbox,
        command: str,
        selection: Selection | None = None,
        coverage_lines: Mapping[str, Collection[int]] | None = None,
        timeout_seconds: float | None = None,
    ) -> CheckResult:
        """Run `command` with the runner adapters. `timeout_seconds` can only shorten the `check_timeout` setting."""
        settings = self.base.repo_settings
        run = await run_with_adapters(
            sandbox,
            command,
            timeout_seconds=min(timeout_seconds or settings.check_timeout, settings.check_timeout),
            max_output_bytes=_MAX_OUTPUT_BYTES,
            junit_glob=settings.junit,
            selection=selection,
            coverage_lines=coverage_lines,
        )
        result, report = run.result, run.report
        if report and report.runners == ("junit",) and not (report.cases or report.is_complete):
            report = None  # The JUnit XML is unreadable, so only the exit code is known.
        text = redact(format_output(result.output))
        excerpt = await asyncio.to_thread(
            extract_output_excerpt, text, MAX_OUTPUT_TAIL_CHARACTERS, failed=result.exit_code != 0
        )
        has_run_tests = bool(report and report.get_ids(CaseOutcome.PASSED, CaseOutcome.FAILED))
        has_failed = result.exit_code != 0 and not result.termination_reason
        return CheckResult(
            command,
            result.exit_code,
            excerpt,
            run.seconds,
            cause=result.termination_reason,
            missing="" if has_run_tests else detect_missing_dependency(result.exit_code, text),
            prerequisite=await self._find_prerequisite(sandbox, text, report) if has_failed else None,
            report=report,
            ran_no_test=report is not None and not has_run_tests,
            coverage=run.coverage,
        )

    def open_clean_sandbox(self, commit: str) -> AbstractAsyncContextManager[Sandbox]:
        """Start a sandbox on a temporary clean checkout of `commit`."""
        return open_commit_sandbox(self.checkout_pool, self.sandboxes, self.base, self.setup, commit)

    async def _find_prerequisite(self, sandbox: Sandbox, output: str, report: RunReport | None) -> Prerequisite | None:
        messages = islice((case.message for case in report.cases if case.message), 100) if report else ()
        local_directory = Path(self.mirror.url) if is_local_repository(self.mirror.url) else None
        text = "\n".join([*messages, output[-_MAX_DIAGNOSED_CHARACTERS:]])
        return await find_missing_prerequisite(sandbox, text, self.base.files, local_directory)

    async def compute_cache_key(self, commit: str, command: str) -> str:
        settings = self.base.repo_settings.model_dump_json(include=_CACHE_KEY_SETTINGS)
        parts = [
            _CACHE_FORMAT_VERSION,
            self.mirror.name,
            await self.mirror.get_tree_id(commit),
            command,
            self.setup and self.setup.key,
            settings,
        ]
        if self.base.repo_settings.copy_files:
            parts.append(await asyncio.to_thread(compute_copied_files_digest, self.base.repo_settings))
        return hashlib.sha256(repr(parts).encode()).hexdigest()


@asynccontextmanager
async def open_commit_sandbox(
    checkout_pool: CheckoutPool,
    sandboxes: SandboxProvider,
    base: BaseConfiguration,
    setup: CachedSetup | None,
    commit: str,
) -> AsyncIterator[Sandbox]:
    """Yield a sandbox on a temporary clean checkout of `commit`, which comes from `checkout_pool`."""
    async with checkout_pool.open_checkout(commit, base.commit) as (directory, checkout_result):
        spec = SandboxSpec(
            directory / "checkout",
            directory / "state",
            base.repo_settings,
            setup,
            checkout_pool.mirror.list_object_directories(checkout_result.submodule_mirror_names),
            # The setup is older than this checkout, so a build tool that compares modification times recompiles it.
            has_mutable_sources=False,
            package_mounts=prepare_adapter_mounts(),
        )
        async with sandboxes.open(spec) as sandbox:
            yield sandbox
