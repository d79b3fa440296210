"""Fills a repository's unset settings with detected commands and toolchains."""

import posixpath
import re
from collections.abc import Collection, Mapping, Sequence
from shlex import quote
from typing import Any, NamedTuple

from frontdesk.core.settings.repos import RepoSettings
from frontdesk.core.toolchains import VersionRequirement
from frontdesk.git.command import format_path
from frontdesk.proof.detection import DetectedCommands, detect_commands
from frontdesk.proof.manifests import MANIFEST_NAMES, parse_manifest
from frontdesk.sandbox.backend import uses_bubblewrap
lazy from frontdesk.sandbox.toolchain_selection import select_toolchains


class DetectedSettings(NamedTuple):
    """The effective settings, and what detection contributed to them."""

    repo_settings: RepoSettings
    summary: str
    origins: dict[str, str]
    toolchain_error: str


def fill_detected_settings(
    settings: RepoSettings, paths: Collection[str], contents: Mapping[str, bytes]
) -> DetectedSettings:
    """Detect what `settings` leaves unset. This blocks, since it may ask the host's runtimes for their versions."""
    detected = detect_commands(paths, contents)
    values = _select_values(settings, detected)
    requirements = detected.version_requirements
    if settings.setup is not None:
        # A configured setup was written for the machine's default runtime, so only a constraint overrides that.
        requirements = [item._replace(tested_versions=()) for item in requirements if item.constraint]
    notes, errors = [], []
    if not uses_bubblewrap(settings.sandbox, settings.image):
        if values.get("setup"):
            values["setup"] = " && ".join([*_list_image_preconditions(values["setup"], requirements), values["setup"]])
    elif requirements:
        selection = select_toolchains(requirements, settings.toolchains)
        notes, errors = selection.descriptions, selection.errors
        if selection.directories:
            values["toolchains"] = tuple(dict.fromkeys([*selection.directories, *settings.toolchains]))
    sentences = _describe_malformed_files(detected, contents) if "setup" in values or "check" in values else []
    return DetectedSettings(
        settings.model_copy(update=values),
        " ".join([*sentences, *notes, *_describe_commands(values)]),
        {name: origin for name, origin in detected.origins.items() if values.get(name) and origin},
        " ".join(errors),
    )


def _select_values(settings: RepoSettings, detected: DetectedCommands) -> dict[str, Any]:
    values: dict[str, Any] = {}
    if settings.check is None:
        values["check"] = detected.check
        if detected.junit and settings.junit is None:
            values["junit"] = detected.junit
    if settings.setup is None:
        setups = [detected.setup if settings.check is None else detected.declared_setup]
        if settings.lint is None:
            values["lint"] = detected.lint
            setups.append(detected.lint_setup)
        values["setup"] = " && ".join(filter(None, setups))
    elif settings.lint is None:
        values["lint"] = detected.declared_lint if settings.setup else ""
    return values


def _list_image_preconditions(setup: str, requirements: Sequence[VersionRequirement]) -> list[str]:
    """List the commands that add uv to a container and verify its pinned Node.js. uv and Go verify their own."""
    commands = ["(command -v uv || python3 -m pip install -q --user uv)"] if re.search(r"\buvx? ", setup) else []
    for runtime, constraint, origin, _ in requirements:
        if runtime == "node" and re.fullmatch(r"[\d.]+", constraint):
            message = quote(f"The repository requires Node.js {constraint} ({origin}). Set an `image` that has it.")
            commands.append(f"(node --version | grep -w v{constraint} || ! echo {message})")
    return commands


def _describe_malformed_files(detected: DetectedCommands, contents: Mapping[str, bytes]) -> list[str]:
    return [
        f"{format_path(path)} is malformed, so it names no command."
        for path, content in contents.items()
        if path in detected.malformed_paths
        or (posixpath.basename(path) in MANIFEST_NAMES and parse_manifest(path, content) is None)
    ]


def _describe_commands(values: Mapping[str, Any]) -> list[str]:
    sentences = [f"Setup: `{values['setup']}`."] if values.get("setup") else []
    if isinstance(check := values.get("check"), dict):
        sentences.append(f"Checks: {', '.join(f'`{command}` for {glob}' for glob, command in check.items())}.")
    elif check:
        sentences.append(f"Check: `{check}`.")
    elif "check" in values:
        sentences.append(
            "No check was detected. Without one, from --check, `check` or the setup agent, a change is unverified."
        )
    return sentences + ([f"Lint: `{values['lint']}`."] if values.get("lint") else [])
