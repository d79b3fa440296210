"""Builds the commands that install a Python project's dependencies into `.venv` with uv."""

import re
from collections.abc import Iterable, Sequence
from shlex import join

from msgspec import Struct, field

from frontdesk.proof.detection.project import Command, ProjectFiles, as_dict, as_list, list_strings
from frontdesk.proof.detection.steps import Step, is_unresolved, list_option_values, list_origins, remove_options

LOCK_FILES = ("uv.lock", "poetry.lock", "pdm.lock", "Pipfile.lock")
REQUIREMENTS_FILE = re.compile(
    r"^(((dev|tests?)[-_]|tests?/)?requirements|requirements[-_/](dev|base|tests?|testing))\.txt$",
)
_TEST_GROUPS = ("test", "tests", "testing")
_REQUIREMENT = re.compile(r"([A-Za-z][\w.-]*)(\[[\w, -]*\])?\s*([<>=!~;].*)?")
_CI_TOOL = re.compile(
    r"(?i)(tox|nox|poetry|pdm|hatch|flit|codecov|coveralls)([-_].*)?|pip|pipx|pipenv|uv|wheel|build|twine|virtualenv"
    r"|pre[-_]commit|.*\.(whl|gz|txt)"
)
_PIP_VALUE_OPTIONS = r"-[rcifpC]|--(requirements?|constraints?|group|extra|\S*index\S*|find-links|python|\S+-binary)"


class Dependencies(Struct):
    """What a project's own commands install."""

    requirements: list[str] = field(default_factory=list)
    requirement_files: list[str] = field(default_factory=list)
    constraint_files: list[str] = field(default_factory=list)
    extras: list[str] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)
    has_project: bool = False
    origins: list[str] = field(default_factory=list)


def collect_dependencies(project: ProjectFiles, steps: Iterable[Step]) -> Dependencies:
    """Collect what the installer calls among `steps` name, as far as it exists in `project` or in an index."""
    dependencies = Dependencies()
    for step in steps:
        if step.is_conditional or not re.match(r"(pip3?|poetry|pdm|uv) (install|sync)\b", step.text):
            continue
        arguments = [re.sub(r"^-([rc])(?=[\w./])", r"-\1=", argument) for argument in step.arguments[1:]]
        dependencies.origins += list_origins([step])
        dependencies.groups += list_option_values(arguments, "--group", "--only-group", "-G", "--with")
        dependencies.extras += " ".join(list_option_values(arguments, "--extra", "--extras", "-E", "-G")).split()
        dependencies.extras += _list_extras(project) if {"--all-extras", ":all"} & set(arguments) else []
        dependencies.groups += _list_groups(project) if {"--all-groups", ":all"} & set(arguments) else []
        if step.program.startswith("pip"):
            _collect_pip_arguments(project, arguments, dependencies)
        else:
            dependencies.has_project = True
    dependencies.groups = [name for name in dependencies.groups if name in _list_groups(project)]
    return dependencies


def _collect_pip_arguments(project: ProjectFiles, arguments: Sequence[str], dependencies: Dependencies) -> None:
    dependencies.requirement_files += filter(project.has_any_file, list_option_values(arguments, "-r", "--requirement"))
    dependencies.constraint_files += filter(project.has_any_file, list_option_values(arguments, "-c", "--constraint"))
    for argument in remove_options(arguments, flags="-.*", options=_PIP_VALUE_OPTIONS):
        if match := re.fullmatch(r"\./?(?:\[(.*)\])?", argument):
            dependencies.has_project = True
            dependencies.extras += re.findall(r"[\w.-]+", match[1] or "")
        elif (match := _REQUIREMENT.fullmatch(argument)) and not _CI_TOOL.fullmatch(match[1]):
            # A version from a CI variable is dropped. The project's own name would install a release over the checkout.
            is_project = match[1] == project.read_table("pyproject.toml", "project").get("name")
            if not is_project:
                dependencies.requirements.append(match[1] if is_unresolved(argument) else argument)


