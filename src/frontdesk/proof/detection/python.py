"""Detects the commands of a Python project."""

import posixpath
import re
from collections.abc import Sequence
from shlex import join, quote

from frontdesk.proof.detection import python_setup
from frontdesk.proof.detection.jobs import ProjectJobs, join_commands
from frontdesk.proof.detection.project import Command, ProjectCommands, ProjectFiles
from frontdesk.proof.detection.steps import Job, Step, remove_options

_MANIFESTS = ("pyproject.toml", "setup.py")
_TEST_FILE = re.compile(r"(^|/)(test[^/]*|[^/]*_test)\.py$")
_CONFIGURATION_FILES = ("pyproject.toml", "setup.cfg", "tox.ini", "pytest.ini", "requirements.txt")
_GENERATOR_SCRIPT = re.compile(r"(\./)?(scripts?|tools|bin)/(generate|compile)[\w-]*\.sh")
_MAX_SAMPLED_TEST_FILES = 8
_PINNED_INSTALL = "uv pip freeze --exclude-editable | uv pip install -q -c -"
# These options stop at the first failure, select a part of the suite or only concern CI's reports.
_PYTEST_FLAGS = r"-[vqxs]+|-r\w+|-n\w+|--(verbose|quiet|exitfirst|no-cov\S*|cov-(append|branch)|lf|ff)"
_PYTEST_OPTIONS = (
    r"-[nr]|--(cov|cov-(report|config|fail-under|context)|maxfail|junit\S*|basetemp|color|durations\S*|tb|numprocesses"
    r"|dist|splits|group|shard\S*|html)"
)


def list_detection_inputs(project: ProjectFiles) -> list[str]:
    """List the Python-specific files whose contents detection needs."""
    test_paths = project.find_files(_TEST_FILE, ".py")[:_MAX_SAMPLED_TEST_FILES]
    return [*_CONFIGURATION_FILES, "tox.toml", "noxfile.py", *python_setup.LOCK_FILES, *test_paths]


def detect_python_commands(project: ProjectFiles, jobs: ProjectJobs) -> ProjectCommands | None:
    """Return the commands of `project`, or None if it is not a Python project."""
    is_declared = python_setup.is_package(project) or project.has_any_file("requirements.txt", *python_setup.LOCK_FILES)
    if not (project.is_manifest_optional or is_declared):
        return None
    test_paths = project.find_files(_TEST_FILE, ".py")
    tests = jobs.find_tests("python", *_MANIFESTS)
    if not (tests or test_paths or is_declared or project.find_files(python_setup.REQUIREMENTS_FILE, ".txt")):
        return None
    test_steps = tests.steps if tests else _infer_test_steps(project, test_paths)
    setup_steps = _list_environment_steps(project, tests.job, tests.steps[0]) if tests else []
    dependencies = python_setup.collect_dependencies(project, setup_steps)
    if not dependencies.origins:
        dependencies = python_setup.collect_dependencies(project, jobs.list_setup_steps())
    setup = python_setup.build_setup(project, dependencies, _list_runner_packages(project, test_steps))
    is_setup_only_for_check = "--system-site-packages" in setup.text
    checks = [jobs.build_command(step, _build_test_words(project, step, bool(setup.text))) for step in test_steps]
    generators = [
        Command(f"(bash {step.words[0]} || true)", step.origins)
        for step in (tests.job.steps if tests else ())
        if step.directory == project.directory and _GENERATOR_SCRIPT.fullmatch(" ".join(step.words))
    ]
    linters, lint_setups = _detect_linters(project, jobs)
    lint_setups = [command for command in lint_setups if command.replace(" --inexact", "") not in setup.text]
    if linters and (is_setup_only_for_check or not setup.text):
        lint_setups.insert(0, "test -d .venv || uv venv -q")
    return ProjectCommands(
        join_commands([setup, *generators]),
        join_commands(checks),
        linters,
        lint_setups,
        is_setup_only_for_check,
    )


def _list_environment_steps(project: ProjectFiles, job: Job, step: Step) -> list[Step]:
    """List the steps of `job` that precede `step` in its virtual environment."""
    steps = job.steps[: job.steps.index(step)]
    return [other for other in steps if other.scope == step.scope and other.directory == project.directory]


