"""Creates empty bare repositories atomically, without starting a git process."""

import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp
lazy import tarfile

from frontdesk.git.command import decode_path, encode_path

INITIAL_FILES = {"HEAD": "ref: refs/heads/main\n", "config": "[core]\n\trepositoryformatversion = 0\n\tbare = true\n"}
TICKET_ALTERNATES = "../../../objects\n"
TICKET_SHALLOW_TARGET = "../../shallow"
_ARCHIVE_MEMBER_PATTERN = re.compile(r"packed-refs|objects/pack/pack-[0-9a-f]+\.(pack|idx)")


def create_bare_repository(directory: Path) -> None:
    """Create an empty bare repository at `directory` unless it exists."""
    if not directory.exists():
        _rename_unless_exists(_create_temporary_repository(directory, {}), directory)


def create_ticket_repository(shared_directory: Path, ticket_id: int) -> Path:
    """Return the path of a Ticket's repository, creating it or unpacking its archive if needed.

    It is inside `shared_directory` and reads that repository's objects as an alternate.
    """
    directory = shared_directory / "tickets" / str(ticket_id)
    if not directory.exists():
        create_bare_repository(shared_directory)
        # Both paths are relative, so that a backup can be unpacked anywhere.
        temporary_directory = _create_temporary_repository(directory, {"objects/info/alternates": TICKET_ALTERNATES})
        (temporary_directory / "shallow").symlink_to(TICKET_SHALLOW_TARGET)
        if (archive_path := get_ticket_archive_path(shared_directory, ticket_id)).exists():
            with tarfile.open(archive_path) as archive:
                members = [item for item in archive if item.isfile() and _ARCHIVE_MEMBER_PATTERN.fullmatch(item.name)]
                archive.extractall(temporary_directory, members, filter="data")
        else:
            write_files(temporary_directory, _read_legacy_refs(shared_directory, ticket_id))
        _rename_unless_exists(temporary_directory, directory)
    return directory


def get_ticket_archive_path(shared_directory: Path, ticket_id: int) -> Path:
    """Return the path of the file that holds the refs and objects of an idle Ticket whose repository was removed."""
    return shared_directory / "archived" / f"{ticket_id}.tar.gz"


def write_files(directory: Path, files: Mapping[str, str]) -> None:
    """Write `files`, a mapping from relative path to content, under `directory`."""
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(encode_path(content))


def _read_legacy_refs(shared_directory: Path, ticket_id: int) -> dict[str, str]:
    """Return the Ticket's refs in the shared repository, by name."""
    # The first release stored every Ticket's refs in the shared repository, where `git gc` may have packed them.
    prefix, packed_refs = f"refs/tickets/{ticket_id}/", ""
    with suppress(FileNotFoundError):
        packed_refs = decode_path((shared_directory / "packed-refs").read_bytes())
    refs = {row[41:]: row[:40] for row in packed_refs.split("\n") if row.startswith(prefix, 41)}
    loose_ref_files = (
        file for file in (shared_directory / prefix).rglob("*") if file.is_file() and file.suffix != ".lock"
    )
    return refs | {str(file.relative_to(shared_directory)): file.read_text() for file in loose_ref_files}


def _create_temporary_repository(directory: Path, files: Mapping[str, str]) -> Path:
    directory.parent.mkdir(parents=True, exist_ok=True)
    temporary_directory = Path(mkdtemp(dir=directory.parent, suffix=".new"))
    for name in ("refs", "objects"):
        (temporary_directory / name).mkdir()
    write_files(temporary_directory, INITIAL_FILES | dict(files))
    return temporary_directory


def _rename_unless_exists(temporary_directory: Path, directory: Path) -> None:
    try:
        temporary_directory.rename(directory)
    except OSError:
        shutil.rmtree(temporary_directory)
        if not directory.exists():  # If it exists, another process created it concurrently.
            raise
