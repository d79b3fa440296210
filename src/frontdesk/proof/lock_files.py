"""Finds lock files that are out of date with their manifests.

A Worker has no network, so it can add a dependency to a manifest but not to the lock file.
"""

import re
from collections.abc import Collection
from pathlib import PurePosixPath

from frontdesk.proof.manifests import get_nested_value, parse_manifest
from frontdesk.proof.path_kinds import is_manifest

NODE_DEPENDENCY_KEYS = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies")
PYTHON_DEPENDENCY_KEYS = (
    "project.dependencies",
    "project.optional-dependencies",
    "dependency-groups",
    "tool.uv.dev-dependencies",
    "tool.pdm.dev-dependencies",
    *(f"tool.poetry.{key}" for key in ("dependencies", "dev-dependencies", "group", "extras")),
)
_DEPENDENCY_KEYS = frozendict({"package.json": NODE_DEPENDENCY_KEYS, "pyproject.toml": PYTHON_DEPENDENCY_KEYS})
_LOCK_FILE_NAMES = frozendict(
    {
        "package.json": ("package-lock.json", "npm-shrinkwrap.json", "pnpm-lock.yaml", "yarn.lock", "bun.lock"),
        "pyproject.toml": ("uv.lock", "poetry.lock", "pdm.lock"),
        "Cargo.toml": ("Cargo.lock",),
        "go.mod": ("go.sum",),
    }
)
_FROZEN_FLAG_REPLACEMENTS = frozendict(
    {
        r"\bnpm ci\b": "npm install",
        r"\b(pnpm (?:install|i)\b[^&;|]*?) --frozen-lockfile": r"\1 --no-frozen-lockfile",
        r"\b(yarn\b[^&;|]*?) --immutable(?!-)": r"\1 --no-immutable",
        r"\b((?:yarn|bun) install\b[^&;|]*?) --frozen-lockfile": r"\1",
        r"\b(uv sync\b[^&;|]*?) --(?:frozen|locked)": r"\1",
        r"\buvx poetry install\b": "uvx poetry lock && uvx poetry install",
        r"\bpdm sync\b": "pdm install",
    }
)


def is_package_manifest(path: str) -> bool:
    """Return whether `path` declares a project's dependencies on Python or Node.js packages."""
    return path.endswith(("package.json", "pyproject.toml", ".txt")) and is_manifest(path)


def find_lock_file(path: str, files: Collection[str]) -> str | None:
    """Return a manifest's nearest lock file."""
    manifest = PurePosixPath(path)
    candidates = (
        str(directory / name) for directory in manifest.parents for name in _LOCK_FILE_NAMES.get(manifest.name, ())
    )
    return next((candidate for candidate in candidates if candidate in files), None)


def find_stale_lock_file(
    path: str, old: bytes, new: bytes, files: Collection[str], changed_paths: Collection[str]
) -> str | None:
    """Return the lock file of the manifest `path` if the dependencies changed and it is not in `changed_paths`."""
    before, after = parse_manifest(path, old), parse_manifest(path, new)
    keys = (key.split(".") for key in _DEPENDENCY_KEYS.get(PurePosixPath(path).name, ()))
    if all(get_nested_value(before, *key) == get_nested_value(after, *key) for key in keys):
        return None
    lock_path = find_lock_file(path, files)
    return None if lock_path in changed_paths else lock_path


def remove_frozen_lock_flags(setup: str) -> str:
    """Rewrite the command `setup` so that it may install dependencies that the lock file lacks."""
    for pattern, replacement in _FROZEN_FLAG_REPLACEMENTS.items():
        setup = re.sub(pattern, replacement, setup)
    return setup
