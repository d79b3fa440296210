"""Reads the packages of a lock file, and finds what an update adds beyond new versions of known packages."""

import json
from collections.abc import Set
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from packaging.utils import canonicalize_name

from frontdesk.proof.manifests import parse_manifest


class LockedPackage(NamedTuple):
    """One entry of a lock file."""

    name: str
    version: str
    source: str
    """The registry, or else the exact URL or path."""
    is_from_registry: bool
    runs_code: bool
    """Whether installing it runs an install script or builds a source distribution."""


def parse_locked_packages(path: str, content: bytes) -> set[LockedPackage]:
    """Return the packages of npm's lock file (version 2 or later) or of a TOML one. Another format gives none."""
    document = parse_manifest(path, content) or {}
    try:
        if path.endswith(".json"):
            return {_parse_npm_entry(key, entry) for key, entry in document["packages"].items() if key}
        return set(map(_parse_python_entry, document["package"]))
    except KeyError, TypeError, AttributeError, ValueError:
        return set()


def list_approval_reasons(old: Set[LockedPackage], new: Set[LockedPackage]) -> list[str]:
    """List why installing `new` instead of `old` needs approval. The list is empty for a plain change of versions."""
    if not old or not new:
        return ["the lock file's format cannot be read"]
    names, origins = {package.name for package in old}, {(package.name, package.source) for package in old}
    reasons = []
    for package in sorted(new - old):
        if package.name not in names:
            reasons.append(f"{package.name} is a new package")
        elif (package.name, package.source) not in origins:
            reasons.append(f"{package.name} comes from another source")
        elif package.runs_code:
            reasons.append(f"{package.name} {package.version} runs code when it is installed")
    return list(dict.fromkeys(reasons))


def list_versions(packages: Set[LockedPackage], name: str) -> list[str]:
    return sorted({package.version for package in packages if package.name == name})


def list_version_changes(old: Set[LockedPackage], new: Set[LockedPackage]) -> list[str]:
    """Describe each package whose versions differ, as in "six 1.16.0 -> 1.17.0"."""
    changes = []
    for name in sorted({package.name for package in old ^ new}):
        before, after = (", ".join(list_versions(packages, name)) or "absent" for packages in (old, new))
        if before != after:
            changes.append(f"{name} {before} -> {after}")
    return changes


def _parse_npm_entry(key: str, entry: dict[str, Any]) -> LockedPackage:
    resolved = entry.get("resolved", "")
    is_installed = "node_modules/" in key and not entry.get("link")
    is_from_registry = is_installed and (not resolved or resolved.startswith(("http://", "https://")))
    return LockedPackage(
        entry.get("name") or key.rpartition("node_modules/")[2],
        entry.get("version", ""),
        urlsplit(resolved).netloc if is_from_registry else resolved,
        is_from_registry,
        is_installed and bool(entry.get("hasInstallScript")),
    )


def _parse_python_entry(entry: dict[str, Any]) -> LockedPackage:
    source = entry.get("source", {})
    is_from_registry = "registry" in source
    return LockedPackage(
        canonicalize_name(entry["name"]),
        entry.get("version", ""),
        json.dumps(source, sort_keys=True),
        is_from_registry,
        is_from_registry and not entry.get("wheels"),
    )
