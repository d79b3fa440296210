"""The current state of a Ticket, derived from its event log."""

from msgspec import Struct, field

from frontdesk.core import stages
from frontdesk.core.budget import DAILY_CAP_PREFIX, BudgetLimits, BudgetUsage, describe_exceeded_limit
from frontdesk.core.events import Event, candidates, execution, lifecycle, pull_requests, worker
from frontdesk.core.outcomes import RequiredInput
from frontdesk.core.pauses import Pause
from frontdesk.core.proofs import Evidence, Verdict
from frontdesk.core.routes import Route
from frontdesk.core.stages import Stage, Transition
from frontdesk.core.triggers import Person, PullRequestRef, Thread
from frontdesk.utils.text import format_single_line


class Ticket(Struct, kw_only=True):
    """A unit of work in one repository. `apply_event` updates it for each event of its log."""

    id: int
    trace_id: str
    title: str
    repo: str
    branch: str
    sender: Person
    thread: Thread
    limits: BudgetLimits
    created_at: float
    updated_at: float
    queued_at: float
    stage: Stage = Stage.QUEUED
    urgent: bool = False
    owner: str = ""
    epoch: int = 0
    """Incremented whenever the Ticket gains or loses an owner. Writes with an older epoch are rejected."""
    spent: BudgetUsage = field(default_factory=BudgetUsage)
    route: Route | None = None
    latest: str = ""
    """A one-line description of the latest step."""
    status: str | None = None
    summary: str = ""
    need: RequiredInput | None = None
    verdict: Verdict | None = None
    evidence: Evidence | None = None
    """The evidence for `verdict`. None if the Proof has none, or if CI or a later push changed `verdict`."""
    settings_digest: str = ""
    """Identifies the repository settings under which `verdict` was reached. Empty if that is unknown."""
    commit: str | None = None
    pushed: str | None = None
    pull: PullRequestRef | None = None
    pull_thread: Thread | None = None
    draft: bool = False
    pause: Pause | None = None
    """The current outage. It is kept during a retry, until a model call succeeds or the Ticket becomes idle."""

    @classmethod
    def from_opened_event(cls, ticket_id: int, event: lifecycle.TicketOpened, timestamp: float) -> Ticket:
        """Create the initial state of a Ticket from its first event."""
        fields = {name: getattr(event, name) for name in event.__struct_fields__}
        return cls(id=ticket_id, created_at=timestamp, updated_at=timestamp, queued_at=timestamp, **fields)

    @property
    def is_push_pending(self) -> bool:
        """True if the Ticket ended `ok` and its branch does not have `commit` yet."""
        return self.status == "ok" and self.commit not in (None, self.pushed)

    @property
    def is_paused(self) -> bool:
        """True if the Ticket is queued because of an outage."""
        return self.pause is not None and self.stage is Stage.QUEUED

    @property
    def spent_limit(self) -> str | None:
        """A sentence that names the limit that blocks the Ticket now, or None unless it needs budget."""
        return (describe_exceeded_limit(self.spent, self.limits) or self.summary) if self.need == "budget" else None

    @property
    def is_blocked_by_daily_cap(self) -> bool:
        return (self.spent_limit or "").startswith(DAILY_CAP_PREFIX)

    def apply_event(self, event: Event, task: str, timestamp: float, worked_seconds: float = 0.0) -> None:
        """Update the Ticket for `event`, which `task` logged at `timestamp`, and add `worked_seconds` to its usage."""
        self.updated_at = timestamp
        self.spent.seconds += worked_seconds
        match event:
            case execution.ModelCalled(call):
                self.spent.add_call(call)
                if call.failure and call.failure.is_outage and task.startswith("ask/"):
                    # A pause refunds the Worker's calls in an outage, but a side question never pauses.
                    self.spent.steps -= 1
                if self.pause and not call.failure and self.stage in stages.RUNNING_STAGES:
                    self.pause = None
            case worker.ModelResponded(response) if not task.startswith("ask/"):
                self.latest = format_single_line(
                    response.tool_calls[0].summary if response.tool_calls else response.text, 120
                )
            case execution.RouteSelected(route) if not task:
                self.route = route
            case candidates.CandidateLoaded(route=loaded_route) | candidates.CandidateSelected(route=loaded_route):
                self.route = loaded_route or self.route
            case lifecycle.StageChanged():
                self._apply_stage_change(event, timestamp)
            case lifecycle.TicketPaused():
                self._apply_pause(event, timestamp)
            case lifecycle.BranchRenamed(branch):
                self.branch, self.pushed = branch, None
                self.pull, self.pull_thread, self.draft = None, None, False
            case lifecycle.BudgetRaised(more=more):
                self.limits += more
            case execution.OutcomeRecorded(outcome, settings_digest):
                self.status, self.summary, self.need = outcome.status, outcome.summary, outcome.need
                if outcome.proof:
                    self.verdict, self.evidence = outcome.proof.verdict, outcome.proof.evidence
                    self.settings_digest = settings_digest or self.settings_digest
                elif outcome.commit not in (None, self.commit):
                    self.verdict, self.evidence, self.settings_digest = None, None, ""
                self.commit = outcome.commit or self.commit
            case execution.Invalidated():
                self.verdict, self.evidence, self.settings_digest = None, None, ""
            case pull_requests.ExternalPushDetected() if self.verdict == "proved":
                self.verdict, self.evidence = "unverified", None
            case pull_requests.CommitPushed(commit):
                self.pushed = commit
            case pull_requests.CiCompleted(commit=commit, proves=True) if commit == self.commit:
                self.verdict, self.evidence = "proved", None
            case pull_requests.CiProofRevoked(commit) if commit == self.commit:
                self.verdict, self.evidence = "unverified", None
            case pull_requests.PullRequestPublished(thread, pull, draft):
                self.pull_thread, self.pull, self.draft = thread, pull, draft

    def _apply_pause(self, event: lifecycle.TicketPaused, timestamp: float) -> None:
        started_at, count = (self.pause.started_at, self.pause.count + 1) if self.pause else (timestamp, 1)
        started_at = min(started_at, timestamp)  # The clock may have stepped back.
        self.pause = Pause(event.reason, started_at, timestamp, timestamp + event.delay_seconds, count)
        self.spent.steps -= event.refunded_steps
        self.spent.seconds = max(self.spent.seconds - event.refunded_seconds, 0)
        self.latest = format_single_line(f"Paused: {event.reason}", 120)

    def _apply_stage_change(self, event: lifecycle.StageChanged, timestamp: float) -> None:
        was_running = self.stage in stages.RUNNING_STAGES
        self.stage = stages.get_next_stage(self.stage, event.move)
        if was_running != (self.stage in stages.RUNNING_STAGES):
            self.epoch += 1
            self.owner = event.owner
        if self.stage is not Stage.BLOCKED:
            self.need = None
        if self.stage not in stages.ACTIVE_STAGES:
            self.pause = None
        if event.move is Transition.REQUEUE:
            self.queued_at, self.urgent, self.status = timestamp, event.urgent, None
        # After a START, the reason for which the Ticket was queued no longer describes it.
        if event.reason or (event.move is Transition.START and not self.pause):
            self.latest = format_single_line(event.reason, 120)
