"""The loop's decisions, as pure functions of the context, so that a replay can repeat them."""

import re
from typing import Literal

from msgspec.structs import replace

from frontdesk.core.errors import format_suggestion
from frontdesk.core.events.worker import ClaimSubmitted, InstructionAdded
from frontdesk.core.model_messages import ToolCall
from frontdesk.core.model_output import has_textual_tool_call
from frontdesk.core.outcomes import Claim
from frontdesk.core.routes import ModelError, ModelFailureKind
from frontdesk.core.settings.worker import WorkerSettings
from frontdesk.core.tool_calls import resolve_tool_name
from frontdesk.utils.text import format_single_line
from frontdesk.worker import prompts
from frontdesk.worker.context import WorkerContext
from frontdesk.worker.tools import Tool, ToolError, get_tool_types, parse_tool_call
from frontdesk.worker.tools.finish import Finish, build_claim
from frontdesk.worker.tools.verifier import SubmitTests

WARNING_MESSAGES = frozendict(
    {
        "cut off": "Your reply was cut off. Be brief.",
        "last step": "One step is left: use it to call finish.",
        "last verifier step": "One step is left: use it to call submit_tests.",
        "last setup step": "One step is left: use it to call submit_commands or give_up.",
        "no proposal": "A reply in plain text proposes nothing. Call submit_commands or give_up.",
        "no submission": "A reply in plain text is no report. Call submit_tests, with no tests if you have none.",
        "repeating": "You are repeating yourself, with the same results. Try another way, or finish as failed.",
        "textual tool call": prompts.TEXTUAL_TOOL_CALL,
    }
)
_PLAIN_TEXT_TOPICS = frozendict(verify="no submission", setup="no proposal")
_LAST_STEP_TOPICS = frozendict(verify="last verifier step", setup="last setup step")
ESCALATION_THRESHOLD_EVENT = ClaimSubmitted(Claim("out_of_steps", "This model has used its share of the budget."))
_REPEAT_WARNING_THRESHOLD = 2
_MAX_CONSECUTIVE_REPEATS = 7
_MAX_CONSECUTIVE_REJECTED_STEPS = 5
_UNUSABLE_MODEL_SUMMARY = "The model cannot use the tools."
_WAIT_REPLY_PATTERN = re.compile(r"\W*(still\W+)?wait(ing)?\b", re.IGNORECASE)
_EXPLICIT_WAIT_REMINDER_FACTOR = 20
# Servers reject a request with tools for a model that has none, or a reply whose call they cannot parse.
_TOOL_FAILURE_PATTERN = re.compile(
    r"(support|enabl)\w* .{0,20}(tool|function)|(tool|function)[^.]{0,40}(not (support|enabl)|unsupported)"
    r"|tool.choice.{0,3} requires|tool_use_failed|failed to (call a function|parse tool)|tool call validation failed",
    re.IGNORECASE,
)


def validate_tool_call(context: WorkerContext, call: ToolCall) -> Tool:
    """Return the tool for `call`, or raise ToolError with the rejection message for the model."""
    if context.last_response.stop != "end":
        raise ToolError("Not run: your reply was cut off. Send it again, with long content in smaller parts.")
    if _find_final_claim(context):
        raise ToolError("Not run: an earlier call ended the work.")
    if call.name not in context.tool_names:
        call = replace(call, name=resolve_tool_name(call.name, context.tool_names))
    if call.name not in context.tool_names:
        name, hint = format_single_line(call.name), format_suggestion(call.name[:80], context.tool_names)
        raise ToolError(f"You have no tool {name!r}{hint}. Yours are: {', '.join(context.tool_names)}.")
    tool = parse_tool_call(call, get_tool_types(context.constraints))
    tool.validate_call(context)
    return tool


