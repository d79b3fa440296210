"""Read-only inspection of the user's own checkout."""

import asyncio
import os
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from frontdesk.core.errors import UsageError
from frontdesk.core.secrets import strip_url_credentials
from frontdesk.core.settings.repos import AUTHOR_PATTERN
from frontdesk.git.command import GitCommandError, build_user_environment, decode_path, run_git
lazy from frontdesk.git.working_tree import UserRepository

_SHA1_HEX_LENGTH = 40


class LocalCheckout(Struct, frozen=True):
    """The root, HEAD and status of a user's checkout."""

    root: Path
    head: str
    branch: str | None
    """None for a detached HEAD."""
    is_dirty: bool
    directory: str = ""
    """The inspected directory, relative to `root`."""


class ResolvedRevision(NamedTuple):
    commit: str
    branch: str | None
    """The local branch that was named, if any."""


async def inspect_checkout(directory: Path | str) -> LocalCheckout:
    """Describe the git repository that contains `directory`.

    Raises:
        UsageError: `directory` is not in a readable repository that has a commit.
    """
    directory = Path(directory).expanduser()
    if not directory.is_dir():
        raise UsageError(f"{directory} is not a directory.")
    rev_parse_result, status = await asyncio.gather(
        _query_git(directory, "rev-parse", "--absolute-git-dir", "HEAD", "--symbolic-full-name", "HEAD",
             "--is-inside-work-tree", "--show-cdup"),
        _query_git(directory, "status", "--porcelain", "--no-renames", "--ignore-submodules=dirty"),
        return_exceptions=True,
    )  # fmt: skip
    if isinstance(rev_parse_result, GitCommandError):
        if "not a git repository" in rev_parse_result.output:
            raise UsageError(f"{directory.resolve()} is not a git repository.")
        if "ambiguous argument 'HEAD'" in rev_parse_result.output:
            raise UsageError(f"The repository at {directory.resolve()} has no commits yet.")
        raise UsageError(f"git cannot read {directory.resolve()}: {rev_parse_result.reason}")
    if isinstance(rev_parse_result, BaseException):
        raise rev_parse_result
    git_directory, head, ref, *worktree_lines = rev_parse_result.splitlines()
    if len(head) != _SHA1_HEX_LENGTH:
        raise UsageError(
            f"{directory.resolve()} uses SHA-256 object ids, and the desk supports only SHA-1 repositories."
        )
    root = (directory / worktree_lines[-1]).resolve() if "true" in worktree_lines else Path(git_directory)
    return LocalCheckout(
        root=root,
        head=head,
        branch=None if ref == "HEAD" else ref.removeprefix("refs/heads/"),
        is_dirty=isinstance(status, str) and bool(status),
        directory="/".join(directory.resolve().relative_to(root).parts) if "true" in worktree_lines else "",
    )


async def resolve_revision(directory: Path, revision: str) -> ResolvedRevision | None:
    """Return the commit id of `revision` and the local branch that it names, if any. None if it is unknown."""
    repository = UserRepository(directory)
    # As with `git switch`, the name of a branch that exists only on the origin is enough.
    commit = await repository.resolve_commit(revision)
    if commit is None:
        commit = await repository.resolve_commit(f"refs/remotes/origin/{revision}")
        return ResolvedRevision(commit, None) if commit else None
    ref = await _query_git(directory, "rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", revision)
    return ResolvedRevision(commit, ref.strip().removeprefix("refs/heads/") if ref.startswith("refs/heads/") else None)


async def get_author_identity(directory: Path) -> str | None:
    """Return the user's `Name <address>` for commits in `directory`, or None if none is configured."""
    variables = {name: os.environ[name] for name in ("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL") if name in os.environ}
    env = build_user_environment({"user.useConfigOnly": "true"}) | variables
    output = await run_git("var", "GIT_AUTHOR_IDENT", cwd=directory, env=env, allowed_exit_codes=(0, 128))
    identity = AUTHOR_PATTERN.match(output.decode(errors="replace"))
    return identity[0] if identity else None


async def get_remote_url(directory: Path, remote: str = "origin") -> str | None:
    """Return the URL of `remote` without credentials, or None if it is not configured."""
    try:
        return strip_url_credentials((await _query_git(directory, "config", "--get", f"remote.{remote}.url")).strip())
    except GitCommandError:
        return None


async def _query_git(directory: Path, *arguments: str) -> str:
    return decode_path(
        await run_git(*arguments, cwd=directory, env=build_user_environment({"core.fsmonitor": "false"}))
    )