def build_setup(project: ProjectFiles, dependencies: Dependencies, runner_packages: Sequence[str]) -> Command:
    """Return the setup for `dependencies` and the project's declared test dependencies.

    It is empty if there is nothing to install. `runner_packages` are added unless the lock file has them.
    """
    _add_declared_dependencies(project, dependencies)
    if lock_file := project.find_first_file(*LOCK_FILES):
        commands = [_build_locked_install(project, lock_file, dependencies)]
        if missing_packages := list_unlocked(project, [*dependencies.requirements, *runner_packages]):
            commands.append(f"uv pip install -q {join(missing_packages)}")
        return Command(" && ".join(commands), [project.get_path(lock_file), *dependencies.origins])
    arguments = list_pip_arguments(project, dependencies)
    if is_package(project) and (dependencies.has_project or dependencies.extras or _needs_installing(project)):
        extras = ",".join(dict.fromkeys(dependencies.extras))
        arguments += ["-e", f".[{extras}]" if extras else "."]
    venv_command = "uv venv -q" if arguments else "uv venv -q --system-site-packages"
    arguments += [package for package in runner_packages if package not in arguments]
    manifests = project.list_existing_paths("pyproject.toml", "setup.py", *dependencies.requirement_files)
    text = f"{venv_command} && uv pip install -q {join(arguments)}" if arguments else ""
    return Command(text, [*dependencies.origins, *manifests])


def list_pip_arguments(project: ProjectFiles, dependencies: Dependencies) -> list[str]:
    """List the arguments of `uv pip install` for `dependencies`, without the project itself."""
    options = [("-r", name) for name in dependencies.requirement_files]
    options += [("-c", name) for name in dependencies.constraint_files]
    requirements = list(dependencies.requirements)
    for group in dependencies.groups:
        if group in project.read_table("pyproject.toml", "dependency-groups"):
            options.append(("--group", group))
        else:
            requirements += _list_groups(project)[group]
    return [word for option in dict.fromkeys(options) for word in option] + list(dict.fromkeys(requirements))


def list_unlocked(project: ProjectFiles, requirements: Iterable[str]) -> list[str]:
    """List the `requirements` for packages that the lock file lacks, so that installing them changes no pin."""
    lock_text = project.read_text(project.find_first_file(*LOCK_FILES) or "").lower().replace("_", "-")
    names = {text: re.split(r"[^\w.-]", text)[0].lower().replace("_", "-") for text in requirements}
    return [text for text, name in names.items() if f'"{name}"' not in lock_text]


def build_group_install(project: ProjectFiles, package: str) -> str:
    """Return the command that adds the locked group or extra with `package` to `.venv`, or an empty string."""
    lock_file = project.find_first_file(*LOCK_FILES)
    if not lock_file or list_unlocked(project, [package]):
        return ""
    groups, extras = (
        _list_names_with_package(table, package)[:1] for table in (_list_groups(project), _list_extras(project))
    )
    return _build_sync_command(project, lock_file, Dependencies(groups=groups, extras=[] if groups else extras), True)


def is_package(project: ProjectFiles) -> bool:
    return (
        project.has_any_file("setup.py")
        or "project" in project.read_manifest("pyproject.toml")
        or any(project.read_table("pyproject.toml", "tool", name) for name in ("poetry", "flit"))
        or "[options]" in project.read_text("setup.cfg")
    )


def _add_declared_dependencies(project: ProjectFiles, dependencies: Dependencies) -> None:
    """Add the test extras and groups. Development dependencies are added only if nothing else names any."""
    groups, extras = _list_groups(project), _list_extras(project)
    dependencies.groups += [name for name in _TEST_GROUPS if name in groups]
    dependencies.extras += [name for name in _TEST_GROUPS if name in extras]
    if project.has_any_file(*LOCK_FILES):
        dependencies.extras = [name for name in dependencies.extras if name in extras]
        if not _list_names_with_package({name: groups[name] for name in dependencies.groups}, "pytest"):
            dependencies.groups += _list_names_with_package(groups, "pytest")[:1]
            dependencies.extras += [] if dependencies.groups else _list_names_with_package(extras, "pytest")[:1]
        return
    requirement_files = project.find_files(REQUIREMENTS_FILE, ".txt")
    has_named_any = any((dependencies.groups, dependencies.extras, dependencies.requirement_files))
    if not (has_named_any or dependencies.requirements):
        dependencies.groups += ["dev"] if "dev" in groups else []
        dependencies.extras += ["dev"] if "dev" in extras else []
        dependencies.requirement_files += requirement_files
    elif not dependencies.requirement_files:
        dependencies.requirement_files += [name for name in requirement_files if "dev" not in name]
    if dependencies.has_project and "dev" in groups and not dependencies.groups:
        dependencies.groups.append("dev")  # uv, Poetry and PDM install this group by default.


