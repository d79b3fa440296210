"""The desk: the Engine's loops, connected to the Sources, the Router, git and `run_ticket`."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from typing import Any

from frontdesk.app.service.cleanup import run_cleanup_loop
from frontdesk.app.service.schedule_reports import run_schedule_report_loop
from frontdesk.core.acts import Push
from frontdesk.core.ports.sources import Hook, HookAnswer, HookRefused, Source
from frontdesk.core.settings.sources import SourceSettings
from frontdesk.core.tickets import Ticket
from frontdesk.core.triggers import Trigger
from frontdesk.engine.context import EngineContext
from frontdesk.engine.inbound.commands import run_side_question_loop
from frontdesk.engine.inbound.enrichment import run_enrichment_loop
from frontdesk.engine.inbound.intake import Intake
from frontdesk.engine.inbound.router_loop import run_router_loop
from frontdesk.engine.inbound.rules import run_rules_loop
from frontdesk.engine.lifecycle import mandates
from frontdesk.engine.lifecycle.daily_cap import DAILY_CAP_TOPIC, run_daily_cap_loop
from frontdesk.engine.lifecycle.scheduler import Scheduler, TicketRunCallback
from frontdesk.engine.outbox.dispatcher import OutboxDispatcher
from frontdesk.engine.supervision import retry_while_store_unavailable, run_with_restart
from frontdesk.engine.worker_callbacks import StoreWorkerCallbacks
from frontdesk.execution.runner import run_ticket
from frontdesk.router.route import route_triggers
from frontdesk.runtime.locks import acquire_instance_lock
from frontdesk.runtime.runtime import Runtime
from frontdesk.runtime.source_manager import SourceManager, StoreSourceContext
from frontdesk.runtime.storage import ROUTING_LOCK_NAME
from frontdesk.store import notifications, outbox
from frontdesk.store.transaction import Transaction
from frontdesk.workspace.pushing import push_commit
lazy from frontdesk.app.cluster.scheduler import run_cluster_scheduler
lazy from frontdesk.app.settings.writer import record_file_edit
lazy from frontdesk.execution.side_questions import ask_side_question

log = logging.getLogger(__name__)
LoopFactory = Callable[[], Coroutine[Any, Any, None]]


class Desk:
    """Owns the Engine's components. No loop starts until `run` is called."""

    def __init__(
        self, runtime: Runtime, dispatch: TicketRunCallback | None, is_owner_alive: Callable[[str], bool] | None
    ) -> None:
        self.runtime = runtime
        self.is_ready = False
        store = runtime.store
        is_owner_alive = is_owner_alive or runtime.is_owner_alive
        self._source_manager = SourceManager(
            lambda: runtime.settings, lambda name: StoreSourceContext(store, name, self.submit)
        )
        self.get_engine_context = self._source_manager.get_engine_context
        self._intake = Intake(store, self.get_engine_context)
        self._outbox_dispatcher = OutboxDispatcher(
            store, self.get_engine_context, runtime.owner, self._push_commit, is_owner_alive
        )
        self._scheduler = Scheduler(
            store, lambda: runtime.settings, runtime.owner, dispatch or self.run_ticket, is_owner_alive
        )
        self._exit_stack = ExitStack()
        self._has_instance_lock = False

    @property
    def sources(self) -> Mapping[str, Source[Any]]:
        """The enabled Sources, by name."""
        return {name: source for name, source in self.get_engine_context().sources.items() if source.settings.enabled}

    def add_source(self, name: str, settings: SourceSettings) -> Source[Any]:
        """Add a Source that is not in the settings file, for this process only."""
        return self._source_manager.add_source(name, settings)

    async def get_git_credential(self, url: str) -> tuple[str, str] | None:
        """Return the username and password for `url`, or None if no forge Source serves it."""
        engine_context = self.get_engine_context()
        forge = engine_context.find_forge_name(url)
        return await engine_context.sources[forge].git_credential(url) if forge else None

    async def submit(self, *triggers: Trigger) -> None:
        """Store `triggers` durably. A running server processes them, even in another process."""
        await self._intake.submit(*triggers)

    async def receive_webhook(self, name: str, hook: Hook) -> HookAnswer:
        """Pass `hook` to the Source `name`. Raises `HookRefused` if it is unknown or disabled."""
        source = self.get_engine_context().sources.get(name)
        if source is None:
            raise HookRefused(404, "There is no Source of this name.")
        if not source.settings.enabled:
            raise HookRefused(503, f"The Source {name} is off.")
        return await source.receive(hook)

    async def drain_outbox(self, ticket_id: int) -> list[str]:
        """Deliver one Ticket's Outbox rows now, and return the errors of those that are still stuck."""
        return await self._outbox_dispatcher.drain_ticket(ticket_id)

    async def run_ticket(self, ticket: Ticket) -> None:
        """Run a newly started `ticket` in this process."""
        callbacks = StoreWorkerCallbacks(self.runtime.store, self.get_engine_context, ticket)
        await run_ticket(self.runtime, ticket, credential=self.get_git_credential, callbacks=callbacks)

    def acquire_instance_lock(self) -> None:
        """Become the only server of this home. Raises `UsageError` if another process holds the lock."""
        if not self._has_instance_lock:
            self._exit_stack.enter_context(acquire_instance_lock(self.runtime.home))
            self._has_instance_lock = True

    def build_loops(self) -> dict[str, LoopFactory]:
        """Return the desk's loops by name. Each runs until it is cancelled.

        When desks share a store, only a leader listens to each Source or runs a loop that makes external calls for a
        Trigger.
        """
        store, get_context, run_as_leader = self.runtime.store, self.get_engine_context, self.runtime.run_as_leader
        router = partial(route_triggers, self.runtime.models)
        restartable_loops: dict[str, LoopFactory] = {
            "settings": self._watch_settings,
            "sources": partial(self._source_manager.run_listeners, run_as_leader),
            "enrichment": partial(run_as_leader, "enrichment", partial(run_enrichment_loop, store, get_context)),
            "rules": partial(run_rules_loop, store, get_context),
            "router": partial(run_as_leader, ROUTING_LOCK_NAME, partial(run_router_loop, store, get_context, router)),
            "questions": partial(
                run_as_leader,
                "side questions",
                partial(run_side_question_loop, store, get_context, self._answer_side_question),
            ),
            "groups": partial(run_as_leader, "groups", partial(mandates.run_membership_loop, store, get_context)),
            "daily cap": partial(run_daily_cap_loop, store, self.runtime.models.check_daily_cap),
            "reports": partial(run_schedule_report_loop, self.runtime),
            "cleanup": partial(run_cleanup_loop, self.runtime),
        }
        self_supervised_loops: dict[str, LoopFactory] = {
            "scheduler": self._scheduler.run,
            "outbox": self._outbox_dispatcher.run,
        }
        if self.runtime.cluster.temporal:
            self_supervised_loops["scheduler"] = partial(
                run_with_restart, "The scheduler", partial(run_cluster_scheduler, self.runtime)
            )
        supervised_loops: dict[str, LoopFactory] = {
            name: partial(run_with_restart, f"The loop {name!r}", loop) for name, loop in restartable_loops.items()
        }
        return supervised_loops | self_supervised_loops

    async def run(self) -> None:
        """Run the desk's loops until cancelled. Running Tickets are then requeued with their work kept."""
        self.acquire_instance_lock()
        await self.runtime.store.write(mandates.revoke_invalid_mandates, self.runtime.settings)
        try:
            async with asyncio.TaskGroup() as tasks:
                for name, loop in self.build_loops().items():
                    tasks.create_task(loop(), name=name)
                self.is_ready = True
                try:
                    await asyncio.Event().wait()
                finally:
                    self.is_ready = False
        finally:
            self._exit_stack.close()
            self._has_instance_lock = False

    async def close(self) -> None:
        self._exit_stack.close()
        await self._source_manager.close()

    async def _watch_settings(self) -> None:
        """Apply each valid change of the settings file, and log invalid ones."""
        live_settings, changed = self.runtime.live_settings, asyncio.Event()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(live_settings.watch_file(changed.set))
            await self._record_file_edit()
            while await changed.wait():
                changed.clear()
                if live_settings.error:
                    log.error("The last valid settings remain active. %s", live_settings.error)
                else:
                    await retry_while_store_unavailable(
                        lambda: self.runtime.store.write(self._apply_settings, self.get_engine_context())
                    )
                    await self._record_file_edit()
                    log.info("The settings were reloaded")

    async def _record_file_edit(self) -> None:
        try:
            await asyncio.to_thread(record_file_edit, self.runtime)
        except OSError as error:
            log.warning("The settings history cannot be written: %s", error)

    @staticmethod
    def _apply_settings(tx: Transaction, engine_context: EngineContext) -> None:
        mandates.revoke_invalid_mandates(tx, engine_context.settings)
        # There may be more slots, re-enabled Sources and a higher daily cap.
        tx.notify_topics(notifications.STAGES_TOPIC, notifications.QUEUE_TOPIC, DAILY_CAP_TOPIC)
        outbox.notify_change(tx)

    async def _push_commit(self, ticket_id: int, push: Push) -> None:
        await push_commit(self.runtime, ticket_id, push, self.get_git_credential)

    async def _answer_side_question(self, ticket_id: int, question: str, asked_by: str) -> str:
        return await ask_side_question(
            self.runtime, ticket_id, question, credential=self.get_git_credential, asked_by=asked_by
        )


@asynccontextmanager
async def open_desk(
    runtime: Runtime, *, dispatch: TicketRunCallback | None = None, is_owner_alive: Callable[[str], bool] | None = None
) -> AsyncIterator[Desk]:
    """Create a desk and close it on exit.

    `dispatch` replaces running Tickets in this process, and `is_owner_alive` replaces the liveness check.
    """
    desk = Desk(runtime, dispatch, is_owner_alive)
    try:
        yield desk
    finally:
        await desk.close()
