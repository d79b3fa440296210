"""Sends a batch of Triggers to the Router's model and validates its decisions."""

from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from frontdesk.core.model_messages import Response
from frontdesk.core.model_output import has_textual_tool_call, remove_reasoning
from frontdesk.core.ports.models import ModelService, ModelSessionSpec
from frontdesk.core.ports.router import MAX_NOTE_WORDS, MissingDecision, RouterDecision, RouterDecisions, RouterInput
from frontdesk.core.routes import ModelError, ModelFailureKind, Route
from frontdesk.router.prompt import ROUTE_TOOL, build_router_prompt
from frontdesk.utils.text import format_single_line, truncate_words

_BATCH_SPECIFIC_FAILURES = (ModelFailureKind.BAD_REQUEST, ModelFailureKind.CONTEXT_OVERFLOW)


class _RouteToolArguments(msgspec.Struct):
    decisions: list[Any]


async def route_triggers(
    models: ModelService, router_input: RouterInput, explicit_route: Route | None = None
) -> RouterDecisions:
    """Return a decision or a `MissingDecision` for every Trigger of `router_input`.

    Raises `ModelError` or `BudgetExceededError` if no model is available.
    """
    # The Router's loop notifies the senders and retries with backoff. An evaluation, which names its Route, does not.
    spec = ModelSessionSpec("router", explicit_route=explicit_route, is_interactive=explicit_route is None)
    try:
        async with models.open_session(spec) as session:
            return parse_decisions(router_input, await session.complete(build_router_prompt(router_input)))
    except ModelError as error:
        if error.failure not in _BATCH_SPECIFIC_FAILURES:
            raise
        return {candidate.trigger: MissingDecision(str(error)) for candidate in router_input.triggers}


def parse_decisions(router_input: RouterInput, response: Response) -> RouterDecisions:
    """Return the first valid decision in `response` for each Trigger of `router_input`."""
    # Each decision is parsed separately, so that an invalid one does not affect the others.
    missing = MissingDecision("The Router's reply held no valid decision.")
    decisions: RouterDecisions = {candidate.trigger: missing for candidate in router_input.triggers}
    for item in _extract_decision_items(response):
        try:
            decision = msgspec.convert(item, RouterDecision, strict=False)
        except msgspec.ValidationError:
            continue
        if isinstance(decisions.get(decision.trigger), MissingDecision):
            decisions[decision.trigger] = _validate_decision(router_input, decision)
    return decisions


def _extract_decision_items(response: Response) -> list[dict[str, object]]:
    """Return the raw decisions of the well-formed `route` calls in `response`."""
    if response.stop != "end":
        return []
    items = []
    for call in response.tool_calls:
        if call.name == ROUTE_TOOL.name:
            with suppress(msgspec.DecodeError):
                items += msgspec.json.decode(call.arguments, type=_RouteToolArguments).decisions
    # Models fill unused fields with empty strings.
    return [{key: value for key, value in item.items() if value != ""} for item in items if isinstance(item, dict)]


def _validate_decision(router_input: RouterInput, decision: RouterDecision) -> RouterDecision | MissingDecision:
    """Return `decision` with its text, note and repository normalized, or a `MissingDecision` if it is invalid."""
    if decision.action in ("attach", "stop") and all(
        summary.ticket != decision.ticket for summary in router_input.tickets
    ):
        return MissingDecision(f"The Router named an unknown Ticket ({decision.ticket}).")
    text = decision.text and remove_reasoning(decision.text)
    note = remove_reasoning(decision.note or "")
    if any(has_textual_tool_call(field, [ROUTE_TOOL.name]) for field in (text or "", note)):
        return MissingDecision("The Router's `text` or `note` contained tool call markup.")
    if decision.action == "answer" and not (text or "").strip():
        return MissingDecision("The Router's answer was empty.")
    repo = next((name for name in router_input.repos if name.casefold() == (decision.repo or "").casefold()), None)
    return replace(decision, repo=repo, text=text, note=truncate_words(format_single_line(note, 400), MAX_NOTE_WORDS))
