"""Reads the dependencies that a manifest declares, and recognizes edits that change only their versions."""

import posixpath
import re
from collections.abc import Iterator
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from frontdesk.proof.lock_files import NODE_DEPENDENCY_KEYS, PYTHON_DEPENDENCY_KEYS
from frontdesk.proof.manifests import get_nested_value, parse_manifest

# A tag, an alias, a path or a URL is no range. npm reads a specifier with an archive's extension as a path.
_NPM_RANGE = re.compile(
    r"(?i)(?!.*\.(tgz|tar))([\s|^~<>=-]*+(\*|v?\d++(\.(\d++|x|\*)){0,2}+(-[a-z\d.]++)?+)(?![\w.]))++", re.ASCII
)
_REQUIREMENT_NAME = re.compile(r"(?m)^[ \t]*([A-Za-z0-9][\w.-]*)[ \t]*(?=[\[<>=!~;#\r]|$)")


def list_declared_names(path: str, content: bytes) -> set[str]:
    """Return the package names in a `package.json`, a `pyproject.toml` or a requirements file."""
    if path.endswith(".txt"):
        return set(map(canonicalize_name, _REQUIREMENT_NAME.findall(content.decode("utf-8-sig", "replace"))))
    document = parse_manifest(path, content) or {}
    if path.endswith(".json"):
        return {name for table in _iter_node_tables(document) for name in table}
    requirements = (_parse_requirement(text) for texts in _iter_python_lists(document) for text in texts)
    return {canonicalize_name(requirement.name) for requirement in requirements if requirement}


def changes_only_versions(path: str, old_content: bytes, new_content: bytes) -> bool:
    """Return whether the manifests differ in nothing but the version ranges of registry dependencies.

    Every other key counts, since a setup may run a script that the manifest defines.
    """
    if posixpath.basename(path) not in ("package.json", "pyproject.toml"):
        return False
    old, new = parse_manifest(path, old_content), parse_manifest(path, new_content)
    return old is not None and new is not None and _remove_versions(path, old) == _remove_versions(path, new)


def _remove_versions(path: str, document: dict[str, Any]) -> dict[str, Any]:
    """Replace the version ranges in `document`, in place, with values that no manifest can contain."""
    if path.endswith(".json"):
        for table in _iter_node_tables(document):
            table.update({name: () for name, value in table.items() if _NPM_RANGE.fullmatch(str(value))})
        return document
    for texts in _iter_python_lists(document):
        for index, requirement in enumerate(map(_parse_requirement, texts)):
            if requirement and not requirement.url:
                texts[index] = (canonicalize_name(requirement.name), requirement.extras, str(requirement.marker))
    return document


def _iter_node_tables(document: dict[str, Any]) -> Iterator[dict[str, Any]]:
    return (table for key in NODE_DEPENDENCY_KEYS if isinstance(table := document.get(key), dict))


def _iter_python_lists(document: dict[str, Any]) -> Iterator[list[Any]]:
    for key in PYTHON_DEPENDENCY_KEYS:
        value = get_nested_value(document, *key.split("."))
        yield from (item for item in (value.values() if isinstance(value, dict) else [value]) if isinstance(item, list))


def _parse_requirement(text: object) -> Requirement | None:
    try:
        return Requirement(text) if isinstance(text, str) else None
    except InvalidRequirement:
        return None
