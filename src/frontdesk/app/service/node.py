"""`frontdesk node`: runs the Tickets that Temporal dispatches. A node listens to no Source and never pushes."""

import asyncio
import logging
import signal
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from importlib.metadata import version
from pathlib import Path
from typing import Any

from msgspec import json
from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from frontdesk.app.cluster import ownership
from frontdesk.app.cluster.node_admin import DRAIN_IMMEDIATELY, set_drain_request
from frontdesk.app.cluster.temporal import TemporalConnection, TemporalUnavailableError
from frontdesk.app.cluster.workflow import ACTIVITY_NAME
from frontdesk.app.service.cleanup import run_cleanup_loop
from frontdesk.app.service.desk import Desk, open_desk
from frontdesk.core.errors import FrontdeskError, StoreUnavailableError, UsageError
from frontdesk.core.nodes import Node, format_node_owner, normalize_label, validate_node_identifier
from frontdesk.core.settings.sandbox import SandboxSettings
from frontdesk.engine.lifecycle import scheduler
from frontdesk.engine.supervision import run_with_restart
from frontdesk.engine.worker_callbacks import StoreWorkerCallbacks
from frontdesk.execution.runner import run_ticket
from frontdesk.runtime.runtime import open_runtime
from frontdesk.runtime.storage import StorageContext
from frontdesk.store import checkpoints, key_value
from frontdesk.store.key_value import Scope
from frontdesk.store.migrate import require_current_schema
from frontdesk.utils.tasks import cancel_and_wait
from frontdesk.workspace.checkpoint_restore import create_credential_provider, discard_stale_workspace
from frontdesk.workspace.locking import TicketInUseError, lock_for_removal

log = logging.getLogger(__name__)
_HEARTBEATS_PER_TIMEOUT = 6
_STALE_WORKSPACE_INTERVAL_SECONDS = 600


async def run_node(config: Path | None, name: str, labels: Sequence[str], slots: int) -> None:
    """Run up to `slots` Tickets per label until drained. SIGINT and SIGTERM hand them to other nodes."""
    name = validate_node_identifier(name, "name")
    normalized_labels = [normalize_label(validate_node_identifier(label, "label")) for label in labels]
    node_labels = tuple(dict.fromkeys(normalized_labels)) or (normalize_label(None),)
    async with open_runtime(config, is_node=True) as runtime, open_desk(runtime) as desk:
        temporal = await TemporalConnection.connect(runtime)
        # Two processes in one home would overwrite each other's checkouts.
        desk.acquire_instance_lock()
        # Verify the sandbox and the Route first: a misconfigured node would accept Tickets and fail them.
        repos: list[SandboxSettings] = [
            repo for repo in runtime.settings.repos.values() if normalize_label(repo.machine) in node_labels
        ]
        for sandbox in repos or [SandboxSettings()]:
            await runtime.sandboxes.verify_backend(sandbox)
        runtime.models.get_default_route()
        node_runner = _NodeRunner(desk, temporal, Node(name, runtime.owner, node_labels, slots, version("frontdesk")))
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(signal_number, node_runner.hand_over_tickets)
        await node_runner.run()


