"""Resolves the targets of Makefiles and the recipes of justfiles to their commands."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from frontdesk.proof.detection.project import ProjectFiles
from frontdesk.proof.detection.readers.shell import parse_lines
from frontdesk.proof.detection.steps import UNRESOLVED, Step, list_option_values, remove_options

RECIPE_FILES = frozendict(
    {"make": ("GNUmakefile", "makefile", "Makefile"), "just": ("justfile", "Justfile", ".justfile")}
)
_ASSIGNMENT = re.compile(r"(?m)^(?:export +)?([\w-]+)[ \t]*(?::{0,2}|\?)=[ \t]*(.*)")
_RULE = re.compile(r"(?m)^@?([^\s:#][^:#\n]*)::?(?![=:])(.*)((?:\n(?:[ \t#].*)?$)*)")
_REFERENCE = frozendict({"make": r"(?<!\$)\$[({]([^(){}]*)[)}]", "just": r"\{\{\s*([^{}]*?)\s*\}\}"})
_BUILT_IN_VARIABLES = frozendict({"MAKE": "make", "CC": "cc", "CXX": "c++", "RM": "rm", "CURDIR": ".", "PWD": "."})
_MAX_TEXT_CHARACTERS = 20_000


class Recipe(NamedTuple):
    prerequisites: list[str]
    lines: list[str]


def read_recipes(files: ProjectFiles, program: str) -> dict[str, Recipe]:
    """Return the recipes that `program`, "make" or "just", finds in the directory of `files`."""
    text = files.read_text(files.find_first_file(*RECIPE_FILES[program]) or "").replace("\\\n", " ")
    assignments = {name: value.partition(" #")[0].strip() for name, value in reversed(_ASSIGNMENT.findall(text))}
    if program == "just":
        assignments = {name: value.strip("\"'") for name, value in assignments.items()}
    variables: dict[str, str] = {**_BUILT_IN_VARIABLES, **assignments}

    def get_value(match: re.Match[str]) -> str:
        return variables.get(match[1], "" if re.fullmatch(r"\w+", match[1]) else UNRESOLVED)

    def substitute(template: str) -> str:
        for _ in range(4):
            template = re.sub(_REFERENCE[program], get_value, template)[:_MAX_TEXT_CHARACTERS]
        return template.replace("$$", "$")

    recipes: dict[str, Recipe] = {}
    for header, dependencies, body in _RULE.findall(text):
        prerequisites, _, inline_command = substitute(dependencies.partition("#")[0]).partition(";")
        if "=" in prerequisites or (program == "make" and "=" in header):
            continue
        lines = [line.lstrip("@-+ \t") for line in (inline_command, *substitute(body).splitlines())]
        for target in substitute(header).split()[: 1 if program == "just" else None]:
            recipe = recipes.setdefault(target, Recipe([], []))
            recipe.prerequisites.extend(prerequisites.split())
            recipe.lines.extend(filter(None, lines))
    return recipes


def expand_recipes(step: Step, files: ProjectFiles) -> Iterator[Step]:
    """Yield the commands of the targets that `step` names, with their prerequisites first."""
    for directory in list_option_values(step.arguments, "-C", "--directory"):
        step = step.with_directory(directory)
    files = files.change_directory(step.directory)
    recipes, visited = read_recipes(files, step.program), set()
    file_name = files.find_first_file(*RECIPE_FILES[step.program]) or ""

    def expand_target(target: str, context: Step) -> Iterator[Step]:
        if target in visited or len(context.tasks) > 20:
            return
        visited.add(target)
        context = context.enter_task(file_name, target)
        for prerequisite in recipes[target].prerequisites:
            if prerequisite in recipes:
                yield from expand_target(prerequisite, context)
            elif not files.has_any_file(prerequisite):
                yield context.with_words(UNRESOLVED)  # An included file or a pattern rule defines it.
        yield from parse_lines(recipes[target].lines, context)

    for target in remove_options(step.arguments, options="-C|--directory"):
        if target in recipes:
            yield from expand_target(target, step)
