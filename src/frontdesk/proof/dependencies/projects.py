"""Finds the Python and Node.js projects of a commit, and builds their package managers' commands."""

import json
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from shlex import quote

from packaging.utils import canonicalize_name

from frontdesk.git.repository import SUBMODULE_MODE, BareRepository, TreeEntry
from frontdesk.proof.dependencies.declarations import list_declared_names
from frontdesk.proof.dependencies.locked_packages import LockedPackage, parse_locked_packages
from frontdesk.proof.lock_files import find_lock_file, is_package_manifest

_MAX_MANIFESTS = 500
_UPGRADABLE_LOCK_FILES = ("uv.lock", "package-lock.json", "npm-shrinkwrap.json")


@dataclass
class Project:
    """The manifests of one language that share `directory`'s lock file, or a directory's manifests without one."""

    directory: str
    is_node: bool
    lock_path: str = ""
    """The lock file, if it is uv's or npm's."""
    names: set[str] = field(default_factory=set)
    """The packages that it declares or locks."""
    locked_packages: set[LockedPackage] = field(default_factory=set)

    @property
    def _npm_options(self) -> str:
        """The options that write only the lock file. It records download URLs only if it already does."""
        has_urls = any(package.source for package in self.locked_packages if package.is_from_registry)
        omit_option = f"--omit-lockfile-registry-resolved={str(not has_urls).lower()}"
        return f"--package-lock-only --ignore-scripts --no-audit --no-fund {omit_option}"

    def normalize_name(self, name: str) -> str:
        return name if self.is_node else canonicalize_name(name)

    def locks_manifest(self, path: str) -> bool:
        """Return whether the lock file covers the manifest `path`: the project's own, or a workspace member's."""
        directory = posixpath.relpath(f"/{posixpath.dirname(path)}", f"/{self.directory}")
        is_member = any(
            package.source == directory or json.dumps(directory) in package.source
            for package in self.locked_packages
            if not package.is_from_registry
        )
        return path.endswith(".json") == self.is_node and (directory == "." or is_member)

    def build_lookup_command(self, name: str) -> str:
        """Return the command that prints the available versions of `name`. It runs no code of the package."""
        name = self.normalize_name(name)
        if self.is_node:
            command = f"npm view {quote(name)} dist-tags versions --json --loglevel=error"
        elif self.lock_path and name in self.names:
            # Unlike a new resolution, this asks the index that the package is locked to.
            command = f"uv tree -q --frozen --no-build --universal --all-groups --outdated -d 0 --package {quote(name)}"
        else:
            command = f"echo {quote(name)} | uv pip compile - -q --no-deps --no-build --no-header --no-annotate"
        return self._prefix_with_cd(command)

    def build_upgrade_command(self, name: str, version: str) -> str:
        """Return the command that locks `name` at `version`, or at the newest that the manifests allow if empty."""
        if not self.is_node:
            requirement = f"{name}=={version}" if version else name
            return self._prefix_with_cd(f"uv lock -q --no-build --upgrade-package {quote(requirement)}")
        if not version:
            return self._prefix_with_cd(f"npm update {quote(name)} {self._npm_options}")
        # npm cannot lock a version without saving it. The second run restores the lock file's copy of the ranges.
        return self._prefix_with_cd(
            f"cp package.json /tmp/package.json && npm install {quote(f'{name}@{version}')} {self._npm_options}"
            f" && cp /tmp/package.json package.json && npm install {self._npm_options}"
        )

    def build_lock_command(self) -> str:
        """Return the command that updates the lock file to approved manifests, and keeps its other versions."""
        return self._prefix_with_cd(f"npm install {self._npm_options}" if self.is_node else "uv lock -q")

    def _prefix_with_cd(self, command: str) -> str:
        return f"cd {quote(f'./{self.directory}')} && {command}"


async def load_projects(mirror: BareRepository, files: Mapping[str, TreeEntry]) -> list[Project]:
    """Return the projects among `files`, the shallowest first."""
    paths = [path for path, entry in files.items() if is_package_manifest(path) and entry.mode != SUBMODULE_MODE]
    paths = sorted(paths, key=lambda path: path.count("/"))[:_MAX_MANIFESTS]
    lock_paths = {path: find_lock_file(path, files) or "" for path in paths}
    blobs = await mirror.read_blobs(files[path].oid for path in (*paths, *lock_paths.values()) if path)
    projects: dict[tuple[str, bool], Project] = {}
    for path, lock_path in lock_paths.items():
        key = re.sub(r"(^|/)requirements$", "", posixpath.dirname(lock_path or path)), path.endswith(".json")
        project = projects.setdefault(key, Project(*key))
        project.names |= list_declared_names(path, blobs[files[path].oid])
        if lock_path and not project.locked_packages:
            project.locked_packages = parse_locked_packages(lock_path, blobs[files[lock_path].oid])
            project.names |= {package.name for package in project.locked_packages}
            project.lock_path = lock_path if posixpath.basename(lock_path) in _UPGRADABLE_LOCK_FILES else ""
    return list(projects.values())
