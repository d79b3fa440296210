"""Extracts and validates a backup archive, which may be damaged or come from another program."""

import gzip
import re
import shutil
import sqlite3
import tarfile
import zlib
from contextlib import closing
from pathlib import Path, PurePosixPath

from frontdesk.core.errors import UsageError
from frontdesk.core.home import Home
from frontdesk.git import bare

_POSTGRES_DUMP_PREFIXES = (b"PGDMP", b"--\n-- PostgreSQL database")
_MIRROR_FILE_PATTERN = re.compile(r"mirrors/[^/]+/(?P<ticket>tickets/[^/]+/)?(?P<name>.+)", re.DOTALL)
# Git on the host would run the programs that these files name.
_GIT_SETTINGS_PATTERN = re.compile(r"config|config\.worktree|commondir|hooks(/.*)?", re.DOTALL | re.IGNORECASE)


def extract_backup(archive_path: Path, target: Home) -> None:
    """Extract `archive_path` into the empty home `target`. Raise `UsageError` if it is not an intact backup."""
    with archive_path.open("rb") as file:
        if file.peek().startswith(_POSTGRES_DUMP_PREFIXES):
            raise UsageError("it is a PostgreSQL dump, which pg_restore or psql restores")
        try:
            with gzip.open(file) as stream, tarfile.open(fileobj=stream, mode="r|") as archive:
                for member in archive:
                    _extract_member(archive, member, target)
                # Gzip verifies its checksum only at the end of the stream.
                while stream.read(2**20):
                    pass
        except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise UsageError(f"it is damaged, or is not a .tar.gz file ({error})") from None
    _verify_database(target.database_file)


def _extract_member(archive: tarfile.TarFile, member: tarfile.TarInfo, target: Home) -> None:
    path = PurePosixPath(member.name)
    name, output_path = str(path), target.root / path
    mirror_match = _MIRROR_FILE_PATTERN.fullmatch(name)
    ticket_file_name = mirror_match["name"] if mirror_match and mirror_match["ticket"] else None
    if member.issym():
        is_expected = (ticket_file_name, member.linkname) == ("shallow", bare.TICKET_SHALLOW_TARGET)
    elif member.isdir():
        is_expected = name == "." or path.parts[0] == "mirrors"
    else:
        is_expected = member.isfile() and bool(
            mirror_match
            or output_path in (target.database_file, target.settings_file)
            or output_path.parent.parent == target.settings_history_directory
        )
    if not is_expected or ".." in path.parts or (not member.isdir() and output_path.exists(follow_symlinks=False)):
        raise UsageError(f"it has the entry {member.name!r}, which `frontdesk backup` does not write")
    if member.size > shutil.disk_usage(target.root).free:
        raise UsageError(f"its entry {member.name!r} of {member.size:,} bytes does not fit on the disk")
    if mirror_match and _GIT_SETTINGS_PATTERN.fullmatch(mirror_match["name"]):
        if mirror_match["name"] == "config":
            bare.write_files(target.root, {name: bare.INITIAL_FILES["config"]})
        return
    archive.extract(member, target.root, filter="data")
    is_alternates = mirror_match and mirror_match["name"].lower() == "objects/info/alternates"
    if is_alternates and not (ticket_file_name and output_path.read_bytes() == bare.TICKET_ALTERNATES.encode()):
        raise UsageError(f"its entry {member.name!r} refers to a repository outside the archive")


def _verify_database(path: Path) -> None:
    if not path.exists():
        raise UsageError(f"it has no {path.name}")
    try:
        with closing(sqlite3.connect(path)) as database:
            (result,) = database.execute("PRAGMA integrity_check(1)").fetchone()
            if result != "ok":
                raise sqlite3.DatabaseError(" ".join(result.split()))
            if database.execute("SELECT version_num FROM alembic_version").fetchone() is None:
                raise sqlite3.DatabaseError("no schema version")
    except sqlite3.DatabaseError as error:
        raise UsageError(f"its {path.name} is damaged, or is not a desk's database ({error})") from None
