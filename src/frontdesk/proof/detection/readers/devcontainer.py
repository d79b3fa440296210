"""Reads the commands that prepare a development container."""

from collections.abc import Iterator
from shlex import join

lazy import json5

from frontdesk.proof.detection.project import ProjectFiles, as_dict, as_text, list_strings
from frontdesk.proof.detection.readers.shell import parse_script
from frontdesk.proof.detection.steps import Job, Step

DEVCONTAINER_PATHS = (".devcontainer/devcontainer.json", ".devcontainer.json")
_SETUP_KEYS = ("onCreateCommand", "updateContentCommand", "postCreateCommand")


def read_devcontainer(files: ProjectFiles) -> Iterator[Job]:
    if not (path := files.find_first_file(*DEVCONTAINER_PATHS)):
        return
    try:
        document = as_dict(json5.loads(files.read_text(path)))
    except ValueError, RecursionError:
        files.malformed_paths.add(files.get_path(path))
        return
    steps = []
    for value in map(document.get, _SETUP_KEYS):
        for command in as_dict(value).values() or [value]:
            steps += parse_script(as_text(command) or join(list_strings(command)), Step(origins=(path,)))
    yield Job(steps, is_setup_only=True)
