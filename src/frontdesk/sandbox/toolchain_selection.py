"""Selects the installed runtimes that satisfy a repository's version requirements."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

lazy import nodesemver  # type: ignore[import-untyped]
lazy from packaging.specifiers import InvalidSpecifier, SpecifierSet

from frontdesk.core.toolchains import RuntimeName, VersionRequirement
from frontdesk.sandbox import runtime_installations as installations
from frontdesk.sandbox.host_mounts import SYSTEM_DIRECTORIES

_DISPLAY_NAMES = frozendict({"python": "Python", "node": "Node.js", "go": "Go"})
_INSTALL_COMMANDS = frozendict(
    {"python": "uv python install {}", "node": "nvm install {}", "go": "mise install go@{}"},
)


@dataclass
class ToolchainSelection:
    """The outcome of matching requirements against the host."""

    directories: list[str] = field(default_factory=list)
    """The installations to add to `toolchains`."""
    descriptions: list[str] = field(default_factory=list)
    """A sentence for each runtime whose version is not the machine's default."""
    errors: list[str] = field(default_factory=list)


def select_toolchains(requirements: Sequence[VersionRequirement], configured: Sequence[str]) -> ToolchainSelection:
    """Select an installation for each runtime in `requirements`. One in the `configured` toolchains comes first."""
    selection, programs = ToolchainSelection(), {}
    for runtime, name in installations.PROGRAM_NAMES.items():
        if own_requirements := [requirement for requirement in requirements if requirement.runtime == runtime]:
            roots = [Path(directory).expanduser() for directory in configured]
            paths = (path for root in roots for path in (root / "bin" / name, root / name) if path.is_file())
            if program := _select_program(runtime, own_requirements, list(paths), selection):
                programs[name] = program
    if any(_is_system_program(program) for program in programs.values()):
        # A system directory at the start of PATH would hide the default versions of the other runtimes.
        for name in installations.PROGRAM_NAMES.values():
            if name not in programs and (default := _resolve_default(name)) and not _is_system_program(default):
                programs[name] = default
    for program in sorted(programs.values(), key=_is_system_program):
        directory = program.resolve().parent if _is_system_program(program) else program.resolve().parent.parent
        selection.directories.append(str(directory))
    return selection


def is_version_allowed(runtime: RuntimeName, version: tuple[int, ...], constraint: str) -> bool:
    """Return whether `version` satisfies `constraint`. A malformed constraint allows any version."""
    text = _format_version(version)
    if re.fullmatch(r"\d+(\.\d+)*", constraint):
        return f"{text}.".startswith(f"{constraint}.")
    if runtime == "python":
        try:
            return SpecifierSet(constraint).contains(text)
        except InvalidSpecifier:
            constraint = constraint.replace(",", " ")  # Poetry's `^`, `~` and `||` have the same meaning as npm's.
    return not nodesemver.valid_range(constraint, loose=True) or nodesemver.satisfies(text, constraint, loose=True)


def _select_program(
    runtime: RuntimeName, requirements: list[VersionRequirement], configured: list[Path], selection: ToolchainSelection
) -> Path | None:
    """Return the program to put first on PATH. Return None if the default fits, or if `selection` gets an error."""
    name, label = installations.PROGRAM_NAMES[runtime], _DISPLAY_NAMES[runtime]
    tested_versions = [version for requirement in requirements for version in requirement.tested_versions]

    def is_allowed(program: Path) -> bool:
        version = installations.read_version(program)
        return bool(version) and all(is_version_allowed(runtime, version, item.constraint) for item in requirements)

    def get_distance(program: Path) -> int:
        """Count the releases between `program` and the nearest tested version: Python's minor, or Node's major."""
        release = installations.read_version(program)[runtime == "python"]
        return min((abs(release - int(item.rpartition(".")[2])) for item in tested_versions), default=0)

    def describe_program(program: Path) -> str:
        return f"{label} {_format_version(installations.read_version(program))}"

    stated = " and ".join(f"{item.constraint or 'any version'} ({item.origin})" for item in requirements)
    if configured:
        program = next(filter(is_allowed, configured), configured[0])
        if not is_allowed(program):
            selection.descriptions.append(f"{describe_program(program)} from `toolchains` overrides {stated}.")
        return None if program == configured[0] else program
    default = _resolve_default(name)
    is_default_allowed = default is not None and is_allowed(default)
    if default and is_default_allowed and not get_distance(default):
        # pyenv's shim would select a version again in the sandbox, from the checkout's `.python-version`.
        return default if any(item.origin.endswith(".python-version") for item in requirements) else None
    installed = list({program.resolve(): program for program in installations.list_installed_programs(name)}.values())
    allowed = sorted(filter(is_allowed, installed), key=installations.read_version, reverse=True)
    if selected := min(allowed, key=get_distance, default=None):
        reason = f" The project tests {', '.join(dict.fromkeys(tested_versions))}." if tested_versions else ""
        selection.descriptions.append(f"Using {describe_program(selected)} for {stated}.{reason}")
    elif not is_default_allowed:
        versions = sorted({version for program in installed if (version := installations.read_version(program))})
        example = re.search(r"\d+(\.\d+)*", " ".join([*tested_versions, *(item.constraint for item in requirements)]))
        command = _INSTALL_COMMANDS[runtime].format(example[0] if example else "VERSION")
        selection.errors.append(
            f"The repository requires {label} {stated}, and this machine has "
            f"{', '.join(map(_format_version, versions)) or 'none'}. Install it, for example with `{command}`, "
            "or name an installation's directory in the repository's `toolchains`."
        )
    return selected


def _resolve_default(name: str) -> Path | None:
    program = installations.find_default_program(name)
    return installations.resolve_shim(program) if program else None


def _is_system_program(program: Path) -> bool:
    return str(program.resolve().parent.parent) in (*SYSTEM_DIRECTORIES, "/usr/local")


def _format_version(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))
