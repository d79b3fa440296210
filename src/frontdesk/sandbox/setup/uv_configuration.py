"""Translates pip's index settings for uv, which reads neither pip's variables nor its files."""

import configparser
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

lazy import tomlkit

from frontdesk.core.ports.sandbox import SandboxSpec
from frontdesk.core.repositories import encode_credentials, replace_urls
from frontdesk.sandbox import host_mounts
from frontdesk.sandbox.environment import SetupAccess, resolve_toolchain_directories
from frontdesk.sandbox.mounts import Mount

_PIP_KEYS = ("index-url", "extra-index-url", "find-links", "trusted-host", "no-index")


def create_uv_configuration(spec: SandboxSpec, access: SetupAccess) -> Mount | None:
    """Write the uv.toml of a setup, and return its mount. Return None if pip has no index settings."""
    text = build_uv_configuration(
        spec.settings.env | access.variables,
        host_mounts.list_registry_files() if access.can_read_registry_files else [],
        [*map(Path, host_mounts.SYSTEM_DIRECTORIES), *resolve_toolchain_directories(spec.settings)],
        has_uv_lock=any(any(spec.checkout_directory.glob(f"{'*/' * depth}uv.lock")) for depth in range(3)),
    )
    if not text:
        return None
    (file := spec.state_directory / "uv.toml").write_text(text)
    return Mount(file, "/sandbox/config/uv/uv.toml")


def build_uv_configuration(
    variables: Mapping[str, str], registry_files: Sequence[Path], mounted_roots: Sequence[Path], *, has_uv_lock: bool
) -> str:
    """Return a uv.toml for the pip settings in `variables` and `registry_files`. It is empty if there are none.

    With `has_uv_lock` they apply only to `uv pip`: another index would make `uv sync` reject or rewrite the lock file.
    """
    if any(file.name == "uv.toml" for file in registry_files):
        return ""
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    with suppress(configparser.Error, UnicodeError):
        parser.read([file for file in registry_files if file.name == "pip.conf"], encoding="utf-8-sig")
    sections = (parser[name] for name in ("global", "install") if parser.has_section(name))
    settings = {key.replace("_", "-"): value for section in sections for key, value in section.items()}
    settings |= {
        key: variables[name] for key in _PIP_KEYS if (name := f"PIP_{key.upper().replace('-', '_')}") in variables
    }

    def list_locations(key: str) -> list[str]:
        # pip skips a directory that the sandbox lacks, where uv would fail.
        return [
            replace_urls(value, encode_credentials)
            for value in settings.get(key, "").split()
            if not (path := Path(value.removeprefix("file://"))).is_absolute()
            or any(map(path.is_relative_to, mounted_roots))
        ]

    table: dict[str, Any] = {key: list_locations(key) for key in ("extra-index-url", "find-links")}
    table["index-url"] = "".join(list_locations("index-url")[:1])
    table["no-index"] = settings.get("no-index", "").lower() in ("1", "true", "yes", "on")
    # pip also tries the next index when the first has no matching version.
    table["index-strategy"] = "unsafe-first-match" if table["extra-index-url"] else ""
    table = {key: value for key, value in table.items() if value}
    hosts = {"allow-insecure-host": settings["trusted-host"].split()} if settings.get("trusted-host") else {}
    document = hosts | ({"pip": table} if table and has_uv_lock else table)
    return tomlkit.dumps(document) if document else ""
