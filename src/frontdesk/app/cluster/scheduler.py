"""The scheduler of a desk with nodes. The usual rules allocate slots, and Temporal selects the node.

No desk process owns a running Ticket, so a desk can crash or restart without interrupting it.
"""

import asyncio
import logging

from temporalio.client import WorkflowFailureError
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError
from temporalio.worker import Worker

from frontdesk.app.cluster.node_admin import list_nodes
from frontdesk.app.cluster.ownership import is_running_in_cluster
from frontdesk.app.cluster.temporal import RPC_TIMEOUT, TemporalConnection, TemporalUnavailableError
from frontdesk.app.cluster.workflow import TicketWorkflow, TicketWorkflowInput
from frontdesk.core.events.execution import NoticeLogged
from frontdesk.core.nodes import (
    DEFAULT_LABEL,
    UNASSIGNED_NODE_OWNER,
    is_dispatched,
    normalize_label,
    parse_owner_process,
)
from frontdesk.core.outcomes import Outcome
from frontdesk.core.settings import Settings
from frontdesk.core.stages import RUNNING_STAGES
from frontdesk.core.tickets import Ticket
from frontdesk.engine import replies, reply_templates
from frontdesk.engine.lifecycle import outcomes, scheduler
from frontdesk.engine.supervision import run_with_restart
from frontdesk.runtime.runtime import Runtime
from frontdesk.store import key_value, notifications, tickets
from frontdesk.store.key_value import Scope
from frontdesk.store.postgres import PostgresBackend
from frontdesk.store.transaction import Transaction

log = logging.getLogger(__name__)
# Polling is needed because no notification is sent when a foreground run dies.
_POLL_INTERVAL_SECONDS = 5
_RETRY_DELAY_SECONDS = 2
_MIN_PASS_INTERVAL_SECONDS = 0.05


async def run_cluster_scheduler(runtime: Runtime) -> None:
    """Connect to Temporal and schedule Tickets on nodes until cancelled."""
    await _ClusterScheduler(runtime, await TemporalConnection.connect(runtime)).run()


class _ClusterScheduler:
    """Starts queued Tickets, and keeps one Temporal workflow running for each."""

    def __init__(self, runtime: Runtime, temporal: TemporalConnection) -> None:
        self._runtime, self._store, self._temporal = runtime, runtime.store, temporal
        self._supervisor_tasks: dict[int, asyncio.Task[None]] = {}
        self._running_ticket_ids: set[int] = set()
        self._waiting_labels: dict[int, str] = {}
        """The label that each Ticket requires, if it has a slot and no live node."""
        self._unserved_since: dict[tuple[int, int], float] = {}
        """The time since which no ready node has had the required label, by Ticket id and epoch."""

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(run_with_restart("The workflow worker", self._run_workflows))
            tasks.create_task(run_with_restart("The scheduler", self._run_scheduling_loop))
            tasks.create_task(run_with_restart("The node monitor", self._monitor_unserved_tickets))

    async def _run_workflows(self) -> None:
        # Without a cache there is no sticky execution, which would pin a workflow to a process that may die.
        temporal = self._temporal
        await Worker(
            temporal.client, task_queue=temporal.workflow_queue, workflows=[TicketWorkflow], max_cached_workflows=0
        ).run()

    async def _run_scheduling_loop(self) -> None:
        """Start queued Tickets, release orphaned ones, and supervise a workflow for each dispatched one."""
        self._supervisor_tasks.clear()
        with self._store.watch_topics(notifications.STAGES_TOPIC) as watch:
            async with asyncio.TaskGroup() as tasks:
                while True:
                    await self._store.write(
                        scheduler.start_queued_tickets, self._runtime.settings, UNASSIGNED_NODE_OWNER
                    )
                    running = await self._store.read(tickets.list_tickets, RUNNING_STAGES)
                    self._running_ticket_ids = {ticket.id for ticket in running}
                    for ticket in running:
                        if not is_dispatched(ticket.owner):
                            await self._release_if_orphaned(ticket)
                        elif ticket.id not in self._supervisor_tasks:
                            self._supervisor_tasks[ticket.id] = tasks.create_task(self._supervise_workflow(ticket))
                    await asyncio.sleep(_MIN_PASS_INTERVAL_SECONDS)
                    await watch.wait(_POLL_INTERVAL_SECONDS)

    async def _release_if_orphaned(self, ticket: Ticket) -> None:
        if not await asyncio.to_thread(self._runtime.is_owner_alive, ticket.owner):
            await self._store.write(
                scheduler.release_abandoned_tickets,
                lambda candidate: candidate.owner == ticket.owner,
                "Its owner died.",
            )

    async def _supervise_workflow(self, ticket: Ticket) -> None:
        """Keep a workflow running for as long as `ticket` runs, even if Temporal loses its state."""
        temporal, log_fields = self._temporal, {"ticket": ticket.id}
        while is_running_in_cluster(ticket):
            label = await self._store.read(_get_required_label, self._runtime.settings, ticket.id)
            try:
                handle = await temporal.client.start_workflow(
                    TicketWorkflow.run,
                    TicketWorkflowInput(ticket.id, temporal.get_label_queue(label), self._runtime.cluster.lost_after),
                    # The id includes the label, so that a workflow that waits on another label is never reused.
                    id=f"{temporal.prefix}/ticket/{ticket.id}/{label}",
                    task_queue=temporal.workflow_queue,
                    id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                    rpc_timeout=RPC_TIMEOUT,
                )
                if reason := await self._wait_for_workflow(ticket.id, label, asyncio.ensure_future(handle.result())):
                    await handle.terminate(reason=reason, rpc_timeout=RPC_TIMEOUT)
            except WorkflowFailureError as error:
                log.warning("The workflow of Ticket %s ended early: %s", ticket.id, error.cause, extra=log_fields)
            except RPCError as error:
                log.error("%s", TemporalUnavailableError(temporal.address, error), extra=log_fields)
            epoch, ticket = ticket.epoch, await self._store.read(tickets.get, ticket.id)
            if ticket.epoch == epoch:
                await asyncio.sleep(_RETRY_DELAY_SECONDS)
        del self._supervisor_tasks[ticket.id]

    async def _wait_for_workflow(self, ticket_id: int, label: str, result: asyncio.Future[None]) -> str | None:
        """Wait for the workflow's `result` and return None, or return the reason to terminate the workflow."""
        is_idle = False
        try:
            while True:
                await asyncio.wait([result], timeout=_POLL_INTERVAL_SECONDS)
                if result.done():
                    result.result()
                    return None
                if self._waiting_labels.get(ticket_id, label) != label:
                    return "The Ticket needs another label."
                was_idle, is_idle = is_idle, ticket_id not in self._running_ticket_ids
                if was_idle and is_idle:
                    return "The Ticket is idle."
        finally:
            result.cancel()

    async def _monitor_unserved_tickets(self) -> None:
        """Report Tickets that no node can run, and block them after `cluster.wait_for_label` seconds."""
        runtime, cluster, database = self._runtime, self._runtime.cluster, self._runtime.shared_database
        assert database
        while True:
            await asyncio.sleep(min(cluster.lost_after / 3, _POLL_INTERVAL_SECONDS))
            waiting = await self._store.read(_find_waiting_tickets, runtime.settings, database)
            self._waiting_labels = {ticket_id: label for (ticket_id, _), label in waiting.items()}
            try:
                nodes = await list_nodes(runtime, self._temporal) if waiting else []
            except TemporalUnavailableError:
                nodes, is_temporal_reachable = [], False
            else:
                is_temporal_reachable = True
            served_labels = {label for node in nodes if node.state == "ready" for label in node.labels}
            now, previously_unserved_since = asyncio.get_running_loop().time(), self._unserved_since
            unserved = {ticket_epoch: label for ticket_epoch, label in waiting.items() if label not in served_labels}
            self._unserved_since = {
                ticket_epoch: previously_unserved_since.get(ticket_epoch, now) for ticket_epoch in unserved
            }
            for (ticket_id, epoch), label in unserved.items():
                waited_seconds = now - self._unserved_since[ticket_id, epoch]
                if is_temporal_reachable and label != DEFAULT_LABEL and waited_seconds >= cluster.wait_for_label:
                    await self._store.write(_block_ticket, runtime.settings, ticket_id, epoch, label)
                elif waited_seconds >= cluster.lost_after:
                    await self._store.write(_notify_waiting, runtime.settings, ticket_id, epoch, label)


