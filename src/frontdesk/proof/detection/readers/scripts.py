"""Resolves the scripts of package.json, and the tasks of Poe, PDM and Hatch, to their commands."""

import re
from collections.abc import Sequence
from copy import replace
from fnmatch import fnmatchcase
from shlex import join, quote
from typing import Any

from frontdesk.proof.detection.project import ProjectFiles, as_dict, as_list, as_text, list_strings
from frontdesk.proof.detection.readers.shell import parse_script
from frontdesk.proof.detection.steps import Step, list_option_values, skip_options, unquote
from frontdesk.proof.detection.tools import WORKSPACE_OPTION

PYTHON_TASK_TABLES = frozendict(
    {
        "poe": ("tool", "poe", "tasks"),
        "pdm run": ("tool", "pdm", "scripts"),
        "hatch run": ("tool", "hatch", "envs", "default", "scripts"),
    }
)
_DIRECTORY_OPTIONS = ("--prefix", "-C", "--dir", "--cwd")


def expand_package_manager(step: Step, files: ProjectFiles) -> list[Step] | None:
    """Return the steps of the script or binary that npm, pnpm, Yarn or bun runs, or None for its own commands."""
    if WORKSPACE_OPTION.search(step.text):
        return None
    for directory in list_option_values(step.arguments, *_DIRECTORY_OPTIONS):
        step = step.with_directory(directory)
    files = files.change_directory(step.directory)
    scripts = files.read_table("package.json", "scripts")
    words = skip_options(step.words[1:], "|".join(_DIRECTORY_OPTIONS))
    if words[:1] in (["exec"], ["x"], ["dlx"]):
        return [step.with_words(*skip_options(words[1:]))] if words[0] != "dlx" else None
    if words[:1] in (["run"], ["run-script"]):
        words = skip_options(words[1:])
    elif step.program == "npm" and words[:1] in (["t"], ["test"], ["cit"], ["it"]):
        words[0] = "test"
    elif step.program in ("npm", "bun") or words[:1] in ([], ["install"], ["i"], ["add"], ["publish"]):
        return None
    name = unquote(words[0]) if words else ""
    if pattern := re.fullmatch(r"/(\^?)([\w:-]+)(?:\.\*)?/", name):  # pnpm selects scripts by a regular expression.
        return _build_script_calls(step, scripts, [f"{pattern[2]}*" if pattern[1] else f"*{pattern[2]}*"])
    if name not in scripts:
        return [step.with_words(*words)] if step.program != "npm" and name != "test" else []
    arguments = words[1:]
    if "--" in arguments:
        arguments.remove("--")
    elif step.program == "npm":
        arguments = [word for word in arguments if not word.startswith("-")]
    calls: dict[str, list[str]] = {f"pre{name}": [], name: arguments, f"post{name}": []}
    return [
        inner_step
        for script, extra_words in calls.items()
        if script in scripts
        for inner_step in parse_script(
            " ".join([as_text(scripts[script]), *extra_words]), step.enter_task("package.json", script)
        )
    ]


def expand_script_list(step: Step, files: ProjectFiles) -> list[Step]:
    """Return a call of each script that npm-run-all or concurrently runs."""
    patterns = [argument.removeprefix("npm:") for argument in step.arguments]
    return _build_script_calls(step, files.read_table("package.json", "scripts"), patterns)


def _build_script_calls(step: Step, scripts: dict[str, Any], patterns: Sequence[str]) -> list[Step]:
    names = [name for pattern in patterns for name in scripts if fnmatchcase(name, pattern)]
    return [step.with_words("npm", "run", quote(name)) for name in names]


def expand_python_task(step: Step, files: ProjectFiles, runner: str, words: Sequence[str]) -> list[Step]:
    """Return the steps of `runner words`. `runner` is a key of `PYTHON_TASK_TABLES`."""
    name, steps = unquote("".join(words[:1])), []
    tasks = files.read_table("pyproject.toml", *PYTHON_TASK_TABLES[runner])
    if runner == "hatch run":
        environment_name, _, name = name.rpartition(":")
        environments = files.read_table("pyproject.toml", "tool", "hatch", "envs")
        environment = as_dict(environments.get("default")) | as_dict(environments.get(environment_name))
        tasks = as_dict(environment.get("scripts"))
        step = replace(step, scope=f"hatch:{environment_name}") if environment_name or not step.scope else step
        dependencies = list_strings(environment.get("dependencies")) + list_strings(
            environment.get("extra-dependencies")
        )
        steps.append(
            step.build_install_step(f".[{','.join(list_strings(environment.get('features')))}]", *dependencies)
        )
    if name not in tasks or name in step.tasks:
        return [*steps, step.with_words(name, *words[1:])]
    context, task = step.enter_task("pyproject.toml", name), tasks[name]
    for entry in as_list(as_dict(task).get("sequence") or as_dict(task).get("composite") or task):
        command = next(filter(None, map(as_dict(entry).get, ("cmd", "shell", "ref"))), entry)
        script = re.sub(r"\{args:?([^{}]*)\}", r"\1", as_text(command) or join(list_strings(command)))
        for inner_step in parse_script(script, context):
            is_task = inner_step.program in tasks and inner_step.program != name
            steps.append(inner_step.with_words(*runner.split(), *inner_step.words) if is_task else inner_step)
    return steps
