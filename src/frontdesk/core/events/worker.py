"""Events for a Worker's inputs and actions, from which its model context is rebuilt."""

from typing import Literal

from msgspec import Struct

from frontdesk.core.events.base import Event
from frontdesk.core.inbox import InboxMessage
from frontdesk.core.model_messages import Image, ModelMessage, Response, ToolResult, ToolSpec
from frontdesk.core.outcomes import Claim


class WorkerConstraints(Struct, frozen=True, omit_defaults=True):
    """The permissions and limits of a Worker or Task. They are logged so that a replay applies the same ones."""

    paths: tuple[str, ...] = ("**",)
    mode: Literal["change", "plan", "read", "verify", "setup"] = "change"
    depth: int = 0
    """0 for the Ticket's own Worker, 1 for its Tasks, and so on."""
    max_steps: int | None = None
    max_output_bytes: int | None = None
    reports_findings: bool = False
    """In the mode `verify`, the report is a list of findings."""


class ContextStarted(Event, frozen=True):
    """A new model context started."""

    KIND = "Briefed"

    system: str
    tools: tuple[ToolSpec, ...]
    text: str
    terms: WorkerConstraints = WorkerConstraints()
    images: tuple[Image, ...] = ()
    inherited: tuple[ModelMessage, ...] = ()
    """For a fork: the slice of its parent's context that comes before `text`."""
    first_output: int = 0
    """The index of the first tool output, chosen so that inherited output references do not collide."""


class ToolsChanged(Event, frozen=True):
    """The context continues with new constraints, after a plan approval or for a team member's next Task."""

    KIND = "Equipped"

    tools: tuple[ToolSpec, ...]
    terms: WorkerConstraints


class ContextRouteSet(Event, frozen=True):
    """The context is now sent to `route`, whose context window is `window` tokens."""

    KIND = "Placed"

    route: str
    window: int


class InstructionAdded(Event, frozen=True):
    """The program added an instruction to the context."""

    KIND = "Told"

    text: str
    topic: str = ""
    """The deduplication key of an instruction that is added only once."""
    images: tuple[Image, ...] = ()
    kept: bool = False
    """True if the instruction is kept verbatim when the context is summarized."""


class InboxMessageRead(Event, frozen=True):
    """A message moved from the inbox to the context."""

    KIND = "Heard"

    note: InboxMessage


class InboxMessageReplayed(Event, frozen=True):
    """An inbox message that was read before this context started was added to it."""

    KIND = "Recalled"

    note: InboxMessage


class ModelResponded(Event, frozen=True):
    """The model returned `response`."""

    KIND = "Replied"

    response: Response


class ToolCompleted(Event, frozen=True):
    """A tool call returned `result`."""

    KIND = "Returned"

    result: ToolResult
    refused: bool = False
    """True if a rule rejected the call, so the tool did not run."""
    cut_short: bool = False
    """True if a stop or a crash interrupted the call."""


class JobBackgrounded(Event, frozen=True):
    """A running command or delegation became the background job with the id `job`."""

    KIND = "Backgrounded"

    job: int
    command: str
    tasks: bool = False
    """True for a `delegate` call, False for a command."""


class JobEnded(Event, frozen=True):
    """The background job with the id `job` ended."""

    KIND = "JobEnded"

    job: int
    text: str
    failed: bool = False


class ToolOutputsPruned(Event, frozen=True):
    """The tool outputs up to index `through` were replaced with references."""

    KIND = "Cleared"

    through: int
    overflow: bool = False
    """The provider refused the context as too long."""


class ContextSummarized(Event, frozen=True):
    """All but the last `turns_kept` turns were replaced with the summary `text`."""

    KIND = "Summarised"

    text: str
    turns_kept: int
    overflow: bool = False


class TeamMessageSent(Event, frozen=True):
    """A team member sent a message to another member."""

    KIND = "Sent"

    sender: str
    to: str
    text: str


class TeamMessageReceived(Event, frozen=True):
    """A team member read its next message."""

    KIND = "Received"

    sender: str
    text: str


class AcpSessionStarted(Event, frozen=True):
    """An external agent started an ACP session, in which it manages its own context."""

    KIND = "Engaged"

    agent: str
    session: str


class ClaimSubmitted(Event, frozen=True):
    """The Worker ended its attempt with `claim`."""

    KIND = "Claimed"

    claim: Claim


class TaskDelegated(Event, frozen=True):
    """The Worker delegated a Task."""

    KIND = "Delegated"

    task_id: str
    """The value of `EventRecord.task` in the Task's own events."""
    role: str
    goal: str
    envelope: str
    """The Task, as JSON."""


class TaskCompleted(Event, frozen=True):
    """A delegated Task returned its Result."""

    KIND = "Reported"

    task_id: str
    status: str
    summary: str
    envelope: str
    """The Result, as JSON."""


class SideQuestionAnswered(Event, frozen=True):
    """A fork answered a side question. The Worker never sees it."""

    KIND = "Answered"

    question: str
    text: str
    by: str = ""