def _get_required_label(tx: Transaction, settings: Settings, ticket_id: int) -> str:
    mandate = tickets.get_mandate(tx, ticket_id)
    return normalize_label(settings.get_ticket_repo(mandate).machine)


def _find_waiting_tickets(tx: Transaction, settings: Settings, database: PostgresBackend) -> dict[tuple[int, int], str]:
    """Return the labels of the Tickets that have a slot and no live node, by Ticket id and epoch."""
    running = [ticket for ticket in tickets.list_tickets(tx, RUNNING_STAGES) if is_dispatched(ticket.owner)]
    live_owners = database.filter_live_owners(tx.db, {parse_owner_process(ticket.owner) for ticket in running})
    return {
        (ticket.id, ticket.epoch): _get_required_label(tx, settings, ticket.id)
        for ticket in running
        if parse_owner_process(ticket.owner) not in live_owners
    }


def _notify_waiting(tx: Transaction, settings: Settings, ticket_id: int, epoch: int, label: str) -> None:
    """Notify the sender that no node has `label`, once per `epoch`."""
    was_notified = key_value.get(tx, Scope.NODE_WAIT_NOTICES, str(ticket_id)) == str(epoch)
    if tickets.get(tx, ticket_id).epoch == epoch and not was_notified:
        key_value.put(tx, Scope.NODE_WAIT_NOTICES, str(ticket_id), str(epoch))
        tickets.append(tx, ticket_id, NoticeLogged(f"No node with the label {label} can be reached.", warning=True))
        replies.enqueue_template_reply(tx, settings, ticket_id, reply_templates.WAITING_FOR_NODE, label=label)


def _block_ticket(tx: Transaction, settings: Settings, ticket_id: int, epoch: int, label: str) -> None:
    """Block the Ticket, which frees its slot for Tickets that can run."""
    if tickets.get(tx, ticket_id).epoch == epoch:
        summary = f"No node has the label {label}. Start one with `frontdesk node --label {label}`, then resume."
        outcomes.record_outcome(tx, settings, ticket_id, epoch, Outcome("blocked", summary))