class _NodeRunner:
    """Runs a node's Temporal workers and background tasks."""

    def __init__(self, desk: Desk, temporal: TemporalConnection, node: Node) -> None:
        self._desk, self._runtime, self._store = desk, desk.runtime, desk.runtime.store
        self._temporal, self._node = temporal, node
        self._owner = format_node_owner(node.name, node.owner)
        self._heartbeat_interval_seconds = self._runtime.cluster.lost_after / _HEARTBEATS_PER_TIMEOUT
        self._draining, self._is_shutting_down = asyncio.Event(), False
        self._attempts: dict[asyncio.Task[Any], int] = {}
        """The Ticket id of each running attempt."""
        self._fatal_error: FrontdeskError | None = None

    def hand_over_tickets(self) -> None:
        """Start shutting down, and cancel the running attempts so that other nodes retry them."""
        if not self._is_shutting_down:
            self._is_shutting_down = True
            self._draining.set()
            for attempt in self._attempts:
                attempt.cancel()

    async def run(self) -> None:
        node, temporal = self._node, self._temporal
        presence_worker = self._create_worker(temporal.presence_queue, 1)
        workers = [self._create_worker(temporal.get_label_queue(label), node.slots) for label in node.labels]
        background_loops = [
            self._watch_drain_requests,
            self._run_stale_workspace_loop,
            lambda: run_cleanup_loop(self._runtime),
            self._watch_settings,
        ]
        async with asyncio.TaskGroup() as tasks:
            background_tasks = [
                tasks.create_task(run_with_restart("A background task of the node", loop)) for loop in background_loops
            ]
            for worker in (presence_worker, *workers):
                tasks.create_task(self._run_worker(worker))
            log.info("The node %s is ready: %s slots for %s", node.name, node.slots, ", ".join(node.labels))
            await self._draining.wait()
            log.info("The node takes no more Tickets, and has %s", len(self._attempts))
            await asyncio.gather(*(worker.shutdown() for worker in workers))
            await presence_worker.shutdown()
            for task in background_tasks:
                task.cancel()
        with suppress(StoreUnavailableError):
            await self._store.write(set_drain_request, node.owner, None)
        if self._fatal_error:
            raise self._fatal_error
        log.info("The node %s has ended", node.name)

    async def _run_worker(self, worker: Worker) -> None:
        """Run `worker`, and shut the node down if it fails."""
        # The SDK retries while the server is unavailable, and raises only if the server rejects it.
        try:
            await worker.run()
        except RuntimeError as error:
            self._shut_down_with_error(TemporalUnavailableError(self._temporal.address, error.__cause__ or error))

    def _shut_down_with_error(self, error: FrontdeskError) -> None:
        self._fatal_error = error
        self.hand_over_tickets()

    def _create_worker(self, queue: str, slots: int) -> Worker:
        return Worker(
            self._temporal.client,
            task_queue=queue,
            activities=[self._run_activity],
            identity=json.encode(self._node).decode(),
            max_concurrent_activities=slots,
            # Each open poll of a frozen node holds a Ticket until the heartbeat times out.
            activity_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
            max_heartbeat_throttle_interval=timedelta(seconds=self._heartbeat_interval_seconds),
            graceful_shutdown_timeout=timedelta(days=365),
        )

    @activity.defn(name=ACTIVITY_NAME)
    async def _run_activity(self, ticket_id: int) -> None:
        """Run one attempt and send heartbeats. On an exception, Temporal retries on any node."""
        if self._is_shutting_down:
            raise _build_retryable_error("The node is shutting down.")
        earlier_attempts = [
            attempt for attempt, attempt_ticket_id in self._attempts.items() if attempt_ticket_id == ticket_id
        ]
        attempt = asyncio.create_task(
            self._run_attempt(ticket_id, activity.info().started_time.timestamp(), earlier_attempts)
        )
        self._attempts[attempt] = ticket_id
        try:
            while not attempt.done():
                activity.heartbeat()
                await asyncio.wait([attempt], timeout=self._heartbeat_interval_seconds)
        except asyncio.CancelledError:
            raise _build_retryable_error("Temporal cancelled this attempt.") from None
        finally:
            await asyncio.shield(cancel_and_wait(attempt))
            del self._attempts[attempt]
        if attempt.cancelled():
            with suppress(StoreUnavailableError):
                await self._store.write(
                    ownership.release_ticket, ticket_id, self._owner, f"The node {self._node.name} left."
                )
            raise _build_retryable_error("The node is shutting down.")
        try:
            attempt.result()
        except Exception as error:
            # The message may quote a request or code, which must not be sent to Temporal.
            unexpected_error = None if isinstance(error, FrontdeskError) else error
            log.error(
                "Ticket %s is interrupted: %s", ticket_id, error, exc_info=unexpected_error, extra={"ticket": ticket_id}
            )
            raise _build_retryable_error(f"See the log of the node {self._node.name}.") from None

    async def _run_attempt(
        self, ticket_id: int, dispatched_at: float, earlier_attempts: Sequence[asyncio.Task[Any]]
    ) -> None:
        """Acquire the Ticket, wait for `earlier_attempts` on this node, and run it."""
        try:
            await self._store.read(lambda tx: require_current_schema(self._store.backend, tx.db))
        except UsageError as error:
            self._shut_down_with_error(error)
            raise
        ticket = await self._store.write(
            ownership.acquire_ticket, ticket_id, self._owner, self._node.name, dispatched_at
        )
        if ticket is None:
            return
        if earlier_attempts:
            # The earlier attempts are fenced, but may still be cleaning up the checkout.
            await asyncio.wait(earlier_attempts)
        log.info("Ticket %s starts", ticket_id, extra={"ticket": ticket_id, "repo": ticket.repo})
        callbacks = StoreWorkerCallbacks(self._store, self._desk.get_engine_context, ticket)
        try:
            await run_ticket(
                self._runtime, ticket, credential=create_credential_provider(self._runtime), callbacks=callbacks
            )
        except StoreUnavailableError:
            raise
        except Exception as error:
            # The error would recur on any other node, so the Ticket fails instead of being retried.
            log.exception("Ticket %s failed with an internal error", ticket_id, extra={"ticket": ticket_id})
            await self._store.write(scheduler.fail_with_internal_error, self._runtime.settings, ticket, error)
        log.info("Ticket %s is idle, or has another owner", ticket_id, extra={"ticket": ticket_id, "repo": ticket.repo})

    async def _watch_drain_requests(self) -> None:
        with self._store.watch_topics(Scope.DRAIN_REQUESTS.value) as watch:
            while (
                drain_request := await self._store.read(key_value.get, Scope.DRAIN_REQUESTS, self._node.owner)
            ) != DRAIN_IMMEDIATELY:
                if drain_request is not None:
                    self._draining.set()
                await watch.wait()
        self.hand_over_tickets()

    async def _watch_settings(self) -> None:
        def log_settings_error() -> None:
            if error := self._runtime.live_settings.error:
                log.error("The last valid settings remain active. %s", error)

        await self._runtime.live_settings.watch_file(log_settings_error)

    async def _run_stale_workspace_loop(self) -> None:
        while True:
            await remove_stale_workspaces(self._runtime, self._attempts)
            await asyncio.sleep(_STALE_WORKSPACE_INTERVAL_SECONDS)


