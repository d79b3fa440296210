"""The git command that merges a Ticket's branch."""

import shlex
from pathlib import Path


def build_merge_command(url: str, branch: str, working_directory: Path | None = None) -> str:
    """Return the command that merges `branch` of the repository `url` when it is run in `working_directory`."""
    if not url.startswith("/"):
        return shlex.join(["git", "pull", "--no-rebase", url, branch])
    directory_option = [] if working_directory and working_directory.is_relative_to(url) else ["-C", url]
    return shlex.join(["git", *directory_option, "merge", branch])
