"""Routes, and the usage and failure types of a model call."""

from enum import StrEnum
from typing import Literal

from msgspec import Struct

from frontdesk.core.errors import FrontdeskError, UsageError

Role = Literal["patch", "explore", "plan", "router", "verify"]
REASONING_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


class Route(Struct, frozen=True, omit_defaults=True):
    """A provider, a model and an optional reasoning effort."""

    provider: str
    model: str
    effort: str | None = None

    @classmethod
    def parse(cls, text: str) -> Route:
        """Parse "provider/model[#effort]", or raise `ValueError`. The model name may contain slashes and colons."""
        name, _, effort = text.strip().partition("#")
        provider, _, model = name.partition("/")
        if not provider or not model or " " in name or not name.isprintable():
            raise ValueError(f'{text!r} is not a Route: write "provider/model"')
        if "#" in text and effort.lower() not in REASONING_EFFORTS:
            raise ValueError(f"{text!r} has an unknown reasoning effort: use one of {', '.join(REASONING_EFFORTS)}")
        return cls(provider, model, effort.lower() or None)

    @property
    def name(self) -> str:
        return f"{self.provider}/{self.model}"

    def __str__(self) -> str:
        return f"{self.name}#{self.effort}" if self.effort else self.name


class TokenUsage(Struct, frozen=True, omit_defaults=True):
    """The token counts of a model call."""

    input: int = 0
    """All input tokens, `cached` and `cache_write` included."""
    cached: int = 0
    cache_write: int = 0
    output: int = 0
    """All output tokens, `reasoning` included."""
    reasoning: int = 0


class ModelFailureKind(StrEnum):
    """The category of a failed model call, which determines retries and failover."""

    QUOTA = "quota"
    RATE_LIMIT = "rate_limit"
    SERVER = "server"
    TIMEOUT = "timeout"
    TRANSPORT = "transport"
    EMPTY = "empty"
    AUTH = "auth"
    MODEL_UNUSABLE = "model_unusable"
    CONTEXT_OVERFLOW = "context_overflow"
    BAD_REQUEST = "bad_request"
    CANCELLED = "cancelled"

    @property
    def is_transient(self) -> bool:
        """Whether a retry on the same Route may succeed."""
        return self in (
            ModelFailureKind.RATE_LIMIT,
            ModelFailureKind.SERVER,
            ModelFailureKind.TIMEOUT,
            ModelFailureKind.TRANSPORT,
            ModelFailureKind.EMPTY,
        )

    @property
    def is_outage(self) -> bool:
        """Whether the provider is unavailable or its quota is exhausted. Empty replies are the model's failure."""
        return self is ModelFailureKind.QUOTA or (self.is_transient and self is not ModelFailureKind.EMPTY)

    @property
    def is_configuration_error(self) -> bool:
        """Whether the user must fix an API key or a model name."""
        return self in (ModelFailureKind.AUTH, ModelFailureKind.MODEL_UNUSABLE)

    @property
    def can_fail_over(self) -> bool:
        return self.is_transient or self.is_configuration_error or self is ModelFailureKind.QUOTA


class ModelError(FrontdeskError):
    """A failed model call. `retry_after` is the delay that the provider requested, in seconds."""

    def __init__(self, failure: ModelFailureKind, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.failure = failure
        self.retry_after = retry_after
        self.exit_code = UsageError.exit_code if failure.is_configuration_error else FrontdeskError.exit_code


class ModelCall(Struct, frozen=True, omit_defaults=True):
    """A single attempt on one Route, which is one row of the ledger."""

    route: Route
    role: str
    kind: str
    usage: TokenUsage
    cost: float | None
    """US dollars, or None where the price is unknown."""
    latency: float
    failure: ModelFailureKind | None = None
    assumed_cost: float = 0.0
    """The US dollars that count against cost limits when a paid model's price is unknown."""
    id: str = ""
    """Matches the call with the estimate that was stored before it was sent."""

    @property
    def counted_cost(self) -> float:
        """The US dollars that count against cost limits."""
        return self.cost or self.assumed_cost
