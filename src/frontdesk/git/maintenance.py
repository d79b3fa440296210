"""Compacts shared mirrors, and packs the repositories of idle Tickets into one file each."""

import asyncio
import tarfile
from collections.abc import Collection, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from frontdesk.git import bare, packs
from frontdesk.git.mirror import Mirror
from frontdesk.utils.files import sync_path

_MAX_PACK_COUNT = 20
_MAX_LOOSE_OBJECT_DIRECTORIES = 128
_MAX_LOOSE_REF_COUNT = 50


async def compact_shared_mirror(mirror: Mirror) -> None:
    """Pack the loose objects, small packs and loose refs that fetches have added to `mirror`."""

    def needs_compaction() -> bool:
        return any(
            len(list(mirror.directory.glob(pattern))) > max_count
            for pattern, max_count in (
                ("objects/pack/*.pack", _MAX_PACK_COUNT),
                ("objects/??", _MAX_LOOSE_OBJECT_DIRECTORIES),
                ("refs/origin/*/tip", _MAX_LOOSE_REF_COUNT),
            )
        )

    if await asyncio.to_thread(needs_compaction):
        async with mirror.create_lock():
            await mirror.repack()
            await mirror.run_git("pack-refs", "--all")


async def write_ticket_archive(
    mirror: Mirror, ticket_id: int, refs: Mapping[str, str], extra_commits: Collection[str]
) -> None:
    """Durably write the archive from which `get_ticket_mirror` recreates the Ticket's `mirror`.

    It holds `refs`, and the objects that they and `extra_commits` need and the shared mirror lacks.
    """
    shared_directory = mirror.shared_mirror.directory
    commits = {*refs.values(), *extra_commits} - await packs.find_missing_commits(mirror, extra_commits)
    shared_tips = (await mirror.shared_mirror.find_refs("refs/origin")).values()
    revisions = "".join(f"{revision}\n" for revision in (*commits, *(f"^{tip}" for tip in shared_tips)))
    with TemporaryDirectory(dir=mirror.directory.parent, suffix=".new") as temporary_directory:
        directory = Path(temporary_directory)
        await mirror.run_git(
            "pack-objects", "-q", "--revs", "--local", str(directory / "pack"), stdin=revisions.encode()
        )
        bare.write_files(directory, {"packed-refs": "".join(f"{oid} {name}\n" for name, oid in refs.items())})
        await asyncio.to_thread(_write_archive, directory, bare.get_ticket_archive_path(shared_directory, ticket_id))


def _write_archive(directory: Path, archive_path: Path) -> None:
    temporary_path = directory / "archive"
    with tarfile.open(temporary_path, "w:gz") as archive:
        archive.add(directory / "packed-refs", "packed-refs")
        for path in (*directory.glob("*.pack"), *directory.glob("*.idx")):
            archive.add(path, f"objects/pack/{path.name}")
    sync_path(temporary_path)
    archive_path.parent.mkdir(exist_ok=True)
    temporary_path.replace(archive_path)
    sync_path(archive_path.parent)
