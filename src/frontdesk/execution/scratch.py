"""The Mandate, Workspace and Journal of an agent that works outside a Ticket's checkout."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NoReturn, Self

from frontdesk.core.budget import describe_exceeded_limit
from frontdesk.core.errors import BudgetExceededError, InfrastructureError
from frontdesk.core.events import Event
from frontdesk.core.events.execution import ModelCalled, NoticeLogged
from frontdesk.core.events.lifecycle import TicketOpened
from frontdesk.core.events.worker import InboxMessageRead
from frontdesk.core.mandates import TERMINAL_SOURCE, Mandate
from frontdesk.core.ports.models import UsageMeter
from frontdesk.core.ports.sandbox import Sandbox
from frontdesk.core.routes import ModelCall
from frontdesk.core.settings import Settings
from frontdesk.core.settings.repos import RepoSettings
from frontdesk.core.tickets import Ticket
from frontdesk.core.triggers import Person, Thread

SCRATCH_URL = "scratch"


def build_scratch_mandate(settings: Settings, name: str) -> Mandate:
    """Return a Mandate without a request, for the internal job `name`."""
    return Mandate(
        sender=Person(name),
        thread=Thread(TERMINAL_SOURCE, name),
        text="",
        policy=f"the job {name}",
        repo=SCRATCH_URL,
        url=SCRATCH_URL,
        limits=settings.budget.limits,
    )


@dataclass(frozen=True)
class ScratchWorkspace:
    """A Workspace without a repository. Only tools that its agents do not get use the unsupported methods."""

    repo_settings: RepoSettings
    sandbox: Sandbox

    async def read_base_file(self, path: str) -> None:
        return None

    def list_base_paths(self) -> Sequence[str]:
        return ()

    async def resolve_base_path(self, path: str) -> str:
        return path

    async def list_recent_subjects(self) -> Sequence[str]:
        return ()

    async def get_sandbox(self) -> Sandbox:
        return self.sandbox

    def get_dependency_manager(self) -> None:
        return None

    def _raise_no_repository(self, *_: object, **__: object) -> NoReturn:
        raise InfrastructureError("A scratch workspace has no commits.")

    commit_changes = list_changes = get_diff = open_fork = merge_fork = open_snapshot_sandbox = _raise_no_repository


@dataclass
class InMemoryJournal:
    """An in-memory Journal with a Ticket's budget. Only model calls and notices are passed to `meter`."""

    ticket: Ticket
    meter: UsageMeter
    task: str = ""
    events: list[Event] = field(default_factory=list)

    @classmethod
    def from_mandate(cls, mandate: Mandate, meter: UsageMeter) -> Self:
        opened_event = TicketOpened("", mandate.policy, mandate.url, "", mandate.sender, mandate.thread, mandate.limits)
        return cls(Ticket.from_opened_event(0, opened_event, time.time()), meter)

    def get_task_journal(self, task: str) -> InMemoryJournal:
        return InMemoryJournal(self.ticket, self.meter, task)

    async def append(self, *events: Event) -> None:
        now = time.time()
        for event in events:
            self.ticket.apply_event(event, self.task, now)
        self.ticket.spent.seconds = now - self.ticket.created_at
        self.events += events
        await self.meter.append(*(event for event in events if isinstance(event, ModelCalled | NoticeLogged)))

    async def list_events(self, *kinds: type[Event], since: type[Event] | None = None) -> Sequence[Event]:
        start = max((index for index, event in enumerate(self.events) if type(event) is since), default=0)
        return [event for event in self.events[start:] if not kinds or type(event) in kinds]

    async def check_budget(self) -> None:
        if reason := describe_exceeded_limit(self.ticket.spent, self.ticket.limits):
            raise BudgetExceededError(reason)

    async def reserve(self, estimate: ModelCall, timeout_seconds: float) -> None:
        await self.meter.reserve(estimate, timeout_seconds)

    async def drain_inbox(self) -> Sequence[InboxMessageRead]:
        return ()

    async def wait_for_inbox(self) -> None:
        await asyncio.Event().wait()

    async def publish_live_output(self, job: str, command: str, tail: str | None) -> None:
        """Discard the output, since a job has no live view."""
