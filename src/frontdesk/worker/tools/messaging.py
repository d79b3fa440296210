"""The tools that send messages: `say` to users, `hand_back` and `propose_rule` to the desk, and `message`."""

from frontdesk.core.errors import format_suggestion
from frontdesk.core.events.worker import TeamMessageSent
from frontdesk.core.model_output import has_textual_tool_call, remove_reasoning
from frontdesk.core.ports.agent import WorkerCallbacks
from frontdesk.core.review_rules import RULES_PATH, RuleRejectedError, append_rule
from frontdesk.worker.context import WorkerContext
from frontdesk.worker.session import WorkerSession
from frontdesk.worker.tools.base import Tool, ToolError

_MAX_TEXT_CHARACTERS = 4_000


class _TextTool(Tool, frozen=True):
    text: str

    def validate_call(self, context: WorkerContext) -> None:
        if not self.text.strip() or len(self.text) > _MAX_TEXT_CHARACTERS or "\0" in self.text:
            raise ToolError(f"text must have 1 to {_MAX_TEXT_CHARACTERS:,} characters, and no NUL.")
        if remove_reasoning(self.text) != self.text or has_textual_tool_call(self.text):
            raise ToolError(
                "text contains reasoning tags or tool call markup. Remove them, or quote them in backticks."
            )


class Say(_TextTool, frozen=True):
    """Answer a person in one sentence while you work. No progress reports. under: a review comment's [id]."""

    under: str = ""

    def validate_call(self, context: WorkerContext) -> None:
        _TextTool.validate_call(self, context)
        if self.under and self.under not in context.review_comment_ids:
            raise ToolError(
                f"No review comment has that id. Known: {', '.join(context.review_comment_ids[-20:]) or 'none'}."
            )

    async def run(self, session: WorkerSession) -> str:
        await _get_callbacks(session).send_reply(self.text, self.under)
        return "Sent."


class HandBack(_TextTool, frozen=True):
    """Pass an unrelated request to the desk, verbatim."""

    async def run(self, session: WorkerSession) -> str:
        await _get_callbacks(session).hand_back_work(self.text)
        return "Handed back. Go on with your own work."


class ProposeRule(Tool, frozen=True):
    """When a reviewer states a rule for all future work, not only this change, propose it for AGENTS.md in a separate
    pull request. Skip rules that AGENTS.md covers. rule: one imperative sentence. quote: their words, verbatim."""

    rule: str
    quote: str

    async def run(self, session: WorkerSession) -> str:
        rule = self.rule.strip()
        try:
            # This rejects a duplicate before a Ticket is opened for it.
            append_rule(await session.run_context.workspace.read_base_file(RULES_PATH) or b"", rule)
            ticket_id = await _get_callbacks(session).propose_rule(rule, self.quote)
        except RuleRejectedError as error:
            raise ToolError(f"Not proposed. {error}") from None
        return f"Ticket {ticket_id} proposes it. Do not add it to {RULES_PATH} yourself."


class Message(_TextTool, frozen=True):
    """Write to another team member. wait: pause until a message comes for you."""

    to: str
    wait: bool = False

    async def run(self, session: WorkerSession) -> str:
        team = session.team
        if self.to not in (other_members := sorted(team.members - {session.member_name})):
            raise ToolError(
                f"to must be one of: {', '.join(other_members) or 'nobody'}{format_suggestion(self.to, other_members)}."
            )
        await team.send_message(TeamMessageSent(session.member_name, self.to, self.text))
        if self.wait and not await team.wait_for_reply(session.member_name, session.context.team_message_count):
            return "Sent. No other member is at work, so no answer will come now."
        return "Sent."


def _get_callbacks(session: WorkerSession) -> WorkerCallbacks:
    """Return the callbacks of `session`. Raise ToolError if there are none, as in a foreground run."""
    if session.run_context.callbacks is None:
        raise ToolError("Nobody is listening. Put it in the details of finish.")
    return session.run_context.callbacks
