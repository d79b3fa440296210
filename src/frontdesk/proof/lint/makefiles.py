"""Rewrites the recipes of a Makefile, so that a failing linter does not skip the ones after its `&&`."""

import posixpath
import re
from typing import NamedTuple

from frontdesk.proof.lint.steps import FileReader, LintStep, is_wrapper_command, split_command_list

_MAKEFILE_NAMES = ("GNUmakefile", "makefile", "Makefile")
_RECIPE_LINE = re.compile(r"(?m)(?<!\\\n)^\t((?:.*\\\n)*.*)")
_UNKNOWN_RECIPES = re.compile(r"(?m)^ *[-s]?include\s|&&|(MAKE|\bmake)\b.* -[Cf]|\bcd\s.*\$[({]MAKE")


class AdaptedMakefile(NamedTuple):
    """The `original` and the `adapted` content of the Makefile at `path`."""

    path: str
    original: bytes
    adapted: bytes
    is_complete: bool
    """Whether every linter of a recipe is known to run."""


async def load_adapted_makefile(step: LintStep, read_file: FileReader) -> AdaptedMakefile | None:
    """Return the Makefile that `step` runs, or None if it is not a plain `make` command or the file is not tracked."""
    if not step.is_make:
        return None
    directory = posixpath.join(step.directory, *re.findall(r"\s(?:-C|--directory)[ =]*(\S+)", step.text))
    for name in re.findall(r"\s(?:-f|--file|--makefile)[ =]*(\S+)", step.text) or _MAKEFILE_NAMES:
        path = posixpath.normpath(posixpath.join(directory, name))
        if (content := await read_file(path)) is not None:
            text = _RECIPE_LINE.sub(_rewrite_recipe_line, content.decode(errors="surrogateescape"))
            has_wrapper = any(map(is_wrapper_command, _RECIPE_LINE.findall(text)))
            is_complete = not (has_wrapper or _UNKNOWN_RECIPES.search(text))
            return AdaptedMakefile(path, content, text.encode(errors="surrogateescape"), is_complete)
    return None


def _rewrite_recipe_line(match: re.Match[str]) -> str:
    """Return a line that runs each command of `match`, and fails if any does. One shell keeps `cd` and variables."""
    if "&&" not in match[1] or len(commands := split_command_list(match[1])) < 2:
        return match[0]
    # The line still begins with its first command, which may have the prefix `@` or `-`.
    return "\t" + "".join(f"{command} || lint_status=$$?; " for command in commands) + "(exit $${lint_status:-0})"
