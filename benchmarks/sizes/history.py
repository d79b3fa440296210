"""Times search, bulk closing, `backup` and `restore` on a desk with many Tickets."""

import asyncio
import json
import os
from contextlib import closing
from unittest.mock import patch

from benchmarks.sizes.commands import time_command
from benchmarks.sizes.costs import ResourceUsage
from benchmarks.sizes.routes import time_request
from benchmarks.sizes.scripted_desk import open_scripted_desk
from frontdesk.store.database import Store
from frontdesk.store.sqlite import SqliteBackend
from tests.support.cli import run_frontdesk_json
from tests.support.desk import ServerProcess
from tests.support.history import create_proved_ticket

_PATHS = ("/api/tickets?q=invoice", "/tickets?q=order7", "/api/notifications", "/settings", "/")


def write_tickets(tx, count):
    for index in range(count):
        create_proved_ticket(tx, text=f"The invoice total of order{index} is rounded twice.")


def measure_history(sizes):
    with open_scripted_desk() as desk:
        home, directory = desk.home, desk.home.root.parent
        desk.configure("")
        with closing(Store(SqliteBackend(home.database_file))) as store:
            asyncio.run(store.write(write_tickets, sizes.tickets))
        assert run_frontdesk_json("tickets", "--search", "order7")
        yield "`tickets --search`, matching all {tickets:,}", time_command(home, "tickets", "--search", "invoice")
        time_command(home, "backup", "backup.tar.gz")
        with patch.dict(os.environ, FRONTDESK_HOME=str(directory / "restored")):
            yield "`restore` of {tickets:,} Tickets", time_command(home, "restore", "backup.tar.gz")
        token = run_frontdesk_json("token", "add", "alice", "--admin")["token"]
        with ServerProcess(home) as server:
            for path in _PATHS:
                yield f"`GET {path}`", ResourceUsage(time_request(server, token, path))
            body = json.dumps({"tickets": list(range(1, sizes.tickets // 50 + 1))}).encode()
            yield "Closing 2% of the Tickets", ResourceUsage(time_request(server, token, "/api/tickets/close", body))
