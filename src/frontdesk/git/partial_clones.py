"""Fetching from a local partial clone, such as one made with `--filter=blob:none`."""

import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from frontdesk.git.bare import write_files
from frontdesk.git.command import GitCommandError, build_user_environment, decode_path, run_git


def is_missing_object_error(error: GitCommandError) -> bool:
    return "promisor remote" in error.output or "lazy fetching disabled" in error.output


@asynccontextmanager
async def open_upload_pack_command(clone_directory: Path, scratch_directory: Path) -> AsyncIterator[str]:
    """Yield an `upload-pack` command that downloads missing objects without adding them to `clone_directory`.

    They go to a temporary directory in `scratch_directory`.
    """
    query = ("rev-parse", "--path-format=absolute", "--git-path", "objects")
    clone_objects = decode_path(await run_git(*query, cwd=clone_directory, env=build_user_environment({})))
    with TemporaryDirectory(dir=scratch_directory, suffix=".objects") as object_directory:
        # An alternates file, unlike the environment variable, can name a path that contains a colon.
        write_files(Path(object_directory), {"info/alternates": clone_objects})
        variables = ("GIT_NO_LAZY_FETCH=0", f"GIT_OBJECT_DIRECTORY={object_directory}")
        yield shlex.join(["env", *variables, "git", "-c", "maintenance.auto=false", "-c", "gc.auto=0", "upload-pack"])
