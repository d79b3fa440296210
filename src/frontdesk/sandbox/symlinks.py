"""Symlink resolution that records each link, so that a sandbox can recreate the chain."""

import errno
import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

_MAX_LINK_COUNT = 40  # The limit of Linux.


class ResolvedPaths(NamedTuple):
    real_paths: list[Path]
    links: dict[Path, Path]
    """The target of each symlink that was followed, by the link's real location."""


def resolve_paths(paths: Iterable[Path]) -> ResolvedPaths:
    """Resolve the absolute `paths`. Raise OSError if one has a symlink loop."""
    links: dict[str, str] = {}
    # Hundreds of links share a few directories, so each directory is resolved once.
    resolve_directory = cache(lambda directory: _resolve_path("", directory, links))
    real_paths = []
    for path in paths:
        directory, _, name = str(path).rpartition("/")
        real_paths.append(_resolve_path(resolve_directory(directory), name, links) or "/")
    return ResolvedPaths(
        list(map(Path, dict.fromkeys(real_paths))), {Path(link): Path(target) for link, target in links.items()}
    )


def _resolve_path(real_directory: str, path: str, links: dict[str, str]) -> str:
    """Resolve `path` from `real_directory`, and add each symlink that it follows to `links`.

    Paths are strings, with "" for the root, because a `Path` for each component takes five times as long.
    """
    current, remaining_parts, link_count = real_directory, path.split("/"), 0
    while remaining_parts:
        part = remaining_parts.pop(0)
        if part == "..":
            current = current.rpartition("/")[0]
        elif part in ("", "."):
            continue
        elif os.path.islink(link := f"{current}/{part}"):  # noqa: PTH114
            link_count += 1
            if link_count > _MAX_LINK_COUNT:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), link)
            target = links[link] = os.readlink(link)  # noqa: PTH115
            remaining_parts[:0] = target.split("/")
            current = "" if target.startswith("/") else current
        else:
            current = link
    return current
