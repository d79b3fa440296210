"""`backup` and `restore`."""

import io
import sqlite3
import tarfile
from contextlib import closing

import pytest

from frontdesk.app.admin.backup import create_backup
from frontdesk.app.admin.restore import restore_backup
from frontdesk.core.acts import Reply
from frontdesk.core.errors import UsageError
from frontdesk.core.home import Home
from frontdesk.core.triggers import Thread, TriggerState
from frontdesk.git.mirror import Mirror
from frontdesk.runtime.locks import acquire_instance_lock, acquire_owner_lock
from frontdesk.runtime.storage import open_storage
from frontdesk.store import key_value, outbox, tickets, triggers
from frontdesk.store.key_value import Scope
from tests.support import history
from tests.support.repos import run_git

SETTINGS = '[sources.hub]\ntype = "github"\nrepos = ["acme/shop"]\n'
SOURCE_SCOPE = Scope.SOURCE.qualify("hub")
URL = "/repos/shop"


def insert_unfinished_work(tx):
    history.create_proved_ticket(tx)
    history.create_working_ticket(tx)
    history.insert_trigger(tx, "request", "Fix it.", TriggerState.ROUTING)
    outbox.enqueue_act(tx, Thread("hub", "acme/shop#1"), 1, Reply("Done."))
    for key in ("cursor:acme/shop", "pull:acme/shop#2"):
        key_value.put(tx, SOURCE_SCOPE, key, "{}")


@pytest.fixture
async def archive_path(tmp_path):
    """A backup with unfinished work, and with the mirror of a Ticket 3 that its database lacks."""
    original = Home(tmp_path / "original")
    original.root.mkdir()
    original.settings_file.write_text(SETTINGS)
    with open_storage(home=original) as storage:
        await storage.store.write(insert_unfinished_work)
        for ticket_id in (1, 3):
            run_git(Mirror(original, URL).get_ticket_mirror(ticket_id).directory, "config", "core.sshCommand", "false")
        await create_backup(storage, tmp_path / "backup.tar.gz")
    return tmp_path / "backup.tar.gz"


async def restore(home, archive_path, *, replace_data=False, resume=False):
    return await restore_backup(home, archive_path, replace_data=replace_data, resume=resume)


def read_files(home):
    return {path: path.read_bytes() for path in home.root.rglob("*") if path.is_file() and "locks" not in path.parts}


def rewrite_archive(path, name, content=b"", **attributes):
    """Replace or add the entry `name`, or remove it if `content` is None."""
    with tarfile.open(fileobj=io.BytesIO(path.read_bytes())) as source, tarfile.open(path, "w:gz") as target:
        for member in source:
            if member.name != name:
                target.addfile(member, source.extractfile(member) if member.isfile() else None)
        if content is not None:
            member = tarfile.TarInfo(name)
            for attribute, value in (attributes | {"size": len(content)}).items():
                setattr(member, attribute, value)
            target.addfile(member, io.BytesIO(content))


def corrupt_checksum(path):
    content = bytearray(path.read_bytes())
    content[-6] ^= 1
    path.write_bytes(content)


def set_newer_schema(path):
    database_path = path.parent / "original/frontdesk.db"
    with closing(sqlite3.connect(database_path, autocommit=True)) as database:
        database.execute("UPDATE alembic_version SET version_num = '9999'")
    rewrite_archive(path, "frontdesk.db", database_path.read_bytes())


@pytest.mark.parametrize(
    ("resume", "stage", "trigger_state", "has_cursor"),
    [(False, "stopped", "held", False), (True, "working", "routing", True)],
)
async def test_unfinished_work_continues_only_with_resume(home, archive_path, resume, stage, trigger_state, has_cursor):
    await restore(home, archive_path, resume=resume)
    with open_storage(home=home) as storage:
        read = storage.store.read_blocking
        assert [ticket.stage for ticket in read(tickets.list_tickets)] == [stage, "done"]
        assert read(triggers.get, 1).state == trigger_state
        keys = read(key_value.get_all, SOURCE_SCOPE)
        assert ("cursor:acme/shop" in keys, "pull:acme/shop#2" in keys) == (has_cursor, True)


