"""Parses TOML and JSON manifests, and selects the keys that affect tests or installation."""

import json
import posixpath
import re
import tomllib
from collections.abc import Iterable, Sequence
from typing import Any

lazy import tomlkit  # Slow to import, and only the test guard needs it.

ManifestKeyPath = tuple[str, ...]
MANIFEST_NAMES = ("pyproject.toml", "package.json", "Cargo.toml")

_TEST_KEYS: frozendict[str, list[ManifestKeyPath]] = frozendict(
    {
        "pyproject.toml": [
            *(("tool", name) for name in ("pytest", "pytest_env", "coverage", "tox", "nose2", "poe")),
            ("tool", "hatch", "envs"),
            ("tool", "pdm", "scripts"),
            ("project", "entry-points", "pytest11"),
        ],
        "package.json": [(name,) for name in ("jest", "mocha", "ava", "vitest", "tap", "c8", "nyc", "babel")],
        "Cargo.toml": [
            ("test",),
            ("package", "autotests"),
            *(("lib", name) for name in ("test", "doctest", "harness")),
            ("profile", "test"),
            ("workspace", "default-members"),
        ],
    }
)
_INSTALLERS = ("uv", "poetry", "pdm", "hatch", "flit", "setuptools", "setuptools_scm", "maturin", "scikit-build")
_INSTALL_SCRIPTS = ("preinstall", "install", "postinstall", "prepare", "prepublish")
_METADATA_KEYS = (
    "description",
    "readme",
    "keywords",
    "authors",
    "author",
    "license",
    "classifiers",
    "urls",
    "homepage",
)


def parse_manifest(path: str, content: bytes | None) -> dict[str, Any] | None:
    """Parse `content` as JSON or TOML, according to `path`. Return None if it is missing or malformed."""
    if content is None:
        return None
    try:
        text = content.decode("utf-8-sig")
        document = json.loads(text) if path.endswith(".json") else tomllib.loads(text)
    except ValueError, RecursionError:
        return None
    return document if isinstance(document, dict) else None


def serialize_manifest(path: str, document: dict[str, Any]) -> bytes:
    return (json.dumps(document, indent=2) if path.endswith(".json") else tomlkit.dumps(document)).encode()


def get_nested_value(document: Any, *key: str) -> Any:
    """Return the value at the path `key` in nested dictionaries, or None if there is none."""
    for name in key:
        document = document.get(name) if isinstance(document, dict) else None
    return document


def set_nested_value(document: dict[str, Any], key: ManifestKeyPath, value: Any) -> None:
    """Set the value at the path `key`, or remove it if `value` is None."""
    if value is None and get_nested_value(document, *key) is None:
        return
    for name in key[:-1]:
        if not isinstance(document.get(name), dict):
            document[name] = {}
        document = document[name]
    if value is None:
        del document[key[-1]]
    else:
        document[key[-1]] = value


def list_test_config_keys(
    path: str, documents: Sequence[dict[str, Any]], commands: Iterable[str]
) -> list[ManifestKeyPath]:
    """List the manifest keys that configure tests, including every npm script reachable from `commands`."""
    scripts = list_reachable_scripts(documents, ["test", *commands])
    return _TEST_KEYS[posixpath.basename(path)] + [("scripts", name) for name in scripts]


def list_reachable_scripts(documents: Sequence[dict[str, Any]], commands: Iterable[str]) -> list[str]:
    """List the npm scripts of `documents` that `commands` may run, directly or through other scripts."""
    tables = [table for document in documents if isinstance(table := document.get("scripts"), dict)]
    reachable_scripts: set[str] = set()
    pending = list(commands)
    while pending:
        for token in re.findall(r"\w[\w:.*-]*", pending.pop()):
            script_pattern = re.compile("(pre|post)?" + ".*".join(map(re.escape, token.split("*", 1))))
            new_scripts = {
                name for table in tables for name in table if script_pattern.fullmatch(name)
            } - reachable_scripts
            reachable_scripts |= new_scripts
            pending += [str(table.get(name, "")) for table in tables for name in new_scripts]
    return sorted(reachable_scripts)


def extract_install_inputs(path: str, content: bytes | None) -> bytes | None:
    """Reduce a manifest to the keys that affect installation, so that a linter setting needs no approval."""
    name = posixpath.basename(path)
    if name not in MANIFEST_NAMES or (document := parse_manifest(path, content)) is None:
        return content
    irrelevant_keys = list(_TEST_KEYS[name])
    irrelevant_keys += [(*table, key) for table in ((), ("project",), ("package",)) for key in _METADATA_KEYS]
    for table, relevant_keys in (("tool", _INSTALLERS), ("scripts", _INSTALL_SCRIPTS)):
        if isinstance(document.get(table), dict):
            irrelevant_keys += [(table, key) for key in document[table] if key not in relevant_keys]
    for key in irrelevant_keys:
        set_nested_value(document, key, None)
    return json.dumps(_remove_empty_tables(document), sort_keys=True, default=str).encode()


def _remove_empty_tables(document: dict[str, Any]) -> dict[str, Any]:
    pruned = {key: _remove_empty_tables(value) if isinstance(value, dict) else value for key, value in document.items()}
    return {key: value for key, value in pruned.items() if value != {}}
