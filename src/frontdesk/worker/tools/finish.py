"""The `finish` tool, and the conversion of its arguments to a Claim."""

import re
from typing import Any, Literal

from frontdesk.core.events.worker import WorkerConstraints
from frontdesk.core.model_output import has_textual_tool_call, remove_reasoning
from frontdesk.core.outcomes import ANSWER_PREFIX, Claim
from frontdesk.core.tasks import MAX_SUMMARY_CHARACTERS
from frontdesk.utils.text import truncate_text
from frontdesk.worker.context import WorkerContext
from frontdesk.worker.session import WorkerSession
from frontdesk.worker.tools.base import Tool, ToolError

_ANSWER_PREFIX_PATTERN = re.compile(rf"\A[\s*_#]*{ANSWER_PREFIX}[*_]*")


class Finish(Tool, frozen=True):
    """End the work. ok: files changed. answer: no change needed. failed: you cannot do it. blocked: summary
    asks a person a question. summary: one sentence. details: Markdown for the pull request, plan, review or answer."""

    status: Literal["ok", "answer", "failed", "blocked"]
    summary: str
    details: str = ""
    subject: str = ""

    @classmethod
    def adapt_arguments(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        """Drop unknown arguments: the Proof does not depend on what a model adds to its claim."""
        return cls.drop_unknown_arguments(arguments)

    def validate_call(self, context: WorkerContext) -> None:
        if any(has_textual_tool_call(remove_reasoning(text)) for text in (self.summary, self.details)):
            raise ToolError("summary or details contains tool call markup. Remove it, or quote it in backticks.")
        if not _normalize_text(self.summary):
            raise ToolError("summary is empty. Say in one sentence how the work ended.")
        if delegation_job_ids := [job.job for job in context.jobs.values() if job.tasks]:
            raise ToolError(
                f"The Tasks of job {delegation_job_ids[0]} are still running. Wait for them, or stop that job."
            )

    async def run(self, session: WorkerSession) -> str:
        return "Received."


def build_claim(
    status: Literal["ok", "answer", "failed", "blocked", "text"],
    summary: str,
    details: str,
    constraints: WorkerConstraints,
    subject: str = "",
) -> Claim:
    """Build a Claim from a `finish` status, or from the status "text" for a reply with no tool call.

    Tagged reasoning is removed. A `summary` longer than `MAX_SUMMARY_CHARACTERS` is moved to `details` in full.
    """
    is_success = status in ("ok", "answer", "text")
    is_declared_answer = status == "answer" or (
        is_success and bool(_ANSWER_PREFIX_PATTERN.match(remove_reasoning(summary)))
    )
    summary, details = _normalize_text(summary), _normalize_text(details)
    summary = summary or details
    if len(summary) > MAX_SUMMARY_CHARACTERS and summary != details:
        details = f"{summary}\n\n{details}".strip()
    short_summary = truncate_text(summary, MAX_SUMMARY_CHARACTERS)
    if is_success and constraints.mode != "change":
        return Claim("plan" if constraints.mode == "plan" else "answer", short_summary, details or summary)
    if status == "text" or is_declared_answer:
        return Claim("answer", short_summary, details, is_declared_answer)
    return Claim(
        status, short_summary, details, subject="" if has_textual_tool_call(subject) else _normalize_text(subject)
    )


def _normalize_text(text: str) -> str:
    return _ANSWER_PREFIX_PATTERN.sub("", remove_reasoning(text.replace("\0", ""))).strip()
