"""Converts a Ticket's events to timeline rows and to the details of each row."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from copy import replace
from dataclasses import dataclass
from functools import partial

import msgspec

from frontdesk.app.views.event_text import format_proof_lines, summarize_event
from frontdesk.core.events import Event, EventRecord, execution, lifecycle, pull_requests, reviews, worker
from frontdesk.core.mandates import Mandate
from frontdesk.core.model_messages import ToolCall, ToolResult
from frontdesk.core.stages import TRANSITIONS, Transition
from frontdesk.utils.text import format_count, format_single_line, truncate_text

_TOOL_ICONS = frozendict(
    {"shell": "shell", "job": "shell", "read": "read", "edit": "edit", "write": "edit", "delegate": "task"}
)
_OUTCOME_ICONS = frozendict({"ok": "done", "failed": "failed", "blocked": "blocked", "budget_exhausted": "budget"})
_EVENT_ICONS: Mapping[type[Event], str] = frozendict(
    {
        lifecycle.ApprovalGranted: "done",
        lifecycle.BudgetRaised: "budget",
        lifecycle.ReplyQueued: "speech",
        reviews.ReviewSubmitted: "speech",
        execution.ModelCalled: "failed",
        execution.AttemptEscalated: "up",
        execution.ProofRecorded: "proof",
        execution.AttemptRetried: "route",
        execution.RouteSelected: "route",
        worker.JobBackgrounded: "queued",
        worker.ContextStarted: "read",
        worker.TaskDelegated: "task",
        worker.InboxMessageRead: "intake",
        worker.JobEnded: "shell",
        worker.TaskCompleted: "task",
        worker.TeamMessageSent: "speech",
        worker.ContextSummarized: "read",
        pull_requests.CiCompleted: "proof",
        pull_requests.PullRequestPublished: "in_review",
        pull_requests.CommitPushed: "up",
    }
)


@dataclass(frozen=True)
class TimelineRow:
    """A row of the timeline. `tone` is a CSS class."""

    key: str
    task: str
    timestamp: float
    icon: str
    label: str
    text: str = ""
    tone: str = ""
    message_markdown: str = ""
    """A message that is shown in full."""
    details_path: str = ""
    """The URL suffix of the row's details. It changes with them, which makes the browser reload them."""
    is_code: bool = False

    @property
    def task_label(self) -> str:
        return _get_agent_name(self.task) or self.task


@dataclass(frozen=True)
class DetailBlock:
    """A labelled block of text in an expanded row."""

    label: str
    text: str = ""
    is_diff: bool = False


def build_timeline_rows(
    records: Sequence[EventRecord], following_records: Sequence[EventRecord], mandate: Mandate, *, is_running: bool
) -> list[TimelineRow]:
    """Build the rows for `records`.

    `following_records` are read only for the results of the last tool calls. Unless `is_running`, a call without a
    result is shown as stopped.
    """
    results = _index_tool_results([*records, *following_records])
    rows = [row for record in records for row in _build_event_rows(record, results.get(record.id, {}), mandate)]
    if is_running:
        return rows
    return [replace(row, icon="stopped") if row.icon == "working" else row for row in rows]


def build_detail_blocks(records: Sequence[EventRecord], call_index: int) -> list[DetailBlock]:
    """Build the details of the first of `records`. For a model response, `call_index` selects the tool call."""
    match records[0].event:
        case worker.ModelResponded(response) if call_index < len(response.tool_calls):
            tool_call = response.tool_calls[call_index]
            result = _index_tool_results(records)[records[0].id].get(tool_call.id)
            if result:
                result_block = DetailBlock("Error" if result.is_error else "Result", result.text)
            else:
                result_block = DetailBlock("No result yet")
            return [*_build_argument_blocks(tool_call), result_block]
        case worker.ContextStarted(system, _, text):
            return [DetailBlock("Instructions", system), DetailBlock("Brief", text)]
        case worker.TaskDelegated(envelope=envelope) | worker.TaskCompleted(envelope=envelope):
            return [DetailBlock("", msgspec.json.format(envelope))]
        case execution.ProofRecorded(proof):
            output_blocks = [DetailBlock(check.command, check.output_tail) for check in proof.checks]
            if not output_blocks:
                output_blocks = [DetailBlock("", proof.feedback)]
            return [DetailBlock("", "\n".join([proof.reason, *format_proof_lines(proof)])), *output_blocks]
        case execution.AttemptEscalated(account=account):
            return [DetailBlock("", account)]
        case execution.ObjectionRaised(reason, command, _, path, content):
            return [DetailBlock("", reason), DetailBlock(path, content), DetailBlock("Command", command)]
        case event:
            summary = summarize_event(event)
            return [DetailBlock("", summary.text)] if summary else []


def _get_agent_name(task: str) -> str | None:
    """Return the name of the agent that logs its events under `task`, or None for the Worker and its Tasks."""
    return {"verify": "Verifier", "setup": "Setup agent"}.get(task.partition("/")[0])


