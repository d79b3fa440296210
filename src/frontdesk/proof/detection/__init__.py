"""Detects a repository's setup, check and lint commands from its CI workflows, task runners and manifests."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from copy import replace
from shlex import quote
from typing import NamedTuple

from msgspec import Struct

from frontdesk.core.toolchains import VersionRequirement
from frontdesk.proof import check_selection
from frontdesk.proof.detection import compiled, jobs, node, python, versions
from frontdesk.proof.detection.project import Command, ProjectCommands, ProjectFiles
from frontdesk.proof.detection.readers.recipes import RECIPE_FILES
from frontdesk.proof.detection.steps import Job
from frontdesk.proof.path_kinds import is_test_path

_PROJECT_MARKER_FILES = (
    *("pyproject.toml", "setup.py", "requirements.txt", "package.json", "Cargo.toml", "go.mod", "go.work"),
    *("pom.xml", "build.gradle", "build.gradle.kts"),
)
_NON_PROJECT_DIRECTORY = re.compile(
    r"(^|/)(\.|docs?/|website/|examples?/|samples?/|vendor/|third_party/|node_modules/|bench\w*/|fuzz\w*/)"
)
_MAX_PROJECTS = 20
_PRE_COMMIT_FILE = ".pre-commit-config.yaml"
# Without its hooks pre-commit would try to download them in the offline sandbox, so it is then removed.
_PRE_COMMIT_SETUP = (
    f"uv tool install -q pre-commit && (pre-commit install-hooks -c {_PRE_COMMIT_FILE} || uv tool uninstall pre-commit)"
)
_DETECTORS: list[tuple[Callable[[ProjectFiles, jobs.ProjectJobs], ProjectCommands | None], tuple[str, ...]]] = [
    (python.detect_python_commands, check_selection.PYTHON_EXTENSIONS),
    (compiled.detect_rust_commands, check_selection.RUST_EXTENSIONS),
    (compiled.detect_go_commands, check_selection.GO_EXTENSIONS),
    (compiled.detect_java_commands, ("java", "kt", "scala")),
    (node.detect_node_commands, check_selection.NODE_EXTENSIONS),
]


class DetectedCommands(Struct, frozen=True):
    """The detected settings of a whole repository."""

    setup: str
    check: str | dict[str, str]
    declared_setup: str
    """The setup to use when the check comes from elsewhere."""
    lint: str | dict[str, str] = ""
    declared_lint: str = ""
    """The linters that need no `lint_setup`, for use when the setup comes from elsewhere."""
    lint_setup: str = ""
    """The command that installs the linters after the setup. It never fails."""
    junit: str = ""
    origins: Mapping[str, str] = frozendict()
    """The files that each setting was read from, by its name."""
    version_requirements: Sequence[VersionRequirement] = ()
    malformed_paths: Sequence[str] = ()
    """The CI and task files that could not be parsed."""


class _DetectedProject(NamedTuple):
    directory: str
    extensions: tuple[str, ...]
    commands: ProjectCommands


def list_detection_inputs(paths: Collection[str]) -> list[str]:
    """List the files among `paths` whose contents `detect_commands` needs."""
    root = ProjectFiles("", paths, {})
    input_paths = root.list_existing_paths("CMakeLists.txt", *jobs.list_job_inputs(root))
    for directory in _list_project_directories(paths):
        project = root.change_directory(directory)
        input_paths += project.list_existing_paths(
            *_PROJECT_MARKER_FILES,
            *versions.VERSION_FILES,
            *(name for names in RECIPE_FILES.values() for name in names),
            *python.list_detection_inputs(project),
            *node.list_detection_inputs(project),
        )
    return list(dict.fromkeys(input_paths))


def detect_commands(paths: Collection[str], contents: Mapping[str, bytes]) -> DetectedCommands:
    """Detect the commands of every project in `paths`. `contents` holds the files from `list_detection_inputs`."""
    root = ProjectFiles("", paths, contents)
    ci_jobs = jobs.read_ci_jobs(root)
    projects = _detect_projects(root, ci_jobs)
    checks = _collect_checks(root, projects)
    check_texts = {glob: check.text for glob, check in checks.items()}
    setups = [(commands, _change_directory(directory, commands.setup, "({})")) for directory, _, commands in projects]
    setup = jobs.join_commands([command for _, command in setups])
    declared_setup = jobs.join_commands([command for owner, command in setups if not owner.is_setup_only_for_check])
    linters, lint_setups = _collect_linters(root, projects)
    directories = dict.fromkeys(["", *(project.directory for project in projects)])
    commands_by_setting = {"setup": [setup], "check": list(checks.values()), "lint": linters}
    return DetectedCommands(
        setup=setup.text,
        check=check_texts if set(checks) - {"**"} else check_texts.get("**", ""),
        declared_setup=declared_setup.text,
        lint=jobs.join_commands(linters).text,
        declared_lint=jobs.join_commands(
            _list_linters([project for project in projects if project.extensions != check_selection.PYTHON_EXTENSIONS])
        ).text,
        lint_setup=" && ".join(f"({command} || true)" for command in dict.fromkeys(lint_setups)),
        junit=next((project.commands.junit for project in projects if project.commands.junit), ""),
        origins={name: ", ".join(jobs.join_commands(items).origins) for name, items in commands_by_setting.items()},
        version_requirements=[
            requirement
            for directory in directories
            for requirement in versions.list_version_requirements(root.change_directory(directory), ci_jobs)
        ],
        malformed_paths=sorted(root.malformed_paths),
    )


def _detect_projects(root: ProjectFiles, ci_jobs: Sequence[Job]) -> list[_DetectedProject]:
    views = [root.change_directory(directory) for directory in _list_project_directories(root.paths)]
    root_jobs = jobs.read_task_jobs(root)
    jobs_by_directory = {
        view.directory: jobs.ProjectJobs(
            view, ci_jobs, root_jobs + (jobs.read_task_jobs(view) if view.directory else [])
        )
        for view in views
    }
    detected_projects = []
    for detect, extensions in _DETECTORS:
        # A project at the root covers its subdirectories. Files without a manifest count only as a fallback.
        projects = {"": detect(root, jobs_by_directory[""])}
        is_workspace = detect is node.detect_node_commands and node.is_workspace(root)
        if not (is_workspace or (projects[""] and projects[""].check.text)):
            projects |= {view.directory: detect(view, jobs_by_directory[view.directory]) for view in views[1:]}
        if not any(projects.values()):
            projects = {"": detect(replace(root, is_manifest_optional=True), jobs_by_directory[""])}
        detected_projects += [
            _DetectedProject(directory, extensions, commands) for directory, commands in projects.items() if commands
        ]
    return detected_projects


def _collect_checks(root: ProjectFiles, projects: Sequence[_DetectedProject]) -> dict[str, Command]:
    """Return the check for each glob."""
    checks: dict[str, Command] = {}
    for directory, extensions, commands in projects:
        if commands.check.text:
            extension_glob = f"{{{','.join(extensions)}}}" if len(extensions) > 1 else extensions[0]
            glob = f"{directory}**/*.{extension_glob}" if f"{directory}**" in checks else f"{directory}**"
            checks[glob] = _change_directory(directory, commands.check)
    if (native_check := compiled.detect_native_check(root)).text:
        return checks | {"**/*.{c,h,cc,cpp,cxx,hpp}" if "**" in checks else "**": native_check}
    if "**" not in checks and (check := compiled.detect_recipe_check(root, allow_known_runners=not checks)).text:
        return {"**": check}
    return checks


def _collect_linters(root: ProjectFiles, projects: Sequence[_DetectedProject]) -> tuple[list[Command], list[str]]:
    """Return the lint commands, and the commands that install them."""
    linters, setups = _list_linters(projects), []
    for directory, _, commands in projects:
        setups += [_change_directory(directory, Command(setup)).text for setup in commands.lint_setups]
    if root.has_any_file(_PRE_COMMIT_FILE):
        linters.append(Command("pre-commit run --all-files", [_PRE_COMMIT_FILE]))
        setups.append(_PRE_COMMIT_SETUP)
    return linters, setups


def _list_linters(projects: Sequence[_DetectedProject]) -> list[Command]:
    return [
        _change_directory(directory, linter, "({})")
        for directory, _, commands in projects
        for linter in commands.linters
    ]


def _list_project_directories(paths: Collection[str]) -> list[str]:
    """List the root and the directories, at most two levels deep, that contain a project marker file."""
    marker_paths = (path for path in paths if path.endswith(_PROJECT_MARKER_FILES) and path.count("/") <= 2)
    directories = {
        path[: path.rfind("/") + 1]
        for path in marker_paths
        if not is_test_path(path) and not _NON_PROJECT_DIRECTORY.search(path)
    }
    return sorted(directories | {""})[:_MAX_PROJECTS]


def _change_directory(directory: str, command: Command, template: str = "{}") -> Command:
    if not (directory and command.text):
        return command
    return command._replace(text=template.format(f"cd {quote(directory.rstrip('/'))} && {command.text}"))
