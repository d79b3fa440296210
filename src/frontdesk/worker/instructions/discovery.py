"""Finds instruction, rule and skill files by the paths that other coding agents use."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping

from msgspec import Struct, field

from frontdesk.core.ports.workspace import Workspace

_INSTRUCTION_PATH = re.compile(
    r"(?:(.+?)/)??(AGENTS(\.override)?\.md|CLAUDE(\.local)?\.md|\.claude/CLAUDE\.md|\.github/copilot-instructions\.md)"
)
# Below the root, agents.md is usually a page of the project's documentation.
_ROOT_INSTRUCTION_PATH = re.compile(r"(?i)agents\.md|(\.claude/)?claude\.md")
_RULE_PATH = re.compile(r"(?:(.+?)/)??(\.claude/rules/.+\.md|\.github/instructions/.+\.instructions\.md)")
_SKILL_PATH = re.compile(r"(?:(.+?)/)??\.(agents|claude|codex|github|frontdesk)/skills/.+/(?i:SKILL\.md)")
_DIRECTORY_LINK_PATH = re.compile(r"(.+/)?\.(agents|claude|codex|github|frontdesk)(/(skills|rules)(/[^/]+)?)?")


class DirectoryFiles(Struct):
    """The paths of the files that apply to one directory and everything below it."""

    instruction_paths: list[str] = field(default_factory=list)
    rule_paths: list[str] = field(default_factory=list)
    """Files whose front matter may restrict them to some paths."""
    skill_paths: list[str] = field(default_factory=list)


async def find_instruction_files(workspace: Workspace) -> Mapping[str, DirectoryFiles]:
    """Return the files of the base commit by the directory that they apply to. The root is the empty string."""
    paths = await _list_markdown_paths(workspace)
    files: defaultdict[str, DirectoryFiles] = defaultdict(DirectoryFiles)
    for path in sorted(paths, key=lambda path: (path.count("/"), path)):
        if match := _SKILL_PATH.fullmatch(path):
            files[match[1] or ""].skill_paths.append(path)
        elif match := _RULE_PATH.fullmatch(path):
            files[match[1] or ""].rule_paths.append(path)
        elif _is_overridden(path, paths):
            continue
        elif _ROOT_INSTRUCTION_PATH.fullmatch(path):
            files[""].instruction_paths.append(path)
        elif match := _INSTRUCTION_PATH.fullmatch(path):
            files[match[1] or ""].instruction_paths.append(path)
    return dict(files)


def _is_overridden(path: str, paths: set[str]) -> bool:
    return posixpath.basename(path) == "AGENTS.md" and path.replace("AGENTS.md", "AGENTS.override.md") in paths


async def _list_markdown_paths(workspace: Workspace) -> set[str]:
    """List the Markdown files, including those that are reached through a symlinked skill or rule directory."""
    base_paths = workspace.list_base_paths()
    markdown_paths = {path for path in base_paths if path.endswith((".md", ".MD"))}
    linked_paths: set[str] = set()
    for link in (path for path in base_paths if path[0] == "." or "/." in path):
        if link not in markdown_paths and _DIRECTORY_LINK_PATH.fullmatch(link):
            target = await workspace.resolve_base_path(link)
            linked_paths.update(
                link + path.removeprefix(target) for path in markdown_paths if path.startswith(f"{target}/")
            )
    return markdown_paths | linked_paths