async def test_waiting_reply_is_delivered_as_retry(home, archive_path):
    await restore(home, archive_path)
    with open_storage(home=home) as storage:
        assert storage.store.read_blocking(outbox.get, 1).parcel.retry


async def test_mirrors_exclude_unknown_tickets_and_git_settings(home, archive_path):
    await restore(home, archive_path)
    (directory,) = home.mirrors_directory.glob("*/tickets/*")
    assert directory.name == "1" and "sshcommand" not in run_git(directory, "config", "--local", "--list")


async def test_existing_data_is_moved_only_with_replace(home, archive_path):
    home.settings_file.write_text("workers = 9")
    with pytest.raises(UsageError, match=r"already has frontdesk\.toml"):
        await restore(home, archive_path)
    result = await restore(home, archive_path, replace_data=True)
    assert home.settings_file.read_text() == SETTINGS
    assert (home.root / result.previous_data / "frontdesk.toml").read_text() == "workers = 9"


@pytest.mark.parametrize("acquire_lock", [acquire_instance_lock, acquire_owner_lock])
async def test_restore_is_refused_while_home_is_in_use(home, archive_path, acquire_lock):
    with acquire_lock(home), pytest.raises(UsageError, match="running"):
        await restore(home, archive_path, replace_data=True)


async def test_restore_is_refused_when_home_uses_postgres(home, archive_path):
    home.settings_file.write_text('[cluster]\ndatabase_url = "postgresql://localhost/desk"')
    with pytest.raises(UsageError, match="uses PostgreSQL"):
        await restore(home, archive_path, replace_data=True)


SHALLOW_PATH = "mirrors/a.git/tickets/1/shallow"
DAMAGE_CASES = {
    "truncated": (lambda path: path.write_bytes(path.read_bytes()[:-200]), "is damaged"),
    "checksum": (corrupt_checksum, "CRC"),
    "empty": (lambda path: path.write_bytes(b""), "is damaged"),
    "postgres dump": (lambda path: path.write_bytes(b"PGDMP"), "pg_restore"),
    "no database": (lambda path: rewrite_archive(path, "frontdesk.db", None), "has no frontdesk.db"),
    "empty database": (lambda path: rewrite_archive(path, "frontdesk.db"), "not a desk's database"),
    "not a database": (lambda path: rewrite_archive(path, "frontdesk.db", b"text" * 99), "not a desk's database"),
    "newer schema": (set_newer_schema, "upgrade Frontdesk"),
    "settings": (lambda path: rewrite_archive(path, "frontdesk.toml", b"sources = 1"), "frontdesk.toml is damaged"),
    "parent path": (lambda path: rewrite_archive(path, "mirrors/a.git/../../../escaped"), "has the entry"),
    "absolute path": (lambda path: rewrite_archive(path, f"{path.parent}/home/escaped"), "has the entry"),
    "unknown file": (lambda path: rewrite_archive(path, "token"), "has the entry"),
    "symlink": (lambda path: rewrite_archive(path, SHALLOW_PATH, type=tarfile.SYMTYPE, linkname=".."), "has the entry"),
    "fifo": (lambda path: rewrite_archive(path, SHALLOW_PATH, type=tarfile.FIFOTYPE), "has the entry"),
    "alternates": (lambda path: rewrite_archive(path, "mirrors/a.git/objects/info/alternates", b"../x"), "outside"),
}


@pytest.mark.parametrize(("damage", "expected_message"), DAMAGE_CASES.values(), ids=DAMAGE_CASES)
async def test_home_is_unchanged_when_archive_is_invalid(home, archive_path, damage, expected_message):
    home.settings_file.write_text("workers = 9")
    files = read_files(home)
    damage(archive_path)
    with pytest.raises(UsageError, match=expected_message):
        await restore(home, archive_path, replace_data=True)
    assert read_files(home) == files
