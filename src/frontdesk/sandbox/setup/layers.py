"""Gives a sandbox a private, writable view of a cached setup."""

import json
import os
import re
import time
from collections.abc import Iterable
from pathlib import Path, PurePath

import msgspec
from msgspec import Struct

from frontdesk.core.errors import InfrastructureError
from frontdesk.core.ports.sandbox import SANDBOX_CHECKOUT_PATH, SandboxSpec
from frontdesk.sandbox.filesystem import (
    copy_tree,
    is_real_directory,
    make_real_directory,
    recreate_directory,
    remove_tree,
    walk_tree,
)
from frontdesk.sandbox.mounts import SANDBOX_HOME, Mount

_COPIES_RECORD_PATH = "layers/copies.json"


class SetupSnapshotIndex(msgspec.Struct):
    """The relative paths that a setup added to its checkout. Their content is in the snapshot's `tree` directory."""

    mounted: list[str]
    """Directories of dependencies."""
    copied: list[str]
    """All other paths. They are copied because a build may delete them, as with `dist`, which a mount prevents."""
    finished_ns: int


class SetupLayers(Struct, frozen=True):
    """The mounts that provide a sandbox's home directory and dependencies."""

    mounts: list[Mount]
    mounted_paths: list[str]
    created_at_ns: int
    """The time after which any file change was made by the sandbox."""


def prepare_layers(spec: SandboxSpec, *, use_overlay: bool) -> SetupLayers:
    """Create or reuse the layers for `spec`: overlays if `use_overlay` is true, otherwise copies."""
    layers_directory = spec.state_directory / "layers"
    key = spec.setup.key if spec.setup else "none"
    marker_path = layers_directory / f"{key}.made"
    if not marker_path.exists():
        _remove_unmodified_copies(spec)
        recreate_directory(layers_directory)
    if spec.setup:
        mounts, mounted = _add_setup(spec, spec.setup.directory, use_overlay=use_overlay)
    else:
        (layers_directory / "home").mkdir(exist_ok=True)
        mounts, mounted = [Mount(layers_directory / "home", SANDBOX_HOME, writable=True)], []
    if not marker_path.exists():
        marker_path.touch()
    return SetupLayers(mounts, mounted, marker_path.stat().st_ctime_ns)


def build_git_excludes(paths: Iterable[str]) -> str:
    """Return ignore patterns that keep a setup's output `paths` out of commits, even if the repository has none."""
    return "".join("/" + re.sub(r"([\\*?\[ ])", r"\\\1", path) + "\n" for path in paths)


def load_copied_paths(state_directory: Path) -> dict[str, int]:
    """Return the modification time, in nanoseconds, of each path that the setup copied into a sandbox's checkout."""
    record_path = state_directory / _COPIES_RECORD_PATH
    return json.loads(record_path.read_text()) if record_path.exists() else {}


def _add_setup(spec: SandboxSpec, directory: Path, *, use_overlay: bool) -> tuple[list[Mount], list[str]]:
    try:
        snapshot_index = msgspec.json.decode((directory / "frozen.json").read_bytes(), type=SetupSnapshotIndex)
    except FileNotFoundError:
        raise InfrastructureError("The cached setup has been removed. Resume the Ticket to rebuild it.") from None
    os.utime(directory)
    layers_directory = spec.state_directory / "layers"
    _make_sources_newer(spec.checkout_directory, snapshot_index)
    _copy_into_checkout(spec, directory / "tree", snapshot_index.copied)
    mounts = [
        _create_private_mount(directory / "home", SANDBOX_HOME, layers_directory / "home", use_overlay=use_overlay)
    ]
    mounted = []
    for index, path in enumerate(snapshot_index.mounted):
        target = spec.checkout_directory / path
        has_real_parent = is_real_directory(spec.checkout_directory, PurePath(path).parent)
        if has_real_parent and not target.is_symlink() and not target.is_file():
            make_real_directory(spec.checkout_directory, PurePath(path))
            mounts.append(
                _create_private_mount(
                    directory / "tree" / path,
                    f"{SANDBOX_CHECKOUT_PATH}/{path}",
                    layers_directory / str(index),
                    use_overlay=use_overlay,
                )
            )
            mounted.append(path)
    return mounts, mounted


def _create_private_mount(source: Path, target: str, layer: Path, *, use_overlay: bool) -> Mount:
    copy = layer / "copy"
    if use_overlay and not copy.exists():
        return Mount(source, target, overlay_directory=layer)
    if not copy.exists():
        copy_tree(source, recreate_directory(layer) / "draft")
        (layer / "draft").rename(copy)
    return Mount(copy, target, writable=True)


def _make_sources_newer(checkout: Path, snapshot_index: SetupSnapshotIndex) -> None:
    """Update the modification time of source files that are older than the setup."""
    # cargo and make treat a source that is older than their output as unchanged, and would pass a broken one.
    if not snapshot_index.mounted and not snapshot_index.copied:
        return
    skipped = {str(checkout / path) for path in (".git", *snapshot_index.mounted, *snapshot_index.copied)}
    now = max(time.time_ns(), snapshot_index.finished_ns + 1)
    for entry in walk_tree(checkout, lambda entry: entry.path in skipped):
        if (
            entry.is_file(follow_symlinks=False)
            and entry.stat(follow_symlinks=False).st_mtime_ns <= snapshot_index.finished_ns
        ):
            os.utime(entry, ns=(now, now), follow_symlinks=False)


def _copy_into_checkout(spec: SandboxSpec, tree: Path, paths: list[str]) -> None:
    record_path = spec.state_directory / _COPIES_RECORD_PATH
    copies = load_copied_paths(spec.state_directory)
    for path in paths:
        target = spec.checkout_directory / path
        if is_real_directory(spec.checkout_directory, PurePath(path).parent) and not os.path.lexists(target):
            copy_tree(tree / path, target)
            copies[path] = target.lstat().st_mtime_ns
    record_path.with_suffix(".new").write_text(json.dumps(copies))
    record_path.with_suffix(".new").replace(record_path)


def _remove_unmodified_copies(spec: SandboxSpec) -> None:
    """Remove what an earlier setup put in the checkout, unless it has been changed since."""
    for path, copied_mtime_ns in load_copied_paths(spec.state_directory).items():
        target = spec.checkout_directory / path
        exists = is_real_directory(spec.checkout_directory, PurePath(path).parent) and os.path.lexists(target)
        if exists and target.lstat().st_mtime_ns == copied_mtime_ns:
            remove_tree(target)
