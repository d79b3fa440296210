"""The setup agent's tools: `shell`, `submit_commands` and `give_up`."""

from typing import Any

import msgspec

from frontdesk.core.model_messages import ToolSpec
from frontdesk.core.secrets import REDACTED
from frontdesk.utils.text import format_single_line
from frontdesk.worker.context import WorkerContext
from frontdesk.worker.session import WorkerSession
from frontdesk.worker.setup_agent.prompts import format_problem
from frontdesk.worker.setup_agent.session import COMMAND_TIMEOUT_SECONDS, SetupAgentSession
from frontdesk.worker.tools.base import Tool, ToolError
from frontdesk.worker.tools.shell import Shell, build_job_result

_MAX_COMMAND_CHARACTERS = 2_000
_MAX_SERVICE_COUNT = 5
_MAX_REASON_CHARACTERS = 400


class SetupShell(Shell, frozen=True):
    """Run a shell command in a fresh process."""

    async def run(self, session: WorkerSession) -> str:
        result = await (await session.get_sandbox()).run(
            self.command, timeout_seconds=COMMAND_TIMEOUT_SECONDS, max_output_bytes=session.output_limit_bytes
        )
        text, failed = build_job_result(result)
        if failed:
            raise ToolError(text)
        return text


class ProposedService(msgspec.Struct, frozen=True, omit_defaults=True):
    """An entry of the `services` setting."""

    command: str
    ready: str = ""


class SubmitCommands(Tool, frozen=True, omit_defaults=True):
    """Run these commands in a clean checkout. Your work ends if they are accepted, and otherwise you get the reason.
    Each service has a command that starts it, and optionally a command that succeeds once it is ready."""

    check: str | None = None
    setup: str | None = None
    lint: str | None = None
    junit: str | None = None
    services: tuple[ProposedService, ...] | None = None

    @classmethod
    def build_spec(cls, name: str) -> ToolSpec:
        string = {"type": "string"}
        service = {"type": "object", "properties": {"command": string, "ready": string}, "required": ["command"]}
        properties = dict.fromkeys(("setup", "check", "lint", "junit"), string) | {
            "services": {"type": "array", "items": service}
        }
        schema = {"type": "object", "properties": properties, "required": ["setup", "check", "lint"]}
        return ToolSpec(name, cls.get_description(), schema)

    def validate_call(self, context: WorkerContext) -> None:
        services = self.services or ()
        if len(services) > _MAX_SERVICE_COUNT or not all(service.command.strip() for service in services):
            raise ToolError(f"services must have at most {_MAX_SERVICE_COUNT} entries, each with a command.")
        service_commands = [text for service in services for text in (service.command, service.ready)]
        for text in filter(None, (self.setup, self.check, self.lint, self.junit, *service_commands)):
            if len(text) > _MAX_COMMAND_CHARACTERS or not text.replace("\n", "").replace("\t", "").isprintable():
                raise ToolError(f"Each value must be printable text of at most {_MAX_COMMAND_CHARACTERS:,} characters.")
            if REDACTED in text:
                raise ToolError(f"{REDACTED} stands for a hidden value, which a command cannot use.")

    def build_settings(self) -> dict[str, Any]:
        """Return the given arguments as repository settings."""
        return {
            key: value.strip() if isinstance(value, str) else list(value)
            for key, value in msgspec.to_builtins(self).items()
        }

    async def run(self, session: WorkerSession) -> str:
        assert isinstance(session, SetupAgentSession)
        assessment = await session.submit_proposal(self.build_settings())
        if assessment.problem:
            raise ToolError(f"Rejected. {format_problem(assessment)}")
        return f"Accepted. {assessment.summary}"


class GiveUp(Tool, frozen=True):
    """End without commands. reason: one or two sentences for the user, on what is missing and how to provide it."""

    reason: str

    async def run(self, session: WorkerSession) -> str:
        assert isinstance(session, SetupAgentSession)
        session.failure_reason = format_single_line(self.reason, _MAX_REASON_CHARACTERS) or "It gave no reason."
        return "Received."
