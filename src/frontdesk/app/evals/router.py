"""Evaluates the Router on labelled messages."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from copy import replace
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self, get_args

from msgspec import Struct
from pydantic import BeforeValidator, Field, model_validator

from frontdesk.core.base_model import StrictModel
from frontdesk.core.errors import FrontdeskError
from frontdesk.core.ports.models import ModelService, ModelSession, ModelSessionSpec
from frontdesk.core.ports.router import (
    MissingDecision,
    RouterAction,
    RouterCandidate,
    RouterDecision,
    RouterInput,
    RouterTicketSummary,
)
from frontdesk.core.routes import Route
from frontdesk.models.daily_cap import TicketlessMeter
from frontdesk.models.recording_meter import RecordingMeter
from frontdesk.router.route import route_triggers
from frontdesk.runtime.runtime import Runtime
from frontdesk.store import feedback

SAMPLE_CASES_PATH = Path(__file__).with_name("router_sample.jsonl")
ACTIONS: tuple[RouterAction, ...] = get_args(RouterAction)
UNDECIDED_ACTION = "undecided"
_MAX_CONCURRENCY = 4
_TRIGGER_ID = 1
"""The id of the only Trigger in a case's Router input."""


class RouterCaseTicket(StrictModel):
    """An existing Ticket in a case's context."""

    ticket: int
    title: str
    stage: str = "working"
    repo: str = ""
    sender: str = "sender"
    report: str = ""
    same_thread: bool = False


class RouterCase(StrictModel):
    """A message, its context and the expected decision."""

    text: Annotated[str, Field(pattern=r"\S")]
    action: Annotated[
        RouterAction, BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
    ]
    ticket: int | None = None
    repo: str | None = None
    sender: str = "sender"
    addressed: bool = True
    watch: str | None = None
    earlier: tuple[str, ...] = ()
    tickets: tuple[RouterCaseTicket, ...] = ()
    repos: dict[str, str] = Field(default_factory=lambda: {"app": ""})

    @model_validator(mode="after")
    def _validate_references(self) -> Self:
        if self.action in ("attach", "stop") and all(ticket.ticket != self.ticket for ticket in self.tickets):
            raise ValueError(f"{self.action} needs a `ticket` that is among `tickets`")
        if self.repo and self.repo not in self.repos:
            raise ValueError("`repo` must be among `repos`")
        return self

    def build_router_input(self) -> RouterInput:
        first_repo = next(iter(self.repos), "")
        ticket_summaries = tuple(
            RouterTicketSummary(repo=ticket.repo or first_repo, **ticket.model_dump(exclude={"same_thread", "repo"}))
            for ticket in self.tickets
        )
        candidate = RouterCandidate(
            trigger=_TRIGGER_ID,
            thread="chat",
            repo=first_repo if len(self.repos) == 1 else None,
            tickets=tuple(ticket.ticket for ticket in self.tickets if ticket.same_thread),
            **self.model_dump(include={"sender", "addressed", "text", "watch", "earlier"}),
        )
        return RouterInput(repos=self.repos, tickets=ticket_summaries, triggers=(candidate,))


class RouterCaseResult(Struct, frozen=True):
    """The expected and the actual decision for one case."""

    line: int
    text: str
    label: str
    decided: str
    right: bool
    detail: str


class Accuracy(Struct, frozen=True):
    """The count and fraction of correct decisions."""

    messages: int
    right: int
    accuracy: float | None


class RouterScore(Struct, frozen=True):
    """The results of one Route on all cases."""

    route: str
    overall: Accuracy
    actions: dict[str, Accuracy]
    confusion: dict[str, dict[str, int]]
    """By label, then by decision."""
    cost: float | None
    tokens: int
    wrong: list[RouterCaseResult]
    error: str | None
    """The error that ended the evaluation early."""


@dataclass(frozen=True)
class _MeteredModelService:
    """A model service that records every call on `meter`, and never escalates."""

    models: ModelService
    meter: RecordingMeter

    def open_session(self, spec: ModelSessionSpec) -> AbstractAsyncContextManager[ModelSession]:
        return self.models.open_session(replace(spec, meter=self.meter))

    def get_escalation_chain(self) -> tuple[Route, ...]:
        return ()


async def score_router(
    runtime: Runtime, cases: Mapping[int, RouterCase], model: Route, *, record_feedback: bool
) -> RouterScore:
    """Evaluate `model` on `cases`. With `record_feedback`, each result also counts in the ranking.

    An outage does not count against the model: it ends the evaluation, and the results so far are returned.
    """
    total_meter = RecordingMeter(TicketlessMeter(runtime.store, "eval"))
    pending_cases = iter(cases.items())
    results: list[RouterCaseResult] = []
    errors: list[FrontdeskError] = []

    async def evaluate_pending_cases() -> None:
        for line_number, case in pending_cases:
            case_meter = RecordingMeter(total_meter)
            try:
                case_models = _MeteredModelService(runtime.models, case_meter)
                decisions_by_trigger = await route_triggers(case_models, case.build_router_input(), model)
                decision = decisions_by_trigger[_TRIGGER_ID]
                if isinstance(decision, MissingDecision) and all(call.failure for call in case_meter.calls):
                    raise FrontdeskError(decision.reason)
            except FrontdeskError as error:
                errors.append(error)
            else:
                result = _grade_decision(line_number, case, decision)
                results.append(result)
                if record_feedback:
                    await runtime.store.write(feedback.record_feedback, model, "fast", result.right, origin="eval")
            if errors:
                return

    await asyncio.gather(*(evaluate_pending_cases() for _ in range(_MAX_CONCURRENCY)))
    results_by_label = {action: [result for result in results if result.label == action] for action in ACTIONS}
    return RouterScore(
        route=str(model),
        overall=_compute_accuracy(results),
        actions={label: _compute_accuracy(label_results) for label, label_results in results_by_label.items()},
        confusion={
            label: {
                action: sum(result.decided == action for result in label_results)
                for action in (*ACTIONS, UNDECIDED_ACTION)
            }
            for label, label_results in results_by_label.items()
        },
        cost=total_meter.cost,
        tokens=sum(call.usage.input + call.usage.output for call in total_meter.calls),
        wrong=sorted((result for result in results if not result.right), key=lambda result: result.line),
        error=str(errors[0]) if errors else None,
    )


def _grade_decision(line_number: int, case: RouterCase, decision: RouterDecision | MissingDecision) -> RouterCaseResult:
    """Compare `decision` with the action, Ticket and repository that `case` expects."""
    if isinstance(decision, MissingDecision):
        return RouterCaseResult(
            line_number, case.text, case.action, UNDECIDED_ACTION, right=False, detail=decision.reason
        )
    mismatch = ""
    if decision.action == case.action:
        if case.action in ("attach", "stop") and decision.ticket != case.ticket:
            mismatch = f"Ticket {decision.ticket}, not {case.ticket}"
        elif case.action == "accept" and case.repo and len(case.repos) > 1 and decision.repo != case.repo:
            mismatch = f"{decision.repo or 'no repository'}, not {case.repo}"
    is_correct = decision.action == case.action and not mismatch
    return RouterCaseResult(
        line_number, case.text, case.action, decision.action, is_correct, mismatch or decision.note or ""
    )


def _compute_accuracy(results: Sequence[RouterCaseResult]) -> Accuracy:
    correct_count = sum(result.right for result in results)
    return Accuracy(len(results), correct_count, correct_count / len(results) if results else None)
