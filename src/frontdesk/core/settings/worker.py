"""Settings of the built-in Worker and of its MCP servers."""

from ipaddress import ip_address
from typing import Annotated, Self

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from frontdesk.core.base_model import StrictModel
from frontdesk.core.repositories import parse_url
from frontdesk.core.settings.variables import EnvVarName


class WorkerSettings(StrictModel):
    """Context management and delegation limits of the built-in Worker."""

    background_after: PositiveFloat = 5
    """Seconds after which a running command moves to the background."""
    remind_after: PositiveFloat = 30
    """Seconds after a plain-text reply until the model is reminded that its commands are still running."""
    output_bytes: Annotated[int, Field(ge=1_000, le=1_000_000)] = 12_000
    """Maximum bytes of a tool output that are sent to the model, with instructions for reading the rest."""
    clear_after: Annotated[int, Field(ge=500)] = 15_000
    """The token count of old tool outputs at which all of them are replaced with references."""
    summarise_after: Annotated[int, Field(ge=2_000)] = 60_000
    """The token count at which the context is summarized. A small context window lowers this and `clear_after`."""
    max_depth: Annotated[int, Field(ge=0, le=3)] = 2
    """Maximum nesting depth of Tasks. 0 disables delegation."""
    parallel_tasks: PositiveInt = 4
    """Maximum concurrent Tasks per `delegate` call."""
    fork_window: Annotated[int, Field(ge=1, le=20)] = 3
    """The number of complete turns that a fork inherits."""
    fork_slicing: bool = True
    """If false, a fork inherits its parent's entire active context."""


class McpServer(StrictModel):
    """An MCP server that provides extra tools to Workers."""

    command: Annotated[str, Field(min_length=1)] | None = None
    """A shell command that serves MCP on stdin and stdout. It runs inside the Ticket's sandbox."""
    env: dict[str, str] = Field(default_factory=dict)
    """The environment variables of `command`. The Worker's commands can read them, so do not put secrets here."""
    url: str | None = None
    """Instead of `command`: the streamable HTTP endpoint of a remote server. The desk calls it, not the sandbox."""
    token_env: EnvVarName | None = None
    """The environment variable that holds the bearer token for `url`, which must be HTTPS or on loopback."""
    tools: tuple[str, ...] | None = None
    """The tools to expose. Default: all of the server's tools."""
    timeout: PositiveFloat = 60
    """Timeout for startup and for each call, in seconds."""

    @field_validator("url")
    @classmethod
    def _validate_url(cls, url: str | None) -> str | None:
        if url is not None:
            parsed_url = parse_url(url)
            if parsed_url.scheme not in ("http", "https") or not parsed_url.hostname or parsed_url.port == 0:
                raise ValueError('write a complete URL, such as "https://mcp.example.com/mcp"')
            if parsed_url.username or parsed_url.password:
                raise ValueError("keep the token out of the URL, and name its variable in token_env")
        return url

    @model_validator(mode="after")
    def _require_one_transport(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("set exactly one of command and url")
        if self.command and self.token_env:
            raise ValueError("token_env needs url: a command runs in the sandbox, which gets no secret")
        if self.url and self.env:
            raise ValueError("env needs command: for url, name the token's variable in token_env")
        if self.url and self.token_env and not _is_encrypted_or_loopback(self.url):
            raise ValueError(f"url must use https://, or the token in {self.token_env} would be sent unencrypted")
        return self


def _is_encrypted_or_loopback(url: str) -> bool:
    parsed_url = parse_url(url)
    if parsed_url.scheme == "https" or parsed_url.hostname == "localhost":
        return True
    try:
        return ip_address(parsed_url.hostname or "").is_loopback
    except ValueError:
        return False
