"""Formats a Ticket's events for the terminal and for the dashboard's timeline."""

from typing import Literal

from msgspec import Struct

from frontdesk.core.budget import BudgetLimits
from frontdesk.core.events import Event, candidates, execution, lifecycle, pull_requests, reviews, screenshots, worker
from frontdesk.core.proofs import Proof
from frontdesk.core.stages import Transition
from frontdesk.utils.text import format_cost, format_count, format_single_line

Tone = Literal["", "good", "info", "warn", "bad"]
_TONES: frozendict[str, Tone] = frozendict(ok="good", proved="good", passed="good", failed="bad", cannot_run="bad")
_AUTHOR_LABELS = frozendict(ci="CI", proof="Proof")
_ROUTE_CHANGE_LABELS = frozendict(switched="Switched to", resumed="Resumed on", escalated="Escalated to")
# Route, Proof and outcome events already report the other transitions.
_TRANSITION_LABELS = frozendict(
    {
        Transition.STOP: "Stopped",
        Transition.RELEASE: "Queued again",
        Transition.MERGE: "Merged",
        Transition.CLOSE: "Closed",
    }
)
ANSWER_LABEL = "Answer (nothing changed, unverified)"
OUTCOME_LABELS = frozendict(ok="Done", failed="Failed", blocked="Needs you", budget_exhausted="Out of budget")
_REPRODUCTION_LABELS = frozendict(
    {
        "reproduced": "the new tests fail on the base",
        "passes_on_base": "not reproduced: the new tests pass on the base too",
        "no_new_test": "not reproduced: no new test",
    }
)
_VERBOSE_ONLY_EVENTS = (
    lifecycle.TicketOpened,
    lifecycle.StageChanged,
    lifecycle.ReplyQueued,
    execution.OutcomeRecorded,
    pull_requests.CommitPushed,
    worker.ContextStarted,
    worker.InstructionAdded,
    worker.ContextSummarized,
    worker.TeamMessageSent,
    worker.SideQuestionAnswered,
)
"""Omitted from the live progress output."""


class EventSummary(Struct, frozen=True):
    """An event's label, text and display style."""

    label: str
    text: str = ""
    tone: Tone = ""
    is_collapsible: bool = False
    """Whether `text` may exceed one line, in which case an overview truncates it."""


def format_event(event: Event, *, verbose: bool = False) -> str | None:
    """Return `event` as short text, or None if it is omitted. `verbose` includes details, untruncated."""

    def format_text(text: str) -> str:
        return text.rstrip() if verbose else format_single_line(text, 160)

    match event:
        case worker.ModelResponded(response):
            texts = [response.text] if response.text and (verbose or not response.tool_calls) else []
            return "\n".join(map(format_text, [*texts, *(call.summary for call in response.tool_calls)])) or None
        case worker.ToolCompleted(result):
            return format_text(result.text) if verbose else None
    event_summary = summarize_event(event) if verbose or not isinstance(event, _VERBOSE_ONLY_EVENTS) else None
    if event_summary is None:
        return None
    text = format_text(event_summary.text) if event_summary.is_collapsible else event_summary.text
    return ": ".join(filter(None, (event_summary.label, text)))


