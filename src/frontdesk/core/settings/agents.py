"""Settings of external agents that implement the Agent Client Protocol (ACP)."""

from typing import Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from frontdesk.core.base_model import StrictModel
from frontdesk.core.settings.variables import EnvVarName, EnvVarValue


class AgentSettings(StrictModel):
    """An external agent that can replace the built-in Worker."""

    preset: Literal["opencode", "claude-code", "codex"] | None = None
    """Provides the default command, and the variables that send the agent's model calls to the desk."""
    command: str = ""
    """Starts the agent in the sandbox, with ACP on stdin and stdout. Default: the preset's command."""
    env: dict[EnvVarName, EnvVarValue] = Field(default_factory=dict)
    """Extra variables. Values may contain `$FRONTDESK_MODEL_URL`, `$FRONTDESK_MODEL` and `$FRONTDESK_MODEL_API`."""
    model: str | None = None
    """The Route for the agent's model calls, unless the request specifies one. Default: the `patch` pool."""
    start_timeout: PositiveFloat = 120
    """Timeout for starting the agent and opening a session, in seconds."""
    timeout: PositiveFloat = 900
    """Maximum seconds without a message or a model call from the agent."""

    @model_validator(mode="after")
    def _require_preset_or_command(self) -> Self:
        if not self.preset and not self.command.strip():
            raise ValueError("either preset or command is required")
        return self