def _build_locked_install(project: ProjectFiles, lock_file: str, dependencies: Dependencies) -> str:
    command = _build_sync_command(project, lock_file, dependencies, False)
    return command if lock_file == "uv.lock" else f"uv venv -q && {command}"


def _build_sync_command(project: ProjectFiles, lock_file: str, dependencies: Dependencies, is_additive: bool) -> str:
    groups, extras = list(dict.fromkeys(dependencies.groups)), list(dict.fromkeys(dependencies.extras))
    match lock_file:
        case "uv.lock":
            words = ["uv", "sync", "--frozen", *["--inexact"] * is_additive]
            words += [f"--extra={name}" for name in extras] + [f"--group={name}" for name in groups if name != "dev"]
            words += ["--all-packages"] if project.read_table("pyproject.toml", "tool", "uv", "workspace") else []
        case "poetry.lock":
            words = [
                "uvx",
                "poetry",
                "install",
                "--no-interaction",
                "--compile",
                *(f"--extras={name}" for name in extras),
            ]
            words += [f"--with={name}" for name in groups]
        case "pdm.lock":
            # PDM 2.29 accepts hishel 2 as a dependency, but fails to import it.
            words = ["uvx", "--with=hishel<2", "pdm", "sync", *(f"--group={name}" for name in (*groups, *extras))]
        case _:
            words = ["uvx", "pipenv", "sync", "--dev"]
    return join(words)


def _needs_installing(project: ProjectFiles) -> bool:
    """Return whether `project` must be installed before its tests can import it."""
    # A package that has no dependencies and is not under src/ can be imported from the checkout.
    metadata = project.read_table("pyproject.toml", "project")
    if project.has_any_file("setup.py") or not metadata or project.read_table("pyproject.toml", "build-system"):
        return True
    has_dependencies = metadata.get("dependencies") or "dependencies" in as_list(metadata.get("dynamic"))
    return bool(has_dependencies or project.find_files(re.compile("^src/"), ".py"))


def _list_extras(project: ProjectFiles) -> dict[str, list[str]]:
    extras = project.read_table("pyproject.toml", "project", "optional-dependencies")
    extras = project.read_table("pyproject.toml", "tool", "poetry", "extras") | extras
    # The extras of setup.py and setup.cfg are not parsed: an unknown extra is only a warning for the installer.
    legacy_text = (project.read_text("setup.py") + project.read_text("setup.cfg")).partition("extras_require")[2]
    legacy_names = re.findall(r"""(?m)(?:^|["'])(tests?|testing|dev)(?:["']\s*:| *=)""", legacy_text)
    return {name: [] for name in legacy_names} | {name: list_strings(value) for name, value in extras.items()}


def _list_groups(project: ProjectFiles) -> dict[str, list[str]]:
    """Return the requirements of each dependency group, in the standard format or that of uv, PDM or Poetry."""
    tools = project.read_table("pyproject.toml", "tool")
    poetry = as_dict(tools.get("poetry"))
    tables = {name: as_dict(group).get("dependencies") for name, group in as_dict(poetry.get("group")).items()}
    tables = {"dev": poetry.get("dev-dependencies")} | tables
    # A dependency given as a table may come from a path or a private index. Its name alone could install an
    # unrelated public package.
    groups: dict[str, object] = {
        name: [package for package, version in table.items() if isinstance(version, str)]
        for name, table in tables.items()
        if isinstance(table, dict)
    }
    if uv_requirements := as_dict(tools.get("uv")).get("dev-dependencies"):
        groups["dev"] = uv_requirements
    groups |= project.read_table("pyproject.toml", "tool", "pdm", "dev-dependencies")
    groups |= project.read_table("pyproject.toml", "dependency-groups")
    return {name: list_strings(requirements) for name, requirements in groups.items()}


def _list_names_with_package(table: dict[str, list[str]], package: str) -> list[str]:
    pattern = re.compile(rf"(?i){re.escape(package)}(?![\w-])")
    return [name for name, requirements in table.items() if any(map(pattern.match, requirements))]