def decide_step_result(context: WorkerContext) -> ClaimSubmitted | InstructionAdded | None:
    """Return the claim or warning that follows the last response, or None to continue.

    Every tool call of that response must already have its result.
    """
    response, mode = context.last_response, context.constraints.mode
    if claim := _find_final_claim(context):
        return ClaimSubmitted(claim)
    is_textual_call = not response.tool_calls and has_textual_tool_call(response.text, context.tool_names)
    if response.stop == "refusal":
        reason = "" if is_textual_call else response.text
        return ClaimSubmitted(build_claim("failed", f"The model refused. {reason}".strip(), "", context.constraints))
    if not response.tool_calls and response.stop == "end" and response.text.strip() and not is_textual_call:
        # After an attempted edit, plain text reports on that edit, so it is a claim.
        status: Literal["ok", "text"] = "ok" if context.has_attempted_edit else "text"
        follows_reminder = context.job_reminder_turn == context.turn_count
        if context.jobs and (not follows_reminder or _WAIT_REPLY_PATTERN.match(response.text)):
            return None
        has_next_step = context.step_count != context.constraints.max_steps
        if (topic := _PLAIN_TEXT_TOPICS.get(mode)) and has_next_step and topic not in context.instruction_topics:
            return _build_warning(topic)
        return ClaimSubmitted(build_claim(status, response.text, response.text, context.constraints))
    if context.loop_detector.consecutive_repeats >= _MAX_CONSECUTIVE_REPEATS:
        return ClaimSubmitted(Claim("circling", "The Worker kept repeating the same steps with the same results."))
    if context.tool_results and context.loop_detector.consecutive_rejected_steps >= _MAX_CONSECUTIVE_REJECTED_STEPS:
        summary = f"Every tool call was rejected in {_MAX_CONSECUTIVE_REJECTED_STEPS} consecutive steps."
        return ClaimSubmitted(Claim("circling", summary, f"The last error: {context.tool_results[-1][1].result.text}"))
    if context.constraints.max_steps is not None and context.step_count >= context.constraints.max_steps:
        return ClaimSubmitted(Claim("out_of_steps", f"The Task used its {context.constraints.max_steps} steps."))
    if not response.tool_calls and response.stop == "length":
        return _build_warning("cut off")
    if is_textual_call:
        return _build_warning("textual tool call")
    if context.constraints.max_steps == context.step_count + 1:
        return _build_warning(_LAST_STEP_TOPICS.get(mode, "last step"))
    # Warn only in the step whose calls crossed the threshold.
    excess_repeats = context.loop_detector.consecutive_repeats - _REPEAT_WARNING_THRESHOLD
    if 0 <= excess_repeats < len(response.tool_calls):
        return _build_warning("repeating")
    return None


def get_job_reminder_delay(context: WorkerContext, settings: WorkerSettings) -> float | None:
    """Return the seconds to wait for the running jobs before a reminder, or None if Tasks are among them."""
    if any(job.tasks for job in context.jobs.values()):
        return None
    is_explicit_wait = _WAIT_REPLY_PATTERN.match(context.last_response.text)
    return settings.remind_after * (_EXPLICIT_WAIT_REMINDER_FACTOR if is_explicit_wait else 1)


def build_unusable_model_claim(error: ModelError) -> ClaimSubmitted | None:
    """Return the claim that ends the attempt if `error` shows that the model cannot work with tools."""
    is_rejection = error.failure in (ModelFailureKind.BAD_REQUEST, ModelFailureKind.MODEL_UNUSABLE)
    if error.failure is ModelFailureKind.EMPTY or (is_rejection and _TOOL_FAILURE_PATTERN.search(str(error))):
        return ClaimSubmitted(Claim("circling", _UNUSABLE_MODEL_SUMMARY, str(error)))
    return None


def is_external_claim(event: object) -> bool:
    """Return whether `event` is a claim caused by the budget or a failed call, which the context does not show."""
    return event == ESCALATION_THRESHOLD_EVENT or (
        isinstance(event, ClaimSubmitted)
        and (event.claim.status, event.claim.summary) == ("circling", _UNUSABLE_MODEL_SUMMARY)
    )


def find_submission(context: WorkerContext) -> SubmitTests | None:
    """Return the Verifier's accepted `submit_tests` call in the last response, if any."""
    for call, completion in context.tool_results:
        is_accepted = call.name == "submit_tests" and not completion.result.is_error
        if is_accepted and isinstance(tool := parse_tool_call(call, get_tool_types(context.constraints)), SubmitTests):
            return tool
    return None


def _build_warning(topic: str) -> InstructionAdded:
    return InstructionAdded(WARNING_MESSAGES[topic], topic)


def _find_final_claim(context: WorkerContext) -> Claim | None:
    """Return the claim of a successful `finish` call, or a blocked claim if a Task called a tool that it lacks."""
    if context.constraints.mode == "verify":
        return Claim("ok", "The Verifier submitted its report.") if find_submission(context) else None
    if context.constraints.mode == "setup":
        completed_names = {call.name for call, completion in context.tool_results if not completion.result.is_error}
        return Claim("ok", "The setup agent ended.") if completed_names & {"submit_commands", "give_up"} else None
    for call, completion in context.tool_results:
        if (
            call.name == "finish"
            and not completion.result.is_error
            and isinstance(tool := parse_tool_call(call), Finish)
        ):
            return build_claim(tool.status, tool.summary, tool.details, context.constraints, tool.subject)
        if context.constraints.depth and call.name not in context.tool_names and context.last_response.stop == "end":
            return Claim("blocked", f"The Task called {format_single_line(call.name)!r}, which is not among its tools.")
    return None
