"""Makes one attempt at one Route, with budget checks and usage accounting."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, nullcontext, suppress
from typing import Any, NamedTuple
from uuid import uuid4

from msgspec import Struct
from msgspec.structs import replace

from frontdesk.core.errors import FrontdeskError
from frontdesk.core.events.execution import ModelCalled, NoticeLogged
from frontdesk.core.model_messages import Prompt, Response
from frontdesk.core.ports.journal import KeyValueStore
from frontdesk.core.ports.models import PoolState, RelayedResponse, UsageMeter
from frontdesk.core.routes import ModelCall, ModelError, ModelFailureKind, Route, TokenUsage
from frontdesk.models import prices
from frontdesk.models.catalog import Catalog
from frontdesk.models.daily_cap import DailyCap
from frontdesk.models.wire import passthrough
from frontdesk.models.wire.anthropic import AnthropicAdapter
from frontdesk.models.wire.base import ResponseParser, WireAdapter
from frontdesk.models.wire.openai_chat import OpenAiChatAdapter
from frontdesk.models.wire.openai_responses import OpenAiResponsesAdapter
from frontdesk.models.wire.request_encoder import RequestEncoder

# Lazy, so that reading the catalog does not load an HTTP client.
lazy from frontdesk.models.http import ModelHttpClient  # isort: skip

_ADAPTER_CLASSES: frozendict[str, type[WireAdapter]] = frozendict(
    openai=OpenAiChatAdapter, responses=OpenAiResponsesAdapter, anthropic=AnthropicAdapter
)
_BYTES_PER_TOKEN = 4
_MIN_SHORTENED_IDLE_SECONDS = 10
_OUTCOMES_BILLED_WITHOUT_OUTPUT = (
    None,
    ModelFailureKind.CANCELLED,
    ModelFailureKind.TIMEOUT,
    ModelFailureKind.TRANSPORT,
    ModelFailureKind.EMPTY,
)
"""The outcomes for which the input is billed even if no output arrived. None is a successful call."""


def create_request_encoder(route: Route, catalog: Catalog) -> RequestEncoder:
    """Create an encoder for the wire format of the provider of `route`."""
    provider = catalog.get_provider(route.provider)
    route_notice = f"You run as the model {route.model}, from the provider {route.provider}."
    adapter = _ADAPTER_CLASSES[provider.api](route, provider, catalog.get_entry(route))
    return RequestEncoder(adapter, route_notice=route_notice if catalog.settings.routing.tell_model else "")


def _count_response_bytes(parser: ResponseParser, response: Response) -> None:
    """Raise `parser.generated_bytes` to the size of `response`, which may have arrived without deltas."""
    size = len(response.text.encode()) + sum(len(call.arguments) for call in response.tool_calls)
    parser.generated_bytes = max(parser.generated_bytes, size)


def _estimate_usage(parser: ResponseParser, body: bytes, failure: ModelFailureKind | None) -> TokenUsage:
    """Return the usage that the provider reported, with estimates for the counts that it did not report."""
    usage = parser.usage
    output_tokens = (parser.generated_bytes + parser.unparsed_bytes) // _BYTES_PER_TOKEN
    # An error event before any output is a refusal, although its HTTP status was 200.
    is_refused = not output_tokens and failure not in _OUTCOMES_BILLED_WITHOUT_OUTPUT
    if not parser.is_billable or is_refused:
        return usage
    if not usage.input:
        usage = replace(usage, input=len(body) // _BYTES_PER_TOKEN)
    # Anthropic reports a provisional output count at the start of a stream, and the real count at its end.
    return replace(usage, output=max(usage.output, output_tokens)) if failure or not usage.output else usage


def _limit_idle_timeout(timeout_seconds: float, remaining_seconds: float | None) -> float:
    """Shorten the idle timeout so that a stall leaves half of `remaining_seconds` for another Route."""
    if remaining_seconds is None:
        return timeout_seconds
    return min(timeout_seconds, max(remaining_seconds / 2, _MIN_SHORTENED_IDLE_SECONDS))


class _Attempt(NamedTuple):
    body: bytes
    parser: ResponseParser
    remaining_seconds: float | None
    """The account's remaining working time, or None if it has no limit."""


