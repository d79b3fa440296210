"""Expands calls of task runners and wrappers to the programs that they finally run."""

import re
from collections.abc import Iterable, Iterator, Sequence
from copy import replace

from frontdesk.proof.detection.project import ProjectFiles
from frontdesk.proof.detection.readers import scripts
from frontdesk.proof.detection.readers.recipes import expand_recipes
from frontdesk.proof.detection.readers.shell import parse_script
from frontdesk.proof.detection.steps import Step, list_option_values, skip_options, unquote
from frontdesk.proof.detection.tools import NODE_RUNNERS
lazy from frontdesk.proof.detection.readers.nox import expand_nox
lazy from frontdesk.proof.detection.readers.tox import expand_tox

SHELL_SCRIPT_PATH = re.compile(
    r"^((scripts?|bin|ci|tools|\.devcontainer)/)?(run[-_]?)?(tests?|check|lint|install|setup|on-create-command)(\.sh)?$"
)
_UV_VALUE_OPTIONS = (
    r"-[pw]|--(python|with|with-requirements|with-editable|from|extra|(only-|no-)?group|package|project|directory"
    r"|resolution|env-file|index)"
)
_COVERAGE_VALUE_OPTIONS = "--(source|include|omit|rcfile|data-file|context|concurrency)"
_MAX_DEPTH = 12
_MAX_EXPANSIONS = 5000


class StepExpander:
    """Expands steps within a total budget, since scripts may be cyclic or call each other exponentially often."""

    def __init__(self, files: ProjectFiles) -> None:
        self._files = files
        self._remaining_count = _MAX_EXPANSIONS

    def expand_steps(self, steps: Iterable[Step], depth: int = 0) -> Iterator[Step]:
        for step in steps:
            self._remaining_count -= 1
            if self._remaining_count < 0 or depth > _MAX_DEPTH:
                return
            if (inner_steps := _expand_step(step, self._files.change_directory(step.directory))) is None:
                yield step
            else:
                yield from self.expand_steps(inner_steps, depth + 1)


def _expand_step(step: Step, files: ProjectFiles) -> Iterable[Step] | None:
    """Return the steps that `step` runs, or None if it is not a wrapper."""
    words = step.words[1:]
    match [re.sub(r"^(python|pip|coverage)[\d.]+$", r"\1", step.program), *step.arguments]:
        case ["", *_]:
            return []
        case ["env" | "cross-env" | "time" | "exec" | "sudo" | "corepack" | "npx" | "pnpx" | "bunx", *_]:
            return [_remove_assignments(step, skip_options(words, "-u|-p|--package"))]
        case ["python" | "pypy3", *_]:
            return _expand_python(step, words, "-[WX]")
        case ["coverage", "run", *_]:
            return _expand_python(step, words[1:], _COVERAGE_VALUE_OPTIONS)
        case ["uv", "pip", *_] | ["pipx", "run", *_]:
            return [step.with_words(*(words if step.program == "uv" else skip_options(words[1:], "--spec|--python")))]
        case ["uv", "run", *_] | ["uv", "tool", "run", *_] | ["uvx", *_]:
            return _expand_uv_run(step, words if step.program == "uvx" else words[words.count("tool") + 1 :])
        case ["poetry" | "pipenv", "run", *_]:
            return [step.with_words(*skip_options(words[1:]))]
        case ["pdm" | "hatch", "run", *_]:
            return scripts.expand_python_task(step, files, f"{step.program} run", skip_options(words[1:]))
        case ["poe", *_]:
            return scripts.expand_python_task(step, files, "poe", skip_options(words))
        case ["tox", *_]:
            return expand_tox(step, files)
        case ["nox", *_]:
            return expand_nox(step, files)
        case ["make" | "just", *_]:
            return expand_recipes(step, files)
        case ["npm" | "pnpm" | "yarn" | "bun", *_]:
            return scripts.expand_package_manager(step, files)
        case ["node", "--run", *_]:
            return [step.with_words("npm", "run", *words[1:])]
        case ["run-s" | "run-p" | "npm-run-all" | "npm-run-all2" | "concurrently", *_]:
            return scripts.expand_script_list(step, files)
        case ["nyc" | "c8", *_]:
            return _remove_node_coverage(step, files)
        case ["bash" | "sh", "-c", script, *_]:
            return parse_script(script, step)
        case ["bash" | "sh", *_]:
            return _expand_script_file(step.with_words(*skip_options(words)), files)
        case [program, *_] if program.endswith(".py") and program != "py.test":
            return [step.with_words("python", *step.words)]
    return _expand_script_file(step, files) if "/" in step.words[0] else None


def _remove_assignments(step: Step, words: Sequence[str]) -> Step:
    env, remaining = {}, list(words)
    while remaining and (match := re.fullmatch(r"(\w+)=(.*)", remaining[0])):
        env[match[1]] = match[2]
        del remaining[0]
    return step.with_words(*remaining).with_env(env)


def _expand_python(step: Step, words: Sequence[str], value_options: str) -> list[Step] | None:
    """Normalize a call to `module arguments` or `python script arguments`, without the interpreter's options."""
    positional_words = skip_options(words, value_options)
    options = words[: len(words) - len(positional_words)]
    if any(re.fullmatch(r"-[A-Za-z]*m", option) for option in options):
        return [step.with_words(*positional_words)]
    normalized_step = step.with_words("python", *positional_words)
    return None if normalized_step == step or "-c" in options else [normalized_step]


def _expand_uv_run(step: Step, words: Sequence[str]) -> Iterator[Step]:
    command = skip_options(words, _UV_VALUE_OPTIONS)
    options = [unquote(word) for word in words[: len(words) - len(command)]]
    for directory in list_option_values(options, "--directory"):
        step = step.with_directory(directory)
    if not command:
        return
    if command[0] != "tox":
        yield step.with_words("uv", "sync", *words[: len(options)])
        yield step.build_install_step(*list_option_values(options, "--with", "-w"))
    yield step.with_words(command[0].partition("@")[0], *command[1:])


def _remove_node_coverage(step: Step, files: ProjectFiles) -> list[Step] | None:
    """Remove nyc or c8, whose thresholds would fail a run of selected tests, unless it also loads a transpiler."""
    programs = rf"{NODE_RUNNERS}|node|npm|pnpm|yarn|cross-env"
    index = next((index for index, word in enumerate(step.words) if re.fullmatch(programs, word)), 0)
    configuration = [*step.words[:index], *files.read_table("package.json", "nyc")]
    configuration += map(files.read_text, (".nycrc", ".nycrc.json"))
    if not index or any("require" in text for text in configuration):
        return None
    return [replace(step, words=step.words[index:], is_unwrapped=True)]


def _expand_script_file(step: Step, files: ProjectFiles) -> list[Step] | None:
    name = unquote("".join(step.words[:1]))
    if not SHELL_SCRIPT_PATH.match(files.get_path(name)) or not (text := files.read_text(name)):
        return None
    if text.startswith("#!") and not re.match(r"#!.*sh\b", text):
        return None
    return parse_script(text, step.enter_task(name, step.program.removesuffix(".sh")))
