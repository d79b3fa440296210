"""Finds a repository's past fixes, and evaluates other patches against their tests."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from frontdesk.core.base_model import StrictModel
from frontdesk.core.errors import FrontdeskError, UsageError
from frontdesk.core.ports.journal import KeyValueStore
from frontdesk.core.ports.sandbox import SandboxProvider
from frontdesk.core.settings.repos import CI_CHECK, RepoSettings
from frontdesk.git.command import build_isolated_environment, run_git
from frontdesk.git.mirror import Mirror
from frontdesk.git.repository import BareRepository
from frontdesk.proof import check_selection
from frontdesk.proof.base_settings import load_base_configuration
from frontdesk.proof.check_runner import CheckRunner
from frontdesk.proof.checkout_pool import CheckoutPool
from frontdesk.proof.path_kinds import is_test_configuration, is_test_path
from frontdesk.proof.setup_resolver import SetupResolver

_FIX_MESSAGE_PATTERN = r"(^|[^a-z])(fix|bug|regression)|修复"
_MAX_SEARCHED_COMMITS = 1000
_HISTORY_DEPTH = 50
"""The number of commits that a Worker's repository contains."""
NonBlankText = Annotated[str, Field(pattern=r"^[^\x00]*[^\s\x00][^\x00]*$")]


class PastFix(StrictModel):
    """A commit that fixed a bug, used as an evaluation case."""

    commit: Annotated[str, Field(pattern=r"^\w[\w./~^-]*$")]
    text: NonBlankText | None = None
    """The request. Default: the commit's message."""
    test: NonBlankText | None = None
    """The command that runs the hidden tests. Default: the check."""
    paths: tuple[str, ...] = ()


class UnusableFixError(FrontdeskError):
    """The fix's tests cannot distinguish a correct patch from an incorrect one."""


def _is_hidden_test_path(path: str) -> bool:
    return is_test_path(path) or is_test_configuration(path)


async def find_past_fixes(mirror: BareRepository, head: str, max_count: int) -> list[PastFix]:
    """Return up to `max_count` recent commits whose message suggests a fix and that change tests and code."""
    search_options = (
        "--no-merges",
        "--min-parents=1",
        "-i",
        "-E",
        f"--grep={_FIX_MESSAGE_PATTERN}",
        f"-{_MAX_SEARCHED_COMMITS}",
    )
    fixes: list[PastFix] = []
    for commit in await mirror.run_git_and_split("rev-list", *search_options, head):
        paths = [difference.path for difference in await mirror.list_differences(f"{commit}^", commit)]
        if any(map(is_test_path, paths)) and not all(map(_is_hidden_test_path, paths)):
            fixes.append(PastFix(commit=commit))
            if len(fixes) == max_count:
                break
    return fixes


async def resolve_fix_commit(mirror: BareRepository, head: str, fix: PastFix, line_number: int) -> PastFix:
    """Return `fix` with its revision resolved to a commit id. HEAD refers to `head`."""
    revision = head + fix.commit.removeprefix("HEAD") if fix.commit.startswith("HEAD") else fix.commit
    if not await mirror.has_commit(revision):
        raise UsageError(f"Line {line_number}: {fix.commit} is no commit in the repository's history.")
    return fix.model_copy(update={"commit": (await mirror.run_git_and_split("rev-parse", f"{revision}^{{commit}}"))[0]})


@dataclass(frozen=True)
class HiddenTestEvaluator:
    """Runs a fix's tests on other commits, in the only mirror that has the fix. No Worker can read it."""

    fix_commit: str
    parent_commit: str
    commit_message: str
    commands: list[str]
    check_runner: CheckRunner

    @classmethod
    async def from_fix(
        cls,
        fix: PastFix,
        mirror: Mirror,
        repo: RepoSettings,
        sandboxes: SandboxProvider,
        result_cache: KeyValueStore,
        check: str | None,
    ) -> HiddenTestEvaluator:
        """Create an evaluator. Raises `UnusableFixError` unless the tests fail before `fix` and pass with it."""
        if not (parents := await mirror.list_parents(fix.commit)):
            raise UnusableFixError("It has no parent.")
        base = await load_base_configuration(mirror, parents[0], repo, check)
        paths = [difference.path for difference in await mirror.list_differences(parents[0], fix.commit)]
        checks = base.repo_settings.check if base.repo_settings.check and base.repo_settings.check != CI_CHECK else {}
        if not (commands := [fix.test] if fix.test else check_selection.select_checks(paths, checks).commands):
            raise UnusableFixError("No check covers it. Name one with --check.")
        setup = await SetupResolver(mirror, sandboxes, base, is_from_fork=False).resolve_setup(parents[0], [])
        checkout_pool = CheckoutPool(mirror, mirror.home.workspaces_directory / "hidden-tests")
        check_runner = CheckRunner(sandboxes, base, setup, checkout_pool, result_cache)
        message = (await mirror.run_git("log", "-1", "--format=%B", fix.commit)).decode(errors="replace")
        evaluator = cls(fix.commit, parents[0], message.strip(), commands, check_runner)
        if not await evaluator.evaluate_commit(fix.commit):
            raise UnusableFixError(f"`{' && '.join(commands)}` fails here even with the fix.")
        if await evaluator.evaluate_commit(evaluator.parent_commit):
            raise UnusableFixError("Its tests pass without it.")
        return evaluator

    async def create_pre_fix_repository(self, directory: Path) -> None:
        """Create a bare repository in `directory` whose history ends at the fix's parent."""
        await run_git(
            "init", "-q", "--bare", "-b", "main", str(directory), cwd=directory.parent, env=build_isolated_environment()
        )
        source = str(self.check_runner.mirror.directory)
        await BareRepository(directory).run_git(
            "fetch", "-q", "--no-tags", f"--depth={_HISTORY_DEPTH}", source, f"{self.parent_commit}:main"
        )

    async def import_and_evaluate_commit(self, commit: str, source: BareRepository) -> bool:
        """Copy `commit` from `source`, and return whether it passes the hidden tests."""
        revisions = f"{commit}\n^{self.parent_commit}\n".encode()
        await self.check_runner.mirror.import_pack(
            await source.run_git("pack-objects", "-q", "--revs", "--stdout", stdin=revisions)
        )
        return await self.evaluate_commit(commit)

    async def evaluate_commit(self, commit: str) -> bool:
        """Return whether `commit` passes when its tests are replaced with those of the fix."""
        mirror = self.check_runner.mirror
        test_entries = {
            difference.path: difference.new
            for difference in await mirror.list_differences(commit, self.fix_commit)
            if _is_hidden_test_path(difference.path)
        }
        test_commit = await mirror.commit_with_entries(commit, test_entries)
        for command in self.commands:
            result = await self.check_runner.run_cached(test_commit, command)
            result = await self.check_runner.confirm_failure(test_commit, result)
            if not result.passed:
                return False
        return True