async def remove_stale_workspaces(storage: StorageContext, attempts: dict[asyncio.Task[Any], int]) -> None:
    """Remove the workspaces of Tickets that continued on another node, except those that are in use.

    `attempts` maps each running attempt to its Ticket id. A removal is added to it while it runs, so that a new attempt
    of that Ticket waits for it.
    """

    async def discard_unless_in_use(ticket_id: int, last_checkpoint: checkpoints.Checkpoint) -> None:
        with suppress(TicketInUseError), lock_for_removal(storage.home.get_workspace_directory(ticket_id)):
            await discard_stale_workspace(storage, ticket_id, last_checkpoint)

    directories = await asyncio.to_thread(lambda: list(storage.home.workspaces_directory.glob("*")))
    for ticket_id in (int(directory.name) for directory in directories if directory.name.isdecimal()):
        saved_checkpoints = await storage.store.read(checkpoints.list_checkpoints, ticket_id)
        if saved_checkpoints and ticket_id not in attempts.values():
            discard_task = asyncio.create_task(discard_unless_in_use(ticket_id, saved_checkpoints[-1]))
            attempts[discard_task] = ticket_id
            try:
                await asyncio.wait([discard_task])
            finally:
                del attempts[discard_task]


def _build_retryable_error(message: str) -> ApplicationError:
    return ApplicationError(message, category=ApplicationErrorCategory.BENIGN)
