"""Request and response bodies of the API.

Class and field names are published in /api/openapi.json, so these models are separate from the internal types.
"""

from typing import Annotated, Any, Self

import msgspec
from pydantic import BaseModel, ConfigDict, Field

from frontdesk.app.views.dashboard import OutboxRow, TriggerRow
from frontdesk.app.views.messages import MessageStatus
from frontdesk.app.views.tickets import TicketView
from frontdesk.core.acts import RowState
from frontdesk.core.base_model import StrictModel
from frontdesk.core.budget import BudgetLimits
from frontdesk.core.events import EventRecord
from frontdesk.core.outcomes import RequiredInput
from frontdesk.core.proofs import Evidence, Verdict
from frontdesk.core.settings import Settings
from frontdesk.core.stages import Stage
from frontdesk.core.tasks import Result
from frontdesk.core.tickets import Ticket
from frontdesk.core.triggers import MAX_TEXT_BYTES, TriggerState, TriggerStrength
from frontdesk.web.parameters import MAX_ID

_Text = Annotated[str, Field(min_length=1, max_length=MAX_TEXT_BYTES)]
_Name = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00]*$")]
_Amount = Annotated[float, Field(ge=0, le=1e9)]
_Count = Annotated[int, Field(ge=0, le=10**11)]


class _RequestBody(StrictModel):
    model_config = ConfigDict(defer_build=False, use_attribute_docstrings=True)


