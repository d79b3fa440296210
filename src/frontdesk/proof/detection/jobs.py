"""Collects a repository's jobs in order of authority, and selects a project's test and lint steps from them."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from copy import replace
from shlex import quote
from typing import NamedTuple

from msgspec import Struct

from frontdesk.proof.detection import tools
from frontdesk.proof.detection.project import Command, ProjectFiles
from frontdesk.proof.detection.readers import devcontainer, github_actions, gitlab_ci, recipes, scripts
from frontdesk.proof.detection.readers.expansion import SHELL_SCRIPT_PATH, StepExpander
from frontdesk.proof.detection.steps import Job, Step, is_unresolved, list_origins, remove_unresolved

_MAX_WORKFLOWS = 40
_MAX_TEST_COMMANDS = 4
_IGNORED_VARIABLE = re.compile(
    r"(?i).*(color|token|secret|password|cov|cache|version|output_format).*|(pip|uv|tox|nox|poetry|pdm|cibw|github|npm"
    r"|yarn|cargo|rust|hatch|turbo|husky).*|ci|path|home|os|python|node|pythondontwritebytecode|pythonunbuffered"
)


class TestSteps(NamedTuple):
    """The steps that run a project's tests, and the job that they are part of."""

    steps: list[Step]
    job: Job


class ProjectJobs(Struct, frozen=True):
    """The jobs of a repository as one project sees them."""

    project: ProjectFiles
    ci_jobs: Sequence[Job]
    task_jobs: Sequence[Job]

    def find_tests(self, language: str, *manifests: str) -> TestSteps | None:
        """Select the most ordinary job that runs this project's tests. Any of `manifests` marks another project."""
        candidates = []
        for index, job in enumerate((*self.ci_jobs, *self.task_jobs)):
            steps = [step for step in job.steps if tools.is_test_runner(step, language) and self._owns(step, manifests)]
            if not steps or job.is_setup_only:
                continue
            # A script in a test directory may be a minor check, so it never displaces a test framework.
            best_rank = min(map(_rank_step, [step for step in steps if not tools.is_test_script(step)] or steps))
            steps = list({step.text: step for step in steps if _rank_step(step) <= best_rank}.values())
            special_count = best_rank[0] + tools.count_special_words(job.name)
            # Alternatives in branches of a condition are not a sequence.
            steps = steps[: 1 if steps[0].is_conditional else _MAX_TEST_COMMANDS]
            candidates.append(((special_count, index), TestSteps(steps, job)))
        return min(candidates, key=lambda candidate: candidate[0])[1] if candidates else None

    def list_linters(self, language: str, *manifests: str) -> list[tuple[Step, Job]]:
        """List the first call of each linter, with its job."""
        linters: dict[str, tuple[Step, Job]] = {}
        for job in (*self.ci_jobs, *self.task_jobs):
            for step in job.steps:
                if tools.is_linter(step, language) and self._owns(step, manifests):
                    name = " ".join(step.text.split()[: 2 if step.program in ("ruff", "cargo") else 1])
                    if not any(map(is_unresolved, step.words)):
                        linters.setdefault(name, (step, job))
        return list(linters.values())

    def list_setup_steps(self) -> list[Step]:
        """List this project's steps in copilot-setup-steps.yml and devcontainer.json."""
        steps = (step for job in self.ci_jobs if job.is_setup_only for step in job.steps)
        return [step for step in steps if step.directory == self.project.directory]

    def build_command(self, step: Step, words: Sequence[str]) -> Command:
        """Return the command that runs `words` with the directory and variables of `step`."""
        assignments = [
            f"{name}={value}"
            for name, value in step.env.items()
            if name.isidentifier() and not _IGNORED_VARIABLE.fullmatch(name) and "$" not in value.replace("$PWD", "")
        ]
        text = " ".join([*assignments, *remove_unresolved(words)])
        if directory := step.directory.removeprefix(self.project.directory):
            text = f"(cd {quote(directory.rstrip('/'))} && {text})"
        return Command(text, list_origins([step]))

    def _owns(self, step: Step, manifests: Sequence[str]) -> bool:
        if step.directory == self.project.directory:
            return True
        files = self.project.change_directory(step.directory)
        return (
            step.directory.startswith(self.project.directory)
            and posixpath.basename(step.directory.rstrip("/")) in ("test", "tests", "src")
            and not files.has_any_file(*manifests)
            and any(path.startswith(step.directory) for path in files.paths)
        )


