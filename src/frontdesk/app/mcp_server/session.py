"""The actions that an MCP client may take. None of them approves anything or raises a budget."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from frontdesk.app.api import open_default_desk
from frontdesk.app.foreground import runner
from frontdesk.app.foreground.request import AuthorizedRequest, Request, authorize_request
from frontdesk.app.service.desk import Desk
from frontdesk.app.terminal_chat import is_delivering
from frontdesk.app.ticket_actions import TicketActions
from frontdesk.app.ticket_commands import is_engine_command
from frontdesk.app.views import reports
from frontdesk.core.errors import FrontdeskError, InvalidTransitionError, UsageError
from frontdesk.core.events.execution import NoticeLogged
from frontdesk.core.settings import Settings
from frontdesk.core.stages import Stage
from frontdesk.core.tickets import Ticket
from frontdesk.core.triggers import Person, validate_request_text
from frontdesk.engine import ticket_control
from frontdesk.engine.lifecycle import mandates
from frontdesk.runtime.locks import get_local_person
from frontdesk.store import events, notifications, outbox, tickets
from frontdesk.store.transaction import Transaction
from frontdesk.utils.tasks import cancel_and_wait

log = logging.getLogger(__name__)
_POLICY = "asked through `frontdesk mcp` on the desk's own machine"


class McpSession:
    """Opens and controls Tickets for one client. If no server is running, it also runs them in this process."""

    def __init__(self, desk: Desk) -> None:
        self.desk = desk
        self.runtime = desk.runtime
        user = get_local_person()
        self._person = Person(user.id, f"{user.id}'s MCP client")
        self._worker_slots = asyncio.Semaphore(self.runtime.settings.workers)
        self._latest_task_by_ticket_id: dict[int, asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def start_ticket(self, request: Request) -> int:
        """Queue a Ticket for `request` and return its id. Raises `UsageError` for a limit above the configured one."""
        _reject_slash_command(request.text)
        limits = self.runtime.settings.budget.limits
        for name, amount, limit in (
            ("max_steps", request.max_steps, limits.steps),
            ("max_cost", request.max_cost, limits.cost),
        ):
            if amount is not None and amount > limit:
                raise UsageError(f"{name} is {amount}, above budget.{name} ({limit}). Only the user can raise it.")
        authorized = await authorize_request(self.desk, request)
        ticket = await self.runtime.store.write(_open_ticket, self.runtime.settings, authorized, self._person)
        self._run_unless_served(ticket.id)
        return ticket.id

    async def send_message(self, ticket_id: int, text: str) -> None:
        """Send `text` to the Worker, which continues with the budget that it has left."""
        validate_request_text(text)
        _reject_slash_command(text)
        await self.runtime.store.write(_post_message, self.runtime.settings, ticket_id, self._person, text)
        self._run_unless_served(ticket_id)

    async def stop_ticket(self, ticket_id: int) -> None:
        await TicketActions.from_storage(self.runtime, self._person).stop_ticket(ticket_id)
        self._run_unless_served(ticket_id)

    async def wait_until_idle(self, ticket_id: int, timeout_seconds: float) -> None:
        """Return when the Ticket is idle and its replies and push were attempted, or after `timeout_seconds`."""
        store = self.runtime.store
        with suppress(TimeoutError), store.watch_topics(outbox.OUTBOX_TOPIC, notifications.STAGES_TOPIC) as watch:
            async with asyncio.timeout(timeout_seconds):
                latest_event_id = await store.read(events.get_latest_event_id)
                async for _ in reports.follow_ticket_events(self.runtime, ticket_id, latest_event_id):
                    pass
                while await store.read(is_delivering, ticket_id):
                    await watch.wait(1)

    async def close(self) -> None:
        """Stop the Tickets that run in this process, and keep their work."""
        await cancel_and_wait(*self._tasks)

    def _run_unless_served(self, ticket_id: int) -> None:
        """Run the Ticket and deliver its Outbox rows in the background, unless a server or a node will."""
        if self.runtime.is_desk_running() or self.runtime.cluster.temporal:
            return
        task = asyncio.create_task(self._run_ticket(ticket_id, self._latest_task_by_ticket_id.get(ticket_id)))
        self._latest_task_by_ticket_id[ticket_id] = task
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _run_ticket(self, ticket_id: int, previous_task: asyncio.Task[None] | None) -> None:
        # The previous run may still be removing the workspace.
        if previous_task:
            await asyncio.wait([previous_task])
        try:
            async with self._worker_slots:
                await runner.resume_ticket(self.desk, ticket_id)
        except FrontdeskError as error:
            log.warning("Ticket %s: %s", ticket_id, error)


@asynccontextmanager
async def open_mcp_session(config: Path | None) -> AsyncIterator[McpSession]:
    """Yield a session that follows edits of the settings file, and close it on exit."""
    async with open_default_desk(config) as desk:
        session = McpSession(desk)
        watch_task = asyncio.create_task(desk.runtime.live_settings.watch_file(lambda: None))
        try:
            yield session
        finally:
            await session.close()
            await cancel_and_wait(watch_task)


def _reject_slash_command(text: str) -> None:
    # No command would be executed: the Worker would receive it as text, and the client would assume that it had worked.
    if is_engine_command(text):
        raise UsageError("Slash commands are not available through MCP. Only the user can approve or raise a budget.")


def _open_ticket(tx: Transaction, settings: Settings, request: AuthorizedRequest, person: Person) -> Ticket:
    ticket = mandates.open_ticket(tx, settings, replace(request.mandate, sender=person, policy=_POLICY))
    return tickets.append(tx, ticket.id, *map(NoticeLogged, request.notices))


def _post_message(tx: Transaction, settings: Settings, ticket_id: int, person: Person, text: str) -> None:
    ticket = tickets.get(tx, ticket_id)
    if ticket.need == "budget":
        raise InvalidTransitionError(
            f"Ticket {ticket_id} has spent its budget. The user can raise it with: frontdesk budget {ticket_id}"
        )
    if ticket.stage is Stage.CLOSED or mandates.is_mandate_revoked(tx, settings, ticket_id):
        raise InvalidTransitionError(f"Ticket {ticket_id} was closed or revoked. Only the user can reopen it.")
    ticket_control.send_user_message(tx, ticket_id, person, text, renews_budget=False)