def summarize_event(event: Event) -> EventSummary | None:
    """Return the summary of `event`, or None for model responses, tool results and bookkeeping events."""
    match event:
        case lifecycle.TicketOpened():
            return EventSummary(f"Opened by {event.sender} on {event.repo}")
        case lifecycle.StageChanged(Transition.RELEASE, ""):
            return None  # A transfer between nodes, or a pause.
        case lifecycle.StageChanged(transition, reason) if transition in _TRANSITION_LABELS or (
            transition is Transition.START and reason
        ):
            return EventSummary(_TRANSITION_LABELS.get(transition, ""), reason)
        case lifecycle.TicketPaused(reason, delay_seconds):
            return EventSummary(f"Paused, retrying in {delay_seconds:.0f} s", reason, "warn")
        case lifecycle.ApprovalGranted(person):
            return EventSummary(f"Approved by {person}", tone="good")
        case reviews.ReviewSubmitted(person, commit=commit, comments=comments):
            return EventSummary(f"{person} reviewed {commit[:8]}", format_count(len(comments), "line comment"))
        case lifecycle.BudgetRaised(person, increase):
            return EventSummary(f"Budget raised by {person}", _format_budget_increase(increase))
        case lifecycle.ReplyQueued(thread, text):
            return EventSummary(f"Reply on {thread.source}", text, is_collapsible=True)
        case execution.NoticeLogged(text, warning):
            return EventSummary("Warning", text, "warn") if warning else EventSummary("", text)
        case execution.RouteSelected(route, "first"):
            return EventSummary("Route", str(route))
        case execution.RouteSelected(route, reason, explanation):
            return EventSummary(f"{_ROUTE_CHANGE_LABELS[reason]} {route}", explanation, "info")
        case execution.ModelCalled(call) if call.failure:
            return EventSummary("Call failed", f"{call.route} · {_format_identifier(call.failure)}", "bad")
        case execution.ProofRecorded(proof):
            text = f"{format_verdict(proof)}. {proof.reason}"
            return EventSummary(f"Proof of {proof.commit[:8]}", text, _get_tone(proof.verdict), is_collapsible=True)
        case screenshots.PagesCaptured(_, commit, pages):
            text = ", ".join(f"{page.name} {page.status}" for page in pages) + (", with errors" * event.has_errors)
            return EventSummary(f"Screenshots of {commit[:8]}", text, "warn" if event.has_errors else "")
        case execution.Invalidated(reason):
            return EventSummary("Proof out of date", reason, "warn")
        case execution.ObjectionRaised(explanation, _, upheld):
            return EventSummary(
                f"Second opinion, {'upheld' if upheld else 'not upheld'}", explanation, is_collapsible=True
            )
        case execution.AttemptRetried(feedback):
            return EventSummary("Back to the Worker", feedback, is_collapsible=True)
        case execution.AttemptEscalated(route):
            return EventSummary(f"Escalating to {route}", tone="warn", is_collapsible=True)
        case candidates.CandidatesStarted(routes):
            return EventSummary(f"Starting {len(routes)} candidates", ", ".join(map(str, routes)), "info")
        case candidates.CandidateLoaded(task, route):
            return EventSummary(f"Evaluating {task}", str(route), "info")
        case candidates.CandidateSelected(number, count):
            return EventSummary(f"Selected candidate {number}", f"the best of {count}", "info")
        case execution.OutcomeRecorded(outcome):
            text = f"{outcome.summary}\n\n{outcome.details}"
            if outcome.is_answer:
                return EventSummary(ANSWER_LABEL, text, is_collapsible=True)
            return EventSummary(OUTCOME_LABELS[outcome.status], text, _get_tone(outcome.status), is_collapsible=True)
        case worker.AcpSessionStarted(agent):
            return EventSummary("Agent", agent)
        case worker.ContextStarted(text=text):
            return EventSummary("Context started", text, is_collapsible=True)
        case worker.InstructionAdded(text):
            return EventSummary("Instruction", text, is_collapsible=True)
        case worker.InboxMessageRead(message):
            return EventSummary(
                f"Message from {message.sender or _AUTHOR_LABELS.get(message.kind, 'the desk')}",
                message.text,
                is_collapsible=True,
            )
        case worker.JobBackgrounded(job_id, command):
            return EventSummary(f"Job {job_id} continues in the background", command, is_collapsible=True)
        case worker.JobEnded(job_id, text, failed):
            # The stored text is addressed to the Worker, and starts by naming the job.
            text = text.removeprefix(f"Job {job_id}").removeprefix(" ended").lstrip(": ")
            return EventSummary(f"Job {job_id} ended", text, "bad" if failed else "", is_collapsible=True)
        case worker.ContextSummarized(text):
            return EventSummary("Context summarised", text, is_collapsible=True)
        case worker.TaskDelegated(task_id, role, goal):
            return EventSummary(f"Task {task_id} ({role})", goal, "info", is_collapsible=True)
        case worker.TaskCompleted(task_id, status, summary):
            return EventSummary(
                f"Task {task_id} ended {_format_identifier(status)}", summary, _get_tone(status), is_collapsible=True
            )
        case worker.TeamMessageSent(sender, recipient, text):
            return EventSummary(f"{sender} to {recipient}", text, is_collapsible=True)
        case worker.SideQuestionAnswered(question, answer, person):
            return EventSummary(
                f"{person} asked" if person else "Asked", f"{question}\n\n{answer}", is_collapsible=True
            )
        case pull_requests.CommitPushed(commit):
            return EventSummary(f"Pushed {commit[:8]}")
        case pull_requests.PullRequestPublished(_, pull, draft):
            return EventSummary("Draft pull request" if draft else "Pull request", pull.url, "info")
        case pull_requests.CiCompleted(_, result, text):
            return EventSummary("CI", text, _get_tone(result))
        case (
            pull_requests.PublishRejected(text=text)
            | pull_requests.ExternalPushDetected(text=text)
            | pull_requests.FixRoundStarted(text=text)
        ):
            return EventSummary("", text, is_collapsible=True)
    return None


def _format_budget_increase(increase: BudgetLimits) -> str:
    amounts = (
        (increase.cost, format_cost(increase.cost)),
        (increase.steps, format_count(increase.steps, "step")),
        (increase.tokens, format_count(increase.tokens, "token")),
        (increase.seconds, f"{increase.seconds / 60:.4g} min"),
    )
    return ", ".join(text for amount, text in amounts if amount)


def _get_tone(result: str) -> Tone:
    return _TONES.get(result, "warn")


def _format_identifier(name: str) -> str:
    return name.replace("_", " ")


def format_verdict(proof: Proof) -> str:
    return _format_identifier(proof.verdict)


def format_proof_lines(proof: Proof) -> list[str]:
    """Return the evidence for the verdict of `proof`, one item per line."""
    lines = [
        f"$ {check.command}: exit {check.exit_code} in {check.seconds:.1f} s" + (" (flaky)" if check.flaky else "")
        for check in proof.checks
    ]
    lines += [f"fails on the base too: {test}" for check in proof.checks for test in check.known_failures]
    lines += [f"touches existing tests: {path}" for path in proof.changed_tests]
    if proof.uncovered:
        lines.append(format_single_line(f"no check covers: {', '.join(proof.uncovered)}", 300))
    if proof.reproduction in _REPRODUCTION_LABELS and not proof.evidence:
        lines.append(_REPRODUCTION_LABELS[proof.reproduction])
    return lines
