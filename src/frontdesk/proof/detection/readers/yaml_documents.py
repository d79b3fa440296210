"""Parses YAML with every scalar as a string, so that `3.10` and `on` keep their spelling."""

from typing import Any

import yaml

from frontdesk.proof.detection.project import ProjectFiles, as_dict


class _Loader(yaml.composer.Composer, yaml.CBaseLoader):
    """Uses libyaml's parser with Python's composer: the C composer overflows the stack on deep nesting."""

    def __init__(self, text: str) -> None:
        yaml.CBaseLoader.__init__(self, text)
        yaml.composer.Composer.__init__(self)


def read_yaml(files: ProjectFiles, name: str) -> dict[str, Any]:
    """Return the mapping in the file `name`. If it is malformed, record that and return an empty one."""
    try:
        documents = list(yaml.load_all(files.read_text(name), _Loader))
    except yaml.YAMLError, RecursionError:
        files.malformed_paths.add(files.get_path(name))
        return {}
    return as_dict(documents[-1]) if documents else {}  # A GitLab pipeline may follow a header document.