class UsageAccount(Struct, frozen=True):
    """The meter that records a session's calls, and the role and job kind that they are recorded under."""

    meter: UsageMeter
    role: str
    kind: str


class ModelClient:
    """Sends single model requests and records their usage and cost. Retries are left to the session."""

    def __init__(self, pool_state: PoolState, daily_cap: DailyCap, price_cache: KeyValueStore) -> None:
        self._price_cache = price_cache
        self._pool_state = pool_state
        self._daily_cap = daily_cap
        self._http: ModelHttpClient | None = None
        self._listed_cost_functions: dict[tuple[str, str | None, str], asyncio.Future[prices.CostFunction]] = {}

    async def close(self) -> None:
        await asyncio.gather(*self._listed_cost_functions.values(), return_exceptions=True)
        if self._http:
            await self._http.close()
            self._http = None

    async def call_model(
        self,
        encoder: RequestEncoder,
        prompt: Prompt,
        account: UsageAccount,
        max_daily_cost: float,
        idle_timeout_seconds: float | None = None,
    ) -> Response:
        """Send `prompt` and return the response. `max_daily_cost` is in US dollars.

        If the provider rejects a request that replays its reasoning, the request is sent once more without it.

        Without `idle_timeout_seconds`, only the provider's timeout limits a stalled stream.

        Raises:
            ModelError: The attempt failed.
            BudgetExceededError: The account's budget or the daily cap is exhausted.
        """
        try:
            return await self._send_prompt(encoder, prompt, account, max_daily_cost, idle_timeout_seconds)
        except ModelError as error:
            if error.failure is not ModelFailureKind.BAD_REQUEST or not encoder.has_replayed_reasoning:
                raise
            warning = f"{encoder.adapter.route.name} rejected its own earlier reasoning, so it is omitted: {error}"
        # A stale signature would be rejected in every later request, and providers word that rejection differently.
        encoder.set_reasoning_replay(is_enabled=False)
        try:
            response = await self._send_prompt(encoder, prompt, account, max_daily_cost, idle_timeout_seconds)
        except ModelError:
            encoder.set_reasoning_replay(is_enabled=True)
            raise
        await account.meter.append(NoticeLogged(warning, warning=True))
        return response

    async def _send_prompt(
        self,
        encoder: RequestEncoder,
        prompt: Prompt,
        account: UsageAccount,
        max_daily_cost: float,
        idle_timeout_seconds: float | None,
    ) -> Response:
        adapter = encoder.adapter
        # The Router's calls share their system prompt, and not their first message.
        cache_key = "router" if account.role == "router" else ""
        attempt = self._track_attempt(
            adapter, account, max_daily_cost, lambda: encoder.encode_request(prompt, cache_key)
        )
        async with attempt as (body, parser, remaining_seconds):
            idle_seconds = _limit_idle_timeout(idle_timeout_seconds or adapter.provider.timeout, remaining_seconds)
            response = await self._get_http_client().send_request(adapter, body, parser, idle_seconds)
            _count_response_bytes(parser, response)
            if response.is_empty and not prompt.allows_empty_reply:
                raise ModelError(ModelFailureKind.EMPTY, "the reply is empty")
        return encoder.ensure_unique_call_ids(response)

    async def relay_request(
        self,
        adapter: WireAdapter,
        request_body: Mapping[str, Any],
        headers: Mapping[str, str],
        account: UsageAccount,
        max_daily_cost: float,
        idle_timeout_seconds: float,
    ) -> RelayedResponse:
        """Forward an external agent's `request_body` once, with the same accounting as `call_model`."""
        async with self._track_attempt(
            adapter, account, max_daily_cost, lambda: passthrough.build_passthrough_request(adapter, request_body)
        ) as (body, parser, remaining_seconds):
            idle_seconds = _limit_idle_timeout(idle_timeout_seconds, remaining_seconds)
            response, relayed = await self._get_http_client().relay_request(
                adapter, body, parser, headers, idle_seconds
            )
            _count_response_bytes(parser, response)
        return relayed

    @asynccontextmanager
    async def _track_attempt(
        self,
        adapter: WireAdapter,
        account: UsageAccount,
        max_daily_cost: float,
        build_request: Callable[[], tuple[bytes, ResponseParser]],
    ) -> AsyncIterator[_Attempt]:
        """Check the budgets, yield the result of `build_request`, and record the call however the block exits.

        The block is cancelled when the account's working time runs out.
        """
        limit = adapter.provider.concurrency
        call_slot = self._pool_state.acquire_call_slot(adapter.route.provider, limit) if limit else nullcontext()
        async with call_slot:
            remaining_seconds = await account.meter.check_budget()
            await self._daily_cap.check_limit(max_daily_cost)
            body, parser = build_request()
            estimated_usage = TokenUsage(input=len(body) // _BYTES_PER_TOKEN)
            estimate = ModelCall(
                adapter.route, account.role, account.kind, estimated_usage, None, 0.0, ModelFailureKind.CANCELLED
            )
            estimate = self._price_call(adapter, replace(estimate, id=uuid4().hex))
            started_at = time.monotonic()

            async def record_call(failure: ModelFailureKind | None) -> None:
                usage = _estimate_usage(parser, body, failure)
                latency = round(time.monotonic() - started_at, 4)
                call = replace(estimate, usage=usage, latency=latency, failure=failure)
                await self._record_call(adapter, account, call, parser.reported_cost)

            try:
                await account.meter.reserve(estimate, adapter.provider.timeout)
                started_at = time.monotonic()
                if remaining_seconds is None or remaining_seconds > adapter.provider.timeout:
                    yield _Attempt(body, parser, remaining_seconds)
                else:
                    async with asyncio.timeout(remaining_seconds):
                        yield _Attempt(body, parser, remaining_seconds)
            except TimeoutError:
                await record_call(ModelFailureKind.CANCELLED)
                await account.meter.check_budget()
                raise ModelError(ModelFailureKind.TIMEOUT, "budget.max_minutes was raised during the call") from None
            except ModelError as error:
                await record_call(error.failure)
                raise
            except BaseException:
                # The journal of a stopped Ticket counts the call, and then raises an error for the write.
                with suppress(FrontdeskError):
                    await record_call(ModelFailureKind.CANCELLED)
                raise
            await record_call(None)

    def _get_http_client(self) -> ModelHttpClient:
        self._http = self._http or ModelHttpClient()
        return self._http

    def _load_listed_cost_function(self, adapter: WireAdapter) -> asyncio.Future[prices.CostFunction]:
        """Return a future for the model's cost function, which is loaded once, in the background."""
        key = (adapter.provider.base_url, adapter.provider.price_list, adapter.route.model)
        if key not in self._listed_cost_functions:
            self._listed_cost_functions[key] = asyncio.create_task(
                prices.load_cached_cost_function(self._price_cache, adapter.provider, adapter.route.model)
            )
        return self._listed_cost_functions[key]

    def _price_call(self, adapter: WireAdapter, call: ModelCall, billed_cost: float | None = None) -> ModelCall:
        """Return `call` with its cost. While the price list is loading, the cost is assumed."""
        if cost_function := prices.get_configured_cost_function(adapter.provider, adapter.entry):
            cost = cost_function(call.usage)
        elif adapter.dialect.reports_cost and billed_cost is not None:
            cost = billed_cost
        else:
            cost_function_future = self._load_listed_cost_function(adapter)
            cost = cost_function_future.result()(call.usage) if cost_function_future.done() else None
        assumed_cost = prices.compute_assumed_cost(adapter.provider, call.usage) if cost is None else 0.0
        return replace(call, cost=cost, assumed_cost=assumed_cost)

    async def _record_call(
        self, adapter: WireAdapter, account: UsageAccount, call: ModelCall, billed_cost: float | None
    ) -> None:
        """Price `call`, then add it to the account's meter and to the daily cap."""
        try:
            if not prices.get_configured_cost_function(adapter.provider, adapter.entry):
                await asyncio.shield(self._load_listed_cost_function(adapter))
        finally:
            # The call is also counted if the task is cancelled while the price list loads.
            call = self._price_call(adapter, call, billed_cost)
            try:
                await account.meter.append(ModelCalled(call))
            finally:
                self._daily_cap.add_call(call)
