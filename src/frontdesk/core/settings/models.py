"""Settings of model providers, role pools, routing and the model catalog."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, PositiveInt, model_validator

from frontdesk.core.base_model import StrictModel
from frontdesk.core.repositories import parse_url
from frontdesk.core.routes import Route
from frontdesk.core.settings.variables import EnvVarName

ApiFormat = Literal["openai", "responses", "anthropic"]
Cloud = Literal["aws", "azure", "google"]
PoolStrategy = Literal["least-busy", "round-robin", "random"]
ReasoningEffort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
ModelTag = Literal["reasoning", "coding", "long_context", "fast", "unstable"]
RatingSetting = Annotated[int, Field(ge=1, le=10, strict=True)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]

_CREDENTIAL_HEADER_PATTERN = r"authorization|cookie|api[-_]?key|subscription-key|(^|-)(token|secret)$"
_TRANSPORT_HEADERS = ("host", "content-length", "content-type", "transfer-encoding")


def _normalize_route(text: str) -> str:
    return str(Route.parse(text))


def _validate_base_url(text: str) -> str:
    parsed_url = parse_url(text)
    if parsed_url.scheme not in ("http", "https") or not parsed_url.hostname or parsed_url.port == 0:
        raise ValueError('write a complete URL, such as "http://127.0.0.1:8080/v1"')
    if parsed_url.username or parsed_url.password:
        raise ValueError("keep the key out of the URL, and name its variable in key_env")
    return text


RouteString = Annotated[str, AfterValidator(_normalize_route)]


class SecretHeaderValue(StrictModel):
    """A header value that is read from the environment, and redacted from everything that is stored."""

    value_env: EnvVarName
    """The variable that holds a secret header's whole value. For any other header, write `NAME = "text"`."""


def _validate_headers(headers: dict[str, str | SecretHeaderValue]) -> dict[str, str | SecretHeaderValue]:
    for name, value in headers.items():
        if not re.fullmatch(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", name):
            raise ValueError(f"{name!r} is not a valid header name")
        if name.lower() in _TRANSPORT_HEADERS:
            raise ValueError(f"the header {name} is set by the HTTP client, and cannot be configured")
        if isinstance(value, str) and re.search(_CREDENTIAL_HEADER_PATTERN, name, re.IGNORECASE):
            raise ValueError(f'keep the secret out of the settings, and write {name} = {{ value_env = "VARIABLE" }}')
        if isinstance(value, str) and not value.isprintable():
            raise ValueError(f"the value of the header {name} contains a line break or a control character")
    return headers


class ProviderSettings(StrictModel):
    """The API endpoint and credential of a model provider."""

    preset: str | None = None
    """The preset that provides defaults for this table. Default: the preset with this provider's name or URL."""
    api: ApiFormat | None = None
    """The wire format. Without a preset, the default is `openai` (chat completions)."""
    base_url: Annotated[str, AfterValidator(_validate_base_url)] | None = None
    """The base URL of the API, such as "http://127.0.0.1:8080/v1"."""
    key_env: EnvVarName | None = None
    """The environment variable that holds the API key. A preset's default key is sent only to the preset's URL."""
    sign_in: Cloud | None = None
    """The cloud whose auth library supplies access tokens instead of a key. Default: the preset's, if no key is set."""
    headers: Annotated[dict[str, str | SecretHeaderValue], AfterValidator(_validate_headers)] = Field(
        default_factory=dict
    )
    """Headers for every request. Write a secret value as `{ value_env = "VARIABLE" }`."""
    concurrency: PositiveInt | None = None
    """Maximum concurrent calls. Additional calls wait."""
    timeout: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 600
    """Timeout for a complete call, in seconds."""

    @model_validator(mode="after")
    def _reject_two_credentials(self) -> Self:
        if self.key_env and self.sign_in:
            raise ValueError("set either key_env or sign_in, not both")
        return self


class RoleSettings(StrictModel):
    """The pool of Routes for each role."""

    patch: tuple[RouteString, ...] = ()
    """The pool for a Ticket's Worker, and for every role that has none. A Route is "provider/model[#effort]"."""
    escalate: tuple[RouteString, ...] = ()
    """The escalation chain: the Routes that take over, in order, when the work of `patch` cannot be proved."""
    router: tuple[RouteString, ...] = ()
    """The pool for the Router."""
    explore: tuple[RouteString, ...] = ()
    """The pool for exploration Tasks and side questions."""
    plan: tuple[RouteString, ...] = ()
    """The pool for planning Tasks."""
    verify: tuple[RouteString, ...] = ()
    """The pool for the Verifier. Default: the first Route of `escalate`, else the `patch` pool."""


class RoutingSettings(StrictModel):
    """Route selection, retries and failover."""

    strategy: PoolStrategy = "least-busy"
    """How a Route is selected from a pool."""
    failover: bool = True
    """Switch to the pool's next Route when a provider fails."""
    cool_down: NonNegative = 15
    """Seconds for which new jobs skip a failed Route. 0 disables the cooldown."""
    retries: Annotated[int, Field(ge=0, le=20)] = 4
    """Retry rounds after every Route has failed with a transient error."""
    retry_wait: NonNegative = 0.5
    """Seconds before the first retry round. The delay doubles each round, up to a minute."""
    idle_timeout: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 90
    """Seconds without data after which a stream fails: four times this before its first output, doubled on a retry."""
    outage_minutes: Annotated[float, Field(ge=0, le=60)] = 5
    """Minutes that `run` waits for an outage to end before it exits and leaves its Ticket paused."""
    tell_model: bool = True
    """Include the provider and model name in the prompt."""


class ModelSettings(StrictModel):
    """A model's ratings, limits and prices. Omitted values come from the bundled catalog, if it lists the model."""

    strength: RatingSetting | None = None
    """Capability rating from 1 to 10. The default is 5, as for `speed` and `thrift`."""
    speed: RatingSetting | None = None
    """Speed rating from 1 to 10."""
    thrift: RatingSetting | None = None
    """Cost rating from 1 to 10, where 10 is cheapest."""
    context_window: PositiveInt | None = None
    """Context window size in tokens. The default is 128,000."""
    max_output: PositiveInt | None = None
    """Maximum output tokens per response."""
    tags: tuple[ModelTag, ...] | None = None
    """Traits that are used to score the model for a job."""
    efforts: tuple[ReasoningEffort, ...] | None = None
    """The reasoning efforts that the model accepts. If omitted, any effort can be requested."""
    images: bool | None = None
    """Whether the model accepts images. If omitted, images are sent until the provider rejects one."""
    available: bool | None = None
    """Set to false to exclude the model from selection."""
    input_price: NonNegative | None = None
    """US dollars per million input tokens. If unknown, cost limits assume a high price, or 0 on keyless loopback."""
    output_price: NonNegative | None = None
    """US dollars per million output tokens."""
    cached_price: NonNegative | None = None
    """US dollars per million tokens read from the cache. The default is `input_price`."""
    cache_write_price: NonNegative | None = None
    """US dollars per million tokens written to the cache. The default is `input_price`."""

    @model_validator(mode="after")
    def _require_input_and_output_prices(self) -> Self:
        prices = (self.input_price, self.output_price, self.cached_price, self.cache_write_price)
        if any(price is not None for price in prices) and None in (self.input_price, self.output_price):
            raise ValueError("a price needs both input_price and output_price")
        return self