def _list_runner_packages(project: ProjectFiles, test_steps: Sequence[Step]) -> list[str]:
    programs = {step.program for step in test_steps}
    if not programs & {"pytest", "py.test"}:
        return ["nose2"] if "nose2" in programs else []
    has_coverage_option = any(
        re.search(r"addopts\s*=[^=]*--cov\b", project.read_text(name)) for name in _CONFIGURATION_FILES
    )
    return ["pytest", "pytest-cov"] if has_coverage_option else ["pytest"]


def _build_test_words(project: ProjectFiles, step: Step, has_venv: bool) -> list[str]:
    python = _get_venv_program(project, step, "python") if has_venv else "python3"
    arguments = step.words[1:]
    match step.program:
        case "pytest" | "py.test":
            arguments = tuple(remove_options(arguments, flags=_PYTEST_FLAGS, options=_PYTEST_OPTIONS))
            # The report tells new failures from old ones, which a project with unpinned dependencies often has.
            return [python, "-m", "pytest", "-q", "--junitxml=/tmp/junit.xml", *arguments]
        case "python":
            return [python, *remove_options(arguments, flags="--failfast", options="--testrunner")]
    module = "django" if step.program == "django-admin" else step.program
    return [python, "-m", module, *remove_options(arguments, flags="-f|--failfast")]


def _get_venv_program(project: ProjectFiles, step: Step, name: str) -> str:
    return posixpath.relpath(f"/{project.directory}.venv/bin/{name}", f"/{step.directory}")


def _detect_linters(project: ProjectFiles, jobs: ProjectJobs) -> tuple[list[Command], list[str]]:
    """Return the lint commands, and the commands that install them without changing the tests' dependencies."""
    linters = jobs.list_linters("python", *_MANIFESTS)
    ruff_file = project.find_first_file("ruff.toml", ".ruff.toml")
    if (ruff_file or project.read_table("pyproject.toml", "tool", "ruff")) and not any(
        step.text.startswith("ruff check") for step, _ in linters
    ):
        origins = (project.get_path(ruff_file or "pyproject.toml"),)
        step = Step(("ruff", "check", "--no-fix", "."), project.directory, origins=origins)
        linters.append((step, Job([step])))
    commands, setups = [], []
    for step, job in linters:
        commands.append(jobs.build_command(step, [_get_venv_program(project, step, step.program), *step.words[1:]]))
        if not (setup := python_setup.build_group_install(project, step.program)):
            dependencies = python_setup.collect_dependencies(project, _list_environment_steps(project, job, step))
            arguments = python_setup.list_pip_arguments(project, dependencies)
            arguments += [] if step.program in arguments else [step.program]
            setup = f"{_PINNED_INSTALL} {join(arguments)}"
        setups.append(setup)
    return commands, setups


def _infer_test_steps(project: ProjectFiles, test_paths: list[str]) -> list[Step]:
    """Infer the runner from the project's files, when no CI job or task names one."""
    if not test_paths:
        return []
    samples = [project.read_text(name) for name in test_paths[:_MAX_SAMPLED_TEST_FILES]]
    directories = {name.rpartition("/")[0] for name in test_paths}
    non_package_directories = {
        directory for directory in directories if directory and not project.has_any_file(f"{directory}/__init__.py")
    }
    pytest_file = project.find_first_file("pytest.ini", "conftest.py", "tests/conftest.py") or next(
        (name for name in _CONFIGURATION_FILES if "pytest" in project.read_text(name)), None
    )
    django_script = project.find_first_file("runtests.py", "tests/runtests.py", "manage.py", "tests/manage.py")
    if django_script and not pytest_file:
        words = ["python", django_script, *["test"] * django_script.endswith("manage.py")]
    elif (
        pytest_file
        or any(re.search(r"(?m)pytest|^(async )?def test|^class Test\w*:", text) for text in samples)
        or any(not name.rpartition("/")[2].startswith("test") for name in test_paths)
        or (non_package_directories and len(directories) > 1)
    ):
        words = ["pytest"]
    elif any("TestCase" in text or "unittest" in text for text in samples):
        words = ["unittest", "discover", "-q", *(f"-s {quote(directory)}" for directory in non_package_directories)]
    else:
        return []
    origin = project.get_path(pytest_file or django_script or test_paths[0])
    return [Step(tuple(words), project.directory, origins=(origin,))]