def list_job_inputs(root: ProjectFiles) -> list[str]:
    """List the repository's CI files and the shell scripts that they may call."""
    shell_scripts = [path for path in root.paths if path.count("/") < 2 and SHELL_SCRIPT_PATH.match(path)]
    return [
        *_list_workflows(root),
        gitlab_ci.find_pipeline_path(root),
        *devcontainer.DEVCONTAINER_PATHS,
        *shell_scripts,
    ]


def read_ci_jobs(root: ProjectFiles) -> list[Job]:
    """Return the expanded jobs of the CI workflows and the development container."""
    jobs: list[Job] = []
    for path in _list_workflows(root):
        jobs += _expand_jobs(root, github_actions.read_workflow(root, path))
    return jobs + _expand_jobs(root, gitlab_ci.read_pipeline(root), devcontainer.read_devcontainer(root))


def read_task_jobs(project: ProjectFiles) -> list[Job]:
    """Return an expanded job for each test or lint task of the project's task runners."""
    commands = []
    if project.has_any_file("tox.ini", "tox.toml", "setup.cfg") or project.read_table("pyproject.toml", "tool", "tox"):
        commands.append(["tox"])
    if project.has_any_file("noxfile.py"):
        commands.append(["nox"])
    task_names: dict[str, Sequence[str]] = {
        name: list(recipes.read_recipes(project, name)) for name in ("make", "just")
    }
    task_names["npm run"] = list(project.read_table("package.json", "scripts"))
    task_names |= {
        runner: list(project.read_table("pyproject.toml", *key)) for runner, key in scripts.PYTHON_TASK_TABLES.items()
    }
    for runner, names in task_names.items():
        tasks = [name for name in names if tools.TEST_TASK.fullmatch(name) or tools.LINT_TASK.fullmatch(name)]
        commands += [[*runner.split(), name] for name in sorted(tasks, key=lambda name: name != "test")]
    return _expand_jobs(project, (Job([Step(tuple(words), project.directory)]) for words in commands))


def expand_command(project: ProjectFiles, *words: str) -> list[Step]:
    """Return the steps that the command `words` finally runs in the project's directory."""
    return list(StepExpander(project).expand_steps([Step(words, project.directory)]))


def join_commands(commands: Sequence[Command]) -> Command:
    """Return the command that runs each distinct one of `commands` until one fails."""
    texts = dict.fromkeys(command.text for command in commands if command.text)
    origins = dict.fromkeys(origin for command in commands if command.text for origin in command.origins)
    return Command(" && ".join(texts), list(origins))


def _expand_jobs(files: ProjectFiles, *job_lists: Iterator[Job]) -> list[Job]:
    expander = StepExpander(files)
    return [replace(job, steps=list(expander.expand_steps(job.steps))) for jobs in job_lists for job in jobs]


def _list_workflows(root: ProjectFiles) -> list[str]:
    paths = filter(github_actions.WORKFLOW_PATH.match, root.paths)
    return sorted(paths, key=lambda path: (not re.search(r"(?i)/(tests?|ci)\.", path), path))[:_MAX_WORKFLOWS]


def _rank_step(step: Step) -> tuple[int, bool]:
    paths = [argument for argument in step.arguments if not argument.startswith("-") and " " not in argument]
    return tools.count_special_words(" ".join([*step.tasks, *paths])), step.is_conditional
