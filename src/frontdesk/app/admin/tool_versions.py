"""Reports the versions of the toolchains that a repository's checks see inside the sandbox."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath

from frontdesk.core.ports.sandbox import Sandbox
from frontdesk.utils.text import format_single_line

_TIMEOUT_SECONDS = 20
_COMMAND_NOT_FOUND_EXIT_CODE = 127
_BUILD_TOOLS = ("uv", "npm", "pnpm", "yarn", "bun", "cargo", "make", "cmake", "mvn")
_SUFFIXES_BY_VERSION_COMMAND = frozendict(
    {
        "python3 --version": (".py",),
        "node --version": (".js", ".mjs", ".cjs", ".jsx", ".ts", ".tsx"),
        "go version": (".go",),
        "rustc --version": (".rs",),
        "cc --version": (".c", ".cc", ".cpp"),
        "java -version": (".java", ".kt"),
        "ruby --version": (".rb",),
    }
)


def list_version_commands(paths: Iterable[str], commands: Iterable[str] = ()) -> list[str]:
    """Return the version command of each toolchain with a source file in `paths`, and of each tool in `commands`."""
    words = {word for command in commands for word in re.findall(r"[\w./-]+", command)}
    suffixes = {PurePosixPath(path).suffix for path in paths}
    return [
        *(command for command, expected in _SUFFIXES_BY_VERSION_COMMAND.items() if suffixes.intersection(expected)),
        *(f"{tool} --version" for tool in _BUILD_TOOLS if tool in words),
    ]


async def read_tool_versions(sandbox: Sandbox, commands: Iterable[str]) -> dict[str, str | None]:
    """Run each of `commands`, and return the first line of its output by program, or None if that is missing."""
    versions: dict[str, str | None] = {}
    for command in commands:
        result = await sandbox.run(command, timeout_seconds=_TIMEOUT_SECONDS)
        version = format_single_line(result.termination_reason or result.output.head.strip().partition("\n")[0])
        is_missing = result.exit_code == _COMMAND_NOT_FOUND_EXIT_CODE
        versions[command.split()[0]] = None if is_missing else version
    return versions
