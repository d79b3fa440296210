"""Creates disposable clones that use the mirror's objects as an alternate.

The host's git populates a new directory from the mirror and never reads what a sandbox has written.
"""

import asyncio
import posixpath
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import Struct, field

from frontdesk.core.errors import InfrastructureError
from frontdesk.core.repositories import is_local_repository
from frontdesk.git.bare import write_files
from frontdesk.git.command import build_config_variables, decode_path, format_path
from frontdesk.git.mirror import Mirror

_MAX_SUBMODULE_DEPTH = 5
# The threshold is a file count. For a small tree, worker processes add CPU time and save little.
_PARALLEL_CHECKOUT_CONFIG = {"checkout.workers": "0", "checkout.thresholdForParallelism": "1000"}
CHECKOUT_GIT_CONFIG = """\
[core]
\trepositoryformatversion = 0
\tbare = false
[gc]
\tauto = 0
[user]
\tname = Frontdesk
\temail = frontdesk@localhost
"""
DEFAULT_EXCLUDE_PATTERNS = (
    "__pycache__/\n*.py[co]\n.pytest_cache/\n.mypy_cache/\n.ruff_cache/\n.hypothesis/\n.coverage\n"
    "*.egg-info/\n.venv/\nnode_modules/\n"
)
"""Tool artifacts that are never committed, even if the repository does not ignore them."""


class CheckoutResult(Struct):
    """The submodule results of `check_out_commit`."""

    submodule_mirror_names: list[str] = field(default_factory=list)
    """The names of the mirrors that the checkout's submodules use as git alternates."""
    submodule_warnings: list[str] = field(default_factory=list)
    """One warning per submodule that was left empty."""


async def check_out_commit(
    mirror: Mirror,
    directory: Path,
    commit: str,
    *,
    trusted_commit: str,
    branch: str = "work",
    snapshot: str | None = None,
    refs: Mapping[str, str] | None = None,
    index: Path | None = None,
    submodule_depth: int = 0,
) -> CheckoutResult:
    """Check out `commit` into the new `directory`, with the uncommitted edits of `snapshot` if it is set.

    Submodule URLs are read from `trusted_commit`, so a branch cannot make the host fetch from another location.
    If the file `index` exists, `directory` may already hold files that it describes. git then writes only the others.
    """
    dot_git = directory / ".git"
    files = {
        "HEAD": f"ref: refs/heads/{branch}\n",
        "config": CHECKOUT_GIT_CONFIG,
        "info/exclude": DEFAULT_EXCLUDE_PATTERNS,
        "objects/info/alternates": f"{mirror.directory / 'objects'}\n",
        **{name: f"{oid}\n" for name, oid in {**(refs or {}), f"refs/heads/{branch}": commit}.items()},
    }
    copies = {"shallow": mirror.directory / "shallow", "packed-refs": mirror.tags_file}
    copies |= {"index": index} if index else {}
    await asyncio.to_thread(_write_git_directory, dot_git, files, copies)
    env = {"GIT_WORK_TREE": str(directory), "GIT_INDEX_FILE": str(dot_git / "index")}
    await mirror.run_git(
        "read-tree", "--reset", "-u", snapshot or commit, env=env | build_config_variables(_PARALLEL_CHECKOUT_CONFIG)
    )
    if snapshot:
        await mirror.run_git("read-tree", "--reset", commit, env=env)
    result = CheckoutResult()
    if (directory / ".gitmodules").is_file() and submodule_depth < _MAX_SUBMODULE_DEPTH:
        await _check_out_submodules(mirror, directory, snapshot or commit, trusted_commit, submodule_depth, result)
    return result


def _write_git_directory(dot_git: Path, files: Mapping[str, str], copies: Mapping[str, Path]) -> None:
    write_files(dot_git, files)
    for name, source in copies.items():
        if source.exists():
            shutil.copyfile(source, dot_git / name)


async def _check_out_submodules(
    mirror: Mirror, directory: Path, commit: str, trusted_commit: str, depth: int, result: CheckoutResult
) -> None:
    urls_by_path = await _read_submodule_urls(mirror, trusted_commit)
    for path, entry in (await mirror.list_submodules(commit)).items():
        try:
            if path not in urls_by_path:
                raise InfrastructureError("the base's .gitmodules does not list it.")
            submodule_mirror = Mirror(
                mirror.home, _resolve_submodule_url(mirror.url, path, urls_by_path[path]), mirror.credential_provider
            )
            if not (submodule_mirror.exists and await submodule_mirror.has_commit(entry.oid)):
                await submodule_mirror.fetch([entry.oid])
        except InfrastructureError as error:
            result.submodule_warnings.append(f"The submodule {format_path(path)} is left empty: {error}")
            continue
        nested_result = await check_out_commit(
            submodule_mirror, directory / path, entry.oid, trusted_commit=entry.oid, submodule_depth=depth + 1
        )
        result.submodule_mirror_names += [submodule_mirror.name, *nested_result.submodule_mirror_names]
        result.submodule_warnings += nested_result.submodule_warnings


async def _read_submodule_urls(mirror: Mirror, commit: str) -> dict[str, str]:
    """Return the URLs in the `.gitmodules` of `commit`, by submodule path."""
    output = await mirror.run_git(
        "config", "-z", "--no-includes", "--blob", f"{commit}:.gitmodules", "-l", allowed_exit_codes=(0, 128)
    )
    values = dict(row.partition("\n")[::2] for row in decode_path(output).split("\0"))
    names = [key.removesuffix(".path") for key in values if key.endswith(".path")]
    return {values[f"{name}.path"]: values[f"{name}.url"] for name in names if f"{name}.url" in values}


def _resolve_submodule_url(origin_url: str, path: str, url: str) -> str:
    """Resolve a submodule's `url` against `origin_url`.

    Raises:
        InfrastructureError: `url` names a program, or is local while `origin_url` is remote.
    """
    if is_local_repository(origin_url) and (Path(origin_url) / path / ".git").exists():
        return str(Path(origin_url) / path)
    if url.startswith(("./", "../")):
        host = re.match(r"\w+://[^/]+|[^/]+:|", origin_url)
        assert host
        return host[0] + posixpath.normpath(f"{origin_url[host.end() :]}/{url}")
    if is_local_repository(url) and not is_local_repository(origin_url):
        raise InfrastructureError("its URL is a directory on this machine.")
    if "::" in url.partition("/")[0] or urlsplit(url).scheme == "ext":
        raise InfrastructureError("its URL names a program.")
    return url