def _index_tool_results(records: Sequence[EventRecord]) -> dict[int, dict[str, ToolResult]]:
    """Return the tool results in `records`, keyed by the response's event id and then by call id."""
    # Some models reuse a call id, so a result is assigned to the latest response of its Task.
    results: dict[int, dict[str, ToolResult]] = {}
    latest_by_task: dict[str, dict[str, ToolResult]] = {}
    for record in records:
        if isinstance(record.event, worker.ModelResponded):
            results[record.id] = latest_by_task[record.task] = {}
        elif isinstance(record.event, worker.ToolCompleted) and record.task in latest_by_task:
            latest_by_task[record.task][record.event.result.call_id] = record.event.result
    return results


def _build_event_rows(
    record: EventRecord, results: Mapping[str, ToolResult], mandate: Mandate
) -> Iterator[TimelineRow]:
    """Yield the rows for `record`. `results` holds the results of its tool calls by call id."""
    make_row = partial(TimelineRow, str(record.id), record.task, record.timestamp)
    if isinstance(record.event, worker.ModelResponded):
        response = record.event.response
        if response.text.strip() and response.tool_calls:
            yield make_row("dot", "", truncate_text(response.text.strip(), 1_000))
        elif response.text.strip() and not record.task.startswith("ask/"):
            # The reply to a side question is omitted here, because its SideQuestionAnswered event repeats it.
            speaker = _get_agent_name(record.task) or "Worker"
            yield make_row("speech", speaker, record.task, message_markdown=response.text)
        for call_index, call in enumerate(response.tool_calls):
            yield _build_tool_call_row(record, call_index, call, results.get(call.id))
    if not (summary := summarize_event(record.event)):
        return
    match record.event:
        case lifecycle.TicketOpened(sender=sender, thread=thread):
            yield make_row(
                "speech", str(sender), f"asked on {thread.source}", message_markdown=truncate_text(mandate.text, 4_000)
            )
        case worker.InboxMessageRead(message) if message.sender:
            yield make_row(
                "speech",
                str(message.sender),
                f"on {message.thread.source}" if message.thread else "",
                message_markdown=message.text,
            )
        case worker.ContextStarted() if record.task.startswith("ask/"):
            pass  # The context of a side question is a transcript of the rows above it.
        case worker.SideQuestionAnswered(question, answer):
            yield make_row("speech", summary.label, format_single_line(question, 200), message_markdown=answer)
        case execution.OutcomeRecorded(outcome):
            yield make_row(
                _OUTCOME_ICONS[outcome.status], summary.label, "", summary.tone, message_markdown=summary.text
            )
        case lifecycle.StageChanged(Transition.START):
            yield make_row("nodes", "", summary.text)
        case lifecycle.StageChanged(transition):
            stage = TRANSITIONS[transition][1]
            yield make_row(stage, summary.label, summary.text, stage)
        case event:
            text = format_single_line(summary.text, 200) if summary.is_collapsible else summary.text
            details_path = str(record.id) if summary.is_collapsible else ""
            yield make_row(
                _EVENT_ICONS.get(type(event), "dot"), summary.label, text, summary.tone, details_path=details_path
            )


def _build_tool_call_row(
    record: EventRecord, call_index: int, call: ToolCall, result: ToolResult | None
) -> TimelineRow:
    arguments = _parse_arguments(call)
    subject_names = ("command", "path", "page", "summary", "text", "goal")
    subject = next((str(arguments[name]) for name in subject_names if name in arguments), "")
    if call.name == "submit_tests" and isinstance(tests := arguments.get("tests"), list):
        subject = format_count(len(tests), "test")
    return TimelineRow(
        f"{record.id}-{call_index}",
        record.task,
        record.timestamp,
        _TOOL_ICONS.get(call.name, "dot") if result else "working",
        format_single_line(call.name, 40),
        format_single_line(subject or call.arguments, 200),
        "bad" if result and result.is_error else "",
        details_path=f"{record.id}?call={call_index}" + ("" if result else "&running"),
        is_code="command" in arguments or "path" in arguments,
    )


def _parse_arguments(call: ToolCall) -> dict[str, object]:
    """Decode the arguments of `call`. Text that is not a JSON object is returned under the key "arguments"."""
    try:
        return msgspec.json.decode(call.arguments, type=dict[str, object])
    except msgspec.DecodeError, RecursionError:
        return {"arguments": call.arguments}


def _build_argument_blocks(call: ToolCall) -> Iterator[DetailBlock]:
    """Yield one block per argument of `call`, or a single diff for an `edit` call."""
    arguments = _parse_arguments(call)
    old, new = arguments.get("old"), arguments.get("new")
    if call.name == "edit" and isinstance(old, str) and isinstance(new, str):
        lines = list(difflib.unified_diff(old.splitlines()[:2_000], new.splitlines()[:2_000], lineterm="", n=20))
        yield DetailBlock(str(arguments.get("path", "")), "\n".join(lines[3:]), is_diff=True)
        return
    for name, value in arguments.items():
        yield DetailBlock(
            name, value if isinstance(value, str) else msgspec.json.format(msgspec.json.encode(value)).decode()
        )
