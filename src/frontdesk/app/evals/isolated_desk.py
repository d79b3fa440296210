"""The desk on which an evaluation's Tickets run, apart from the user's own."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from copy import replace
from pathlib import Path
from tempfile import mkdtemp

import msgspec

from frontdesk.app.service.desk import Desk, open_desk
from frontdesk.core.events.execution import ModelCalled
from frontdesk.core.home import Home
from frontdesk.core.routes import ModelCall
from frontdesk.core.settings.cluster import ClusterSettings
from frontdesk.runtime.runtime import open_runtime
from frontdesk.sandbox.filesystem import remove_tree
from frontdesk.store import events, usage
from frontdesk.store.transaction import Transaction

EVAL_REPO_NAME = "eval"


@asynccontextmanager
async def open_isolated_desk(desk: Desk) -> AsyncIterator[Desk]:
    """Open a desk with the models and daily cap of `desk`, and no Source. Only its database is kept."""
    directory = desk.runtime.home.root / "evals"
    directory.mkdir(exist_ok=True)
    home = Home(Path(mkdtemp(prefix=time.strftime("%Y%m%d-"), dir=directory)))
    try:
        async with open_runtime(home=home) as runtime:
            overrides = {"sources": {}, "rules": (), "repos": {}, "cluster": ClusterSettings()}
            runtime.live_settings.current = desk.runtime.settings.model_copy(update=overrides)
            async with open_desk(replace(runtime, models=desk.runtime.models)) as isolated_desk:
                yield isolated_desk
    finally:
        for subdirectory in filter(Path.is_dir, list(home.root.iterdir())):
            await asyncio.to_thread(remove_tree, subdirectory)


def list_ticket_calls(tx: Transaction, ticket_id: int) -> list[ModelCall]:
    """List the model calls of `ticket_id`, including those of its Tasks and its Verifier."""
    records = events.list_event_records(tx, ticket_id, [ModelCalled])
    return [record.event.call for record in records if isinstance(record.event, ModelCalled)]


def record_eval_calls(tx: Transaction, calls: Sequence[ModelCall]) -> None:
    """Record `calls` under the role "eval", so that they do not count as the cost of the desk's Tickets."""
    for call in calls:
        usage.record_call(tx, msgspec.structs.replace(call, role="eval"), None, "eval")
