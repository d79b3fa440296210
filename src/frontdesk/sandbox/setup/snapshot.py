"""Turns the files that a `setup` command created into a cache entry."""

import mmap
import os
import stat
import time
from base64 import b64encode
from collections.abc import Iterator, Sequence, Set
from itertools import islice
from pathlib import Path, PurePath
from urllib.parse import quote

import msgspec

from frontdesk.sandbox.filesystem import is_real_directory, make_real_directory, remove_tree, walk_tree
from frontdesk.sandbox.setup.editable_installs import link_installed_projects
from frontdesk.sandbox.setup.layers import SetupSnapshotIndex, build_git_excludes

_DEPENDENCY_DIRECTORIES = {".venv", "venv", "node_modules", "target"}
_MOUNT_THRESHOLD_FILE_COUNT = 2000
_CREDENTIAL_FILES = (
    ".npmrc .yarnrc .yarnrc.yml .netrc .pypirc .git-credentials .gitconfig .ssh .pip .config/pip .config/uv/uv.toml "
    ".config/pypoetry/auth.toml .local/share/uv/credentials .cargo/credentials .cargo/credentials.toml .docker .aws"
)
# Redacting a shorter value, such as a user name, would mangle installed code.
_MIN_SECRET_LENGTH = 8


def list_paths(checkout: Path) -> set[str]:
    return {entry.path for entry in walk_tree(checkout, lambda entry: entry.path == str(checkout / ".git"))}


def snapshot_setup(checkout: Path, initial_paths: Set[str], home: Path, secrets: Set[str], directory: Path) -> None:
    """Move what is new in the checkout, and the whole home, into `directory`. Changes to tracked files are dropped."""
    link_installed_projects(checkout, home, initial_paths)
    for name in map(PurePath, _CREDENTIAL_FILES.split()):
        if is_real_directory(home, name.parent):
            remove_tree(home / name)
    tree = directory / "tree"
    tree.mkdir(parents=True)
    home.rename(directory / "home")
    added = []
    for source in list(_find_new_paths(checkout, initial_paths)):
        path = source.relative_to(checkout)
        if source.name not in {"__pycache__", ".npmrc", ".netrc"} and str(path).isprintable():
            (tree / path).parent.mkdir(parents=True, exist_ok=True)
            source.rename(tree / path)
            added.append(str(path))
    _redact_secrets(directory, secrets)
    added = sorted(path for path in added if os.path.lexists(tree / path))
    mounted = [path for path in added if _is_dependency_directory(tree / path)]
    snapshot_index = SetupSnapshotIndex(mounted, [path for path in added if path not in mounted], time.time_ns())
    ignore_path = make_real_directory(directory / "home", PurePath(".config/git")) / "ignore"
    remove_tree(ignore_path)
    ignore_path.write_text(build_git_excludes(added))
    (directory / "frozen.json").write_bytes(msgspec.json.encode(snapshot_index))


def save_lock_files(checkout: Path, locks: Sequence[str], secrets: Set[str], directory: Path) -> None:
    """Copy the lock files `locks` from `checkout` to `directory`, for committing to a branch."""
    for lock in map(PurePath, locks):
        file = checkout / lock
        if is_real_directory(checkout, lock.parent) and not file.is_symlink() and file.is_file():
            content = file.read_bytes()
            # A lock file that contains a secret is omitted, since redaction would break it.
            if not contains_secret(content, secrets):
                (directory / lock).parent.mkdir(parents=True, exist_ok=True)
                (directory / lock).write_bytes(content)


def contains_secret(content: bytes, secrets: Set[str]) -> bool:
    return any(encoded_secret in content for encoded_secret in _encode_secrets(secrets))


def _encode_secrets(secrets: Set[str]) -> set[bytes]:
    values = [value for value in secrets if len(value) >= _MIN_SECRET_LENGTH]
    return {
        encoded_secret
        for value in values
        for encoded_secret in (value.encode(), quote(value, safe="").encode(), b64encode(value.encode()))
    }


def _find_new_paths(directory: Path, initial_paths: Set[str]) -> Iterator[Path]:
    for path in directory.iterdir():
        if str(path) in initial_paths:
            if path.is_dir() and not path.is_symlink():
                yield from _find_new_paths(path, initial_paths)
        elif path.name != ".git":
            yield path


def _is_dependency_directory(path: Path) -> bool:
    if path.is_symlink() or not path.is_dir():
        return False
    return path.name in _DEPENDENCY_DIRECTORIES or any(islice(walk_tree(path), _MOUNT_THRESHOLD_FILE_COUNT, None))


def _redact_secrets(directory: Path, secrets: Set[str]) -> None:
    """Overwrite `secrets` in place under `directory`, preserving file offsets and modification times."""
    if not (encoded_secrets := _encode_secrets(secrets)):
        return
    for entry in walk_tree(directory):
        path, file_stat = Path(entry), entry.stat(follow_symlinks=False)
        name_and_target = os.fsencode(f"{entry.name} {path.readlink() if entry.is_symlink() else ''}")
        if any(encoded_secret in name_and_target for encoded_secret in encoded_secrets):
            remove_tree(path)
        elif stat.S_ISDIR(file_stat.st_mode):
            path.chmod(file_stat.st_mode | stat.S_IRWXU)
        elif stat.S_ISREG(file_stat.st_mode) and file_stat.st_size:
            path.chmod(file_stat.st_mode | stat.S_IRUSR | stat.S_IWUSR)
            with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
                for encoded_secret in encoded_secrets:
                    start = 0
                    while (start := content.find(encoded_secret, start)) >= 0:
                        content[start : start + len(encoded_secret)] = b"x" * len(encoded_secret)
                        start += len(encoded_secret)
            path.chmod(file_stat.st_mode)
            os.utime(path, ns=(file_stat.st_atime_ns, file_stat.st_mtime_ns))