class _ResponseBody(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class Problem(_ResponseBody):
    """An error response."""

    error: str
    """The reason, in one line."""


class NewWork(_RequestBody):
    """A request for new work."""

    text: _Text
    repo: _Name | None = None
    """A repository's name. If omitted, the Router selects one."""
    id: _Name | None = None
    """An idempotency key: a request with the same `id` is ignored."""


class Words(_RequestBody):
    """A message or a question for a Ticket."""

    text: _Text


class TicketMessage(Words):
    """A follow-up or a slash command for a Ticket."""

    id: _Name | None = None
    """An idempotency key: a repeat with the same `id` has no effect, and gets the same `reply`."""


class Approval(_RequestBody):
    """An approval, optionally bound to what you reviewed."""

    commit: _Name | None = None
    """The commit that you reviewed. If the Ticket has a newer one, nothing is approved."""
    epoch: _Count | None = None
    """The Ticket's `epoch` when you reviewed it. If it has run since, as to revise its plan, nothing is approved."""


class Rejection(_RequestBody):
    """A refusal of what a Ticket waits for."""

    text: Annotated[str, Field(max_length=MAX_TEXT_BYTES)] = ""
    """What the Worker should do instead. If empty, the Ticket closes with no model call."""
    commit: _Name | None = None
    """The commit that you reviewed. If the Ticket has a newer one, nothing is rejected."""
    epoch: _Count | None = None
    """The Ticket's `epoch` when you reviewed it. If it has run since, nothing is rejected."""


class Acceptance(_RequestBody):
    """The manual acceptance of a Trigger."""

    repo: _Name | None = None
    """Required if the message does not identify a repository."""


class MoreBudget(_RequestBody):
    """Amounts to add to a Ticket's budget."""

    cost: _Amount = 0
    """US dollars."""
    steps: _Count = 0
    tokens: _Count = 0
    minutes: _Amount = 0
    id: _Name | None = None
    """An idempotency key: a repeat with the same `id` adds nothing."""

    @property
    def limits(self) -> BudgetLimits:
        return BudgetLimits(self.steps, self.tokens, self.cost, self.minutes * 60)


class Received(_ResponseBody):
    """The acknowledgement of a stored request."""

    id: str
    """The Trigger's `event_id`. `GET /api/requests/{id}` returns its status."""


class RequestStatus(_ResponseBody):
    """The desk's decision about a message."""

    id: str
    state: TriggerState
    pending: bool
    """True until the message is decided, or its side question is answered."""
    reason: str
    """The rule's or the Router's reason."""
    ticket: int | None
    """The Ticket that the message opened or went to."""
    reply: str
    """The desk's reply, in Markdown. Empty if there is none, or if the message opened a Ticket."""

    @classmethod
    def from_status(cls, status: MessageStatus) -> Self:
        row = status.row
        return cls(
            id=row.event_id,
            state=row.state,
            pending=status.is_pending,
            reason=row.reason,
            ticket=row.ticket,
            reply=status.reply,
        )


class Answered(_ResponseBody):
    """The answer to a side question."""

    answer: str


class Amounts(_ResponseBody):
    """Budget usage or budget limits."""

    steps: int
    tokens: int
    cost: float | None
    """US dollars, or null where a price is unknown."""
    seconds: float


class TicketPause(_ResponseBody):
    """The outage that delays a queued Ticket."""

    reason: str
    started_at: float
    retry_at: float


class TicketSummary(_ResponseBody):
    """The current state of a Ticket."""

    id: int
    stage: Stage
    epoch: int
    """Increases whenever the Ticket starts or stops running."""
    title: str
    repo: str
    branch: str
    sender: str
    source: str
    need: RequiredInput | None
    """The input that the Ticket needs from a person."""
    spent_limit: str | None
    """If `need` is `budget`, a sentence that names the limit that blocks the Ticket now."""
    verdict: Verdict | None
    evidence: Evidence | None
    """What `verdict` rests on. Null for a Proof that failed, that CI decided, or that version 0.2.0 stored."""
    proof_stale: bool
    """The repository's settings have changed since `verdict` was reached."""
    pause: TicketPause | None
    """Null unless an outage has paused the Ticket."""
    latest: str
    """The latest step, in one line."""
    summary: str
    route: str | None
    commit: str | None
    """The newest commit, which `verdict` refers to."""
    pushed: str | None
    """The commit that was last pushed to `branch`. Null until the first push."""
    push_pending: bool
    """The Ticket ended `ok`, and `branch` does not have `commit` yet."""
    pull_request: str | None
    spent: Amounts
    limits: Amounts
    created_at: float
    """Unix time in seconds, like every timestamp in this API."""
    updated_at: float

    @classmethod
    def from_ticket(cls, ticket: Ticket, *, is_proof_stale: bool) -> Self:
        spent = ticket.spent
        overrides = {
            "sender": ticket.sender.id,
            "proof_stale": is_proof_stale,
            "spent_limit": ticket.spent_limit,
            "push_pending": ticket.is_push_pending,
            "pause": msgspec.to_builtins(ticket.pause) if ticket.is_paused else None,
            "source": ticket.thread.source,
            "route": str(ticket.route) if ticket.route else None,
            "pull_request": ticket.pull.url if ticket.pull else None,
            "spent": Amounts(steps=spent.steps, tokens=spent.tokens, cost=spent.known_cost, seconds=spent.seconds),
            "limits": msgspec.structs.asdict(ticket.limits),
        }
        return cls.model_validate(msgspec.structs.asdict(ticket) | overrides)


class TicketMessageResponse(TicketSummary):
    """A Ticket after a message to it was handled."""

    message: RequestStatus


class TicketDetail(_ResponseBody):
    """A Ticket with its result, Mandate and Proof."""

    ticket: TicketSummary
    result: Result | None
    """Null until the Ticket has an outcome."""
    mandate: dict[str, Any]
    candidates: list[dict[str, Any]]
    """The candidates of the latest request, each with its Route, commit and verdict."""
    proof: dict[str, Any] | None
    proof_stale: bool
    """The repository's settings have changed since `proof` was made."""

    @classmethod
    def from_view(cls, view: TicketView, settings: Settings) -> Self:
        is_proof_stale = settings.is_proof_stale(view.report.mandate, view.report.ticket.settings_digest)
        return cls(
            ticket=TicketSummary.from_ticket(view.report.ticket, is_proof_stale=is_proof_stale),
            result=view.report.result if view.report.outcome else None,
            mandate=msgspec.to_builtins(view.report.mandate),
            candidates=msgspec.to_builtins(list(view.report.candidates)),
            proof=msgspec.to_builtins(view.proof),
            proof_stale=is_proof_stale,
        )


class LogEntry(_ResponseBody):
    """An event in a Ticket's log."""

    id: int
    task: str
    """Empty for the Ticket's own Worker."""
    at: float
    kind: str
    event: dict[str, Any]

    @classmethod
    def from_record(cls, record: EventRecord) -> Self:
        event = record.event
        return cls(
            id=record.id, task=record.task, at=record.timestamp, kind=event.KIND, event=msgspec.to_builtins(event)
        )


class TriggerRecord(_ResponseBody):
    """A stored Trigger and the decisions about it."""

    id: int
    source: str
    event_id: str
    thread: str
    sender: str
    at: float
    text: str | None
    """Null once cleanup has removed it."""
    strength: TriggerStrength
    gate: str
    """The Gate's reason."""
    state: TriggerState
    reason: str
    """The rule's or the Router's reason."""
    ticket: int | None

    @classmethod
    def from_row(cls, row: TriggerRow) -> Self:
        return cls.model_validate(msgspec.structs.asdict(row) | {"text": row.trigger and row.trigger.text})


class UndeliveredRow(_ResponseBody):
    """An Outbox row that is waiting, stuck or dropped."""

    id: int
    thread: str
    ticket: int | None
    act: dict[str, Any]
    state: RowState
    attempts: int
    error: str
    needs_attention: bool
    """The service refused the row, and nobody has retried or dropped it since."""

    @classmethod
    def from_row(cls, row: OutboxRow) -> Self:
        overrides = {"thread": str(row.thread), "act": msgspec.to_builtins(row.act)}
        return cls.model_validate(msgspec.structs.asdict(row) | overrides)


class PoolPlace(_ResponseBody):
    """The load and cooldown of a Route in a pool."""

    route: str
    running: int
    cooling: float
    """Remaining cooldown in seconds."""


class DayOfUsage(_ResponseBody):
    """Usage totals for one day, role and model."""

    day: str
    """In UTC."""
    role: str
    model: str
    calls: int
    failed: int
    input: int
    """Tokens, `cached` included."""
    cached: int
    output: int
    cost: float | None
    """US dollars, or null where a price is unknown."""


class TicketSelection(_RequestBody):
    """The ids of some Tickets."""

    tickets: Annotated[list[Annotated[int, Field(ge=1, le=MAX_ID, strict=True)]], Field(min_length=1, max_length=1000)]


class Notifications(_ResponseBody):
    """The Tickets that have come to need a person."""

    cursor: int
    """Pass this as `after` in the next request."""
    tickets: list[TicketSummary]
