"""Checks a Route for `frontdesk doctor` with a miniature Ticket: a tool call, its result and a pruned history."""

import asyncio

from frontdesk.core.errors import FrontdeskError
from frontdesk.core.findings import Finding
from frontdesk.core.model_messages import ModelMessage, Prompt, Request, Response, Text, ToolResult, ToolSpec
from frontdesk.core.model_output import extract_reasoning
from frontdesk.core.ports.models import UsageMeter
from frontdesk.core.routes import ModelError, ModelFailureKind, Route
from frontdesk.models.catalog import Catalog
from frontdesk.models.client import ModelClient, UsageAccount, create_request_encoder
from frontdesk.models.recording_meter import RecordingMeter
from frontdesk.models.wire.errors import ProviderError
from frontdesk.utils.text import format_cost, format_count, format_single_line

DEFAULT_TOOLS = (ToolSpec("read", "Read a file.", {"type": "object", "properties": {"path": {"type": "string"}}}),)
_DEFAULT_CALL_TIMEOUT_SECONDS = 120
"""Applies unless the provider's `timeout` is set, whose default is too long for a person who waits."""
# Providers cache a prefix only above a minimum size, which is at most 4,096 tokens.
_CACHEABLE_TOKENS = 4_200
_TOKENS_PER_PADDING_LINE = 12
_REQUEST_TEXT = "Call the read tool with the path build.txt. Then reply with only the build label in that file."
_REMINDER_TEXT = "Make that tool call now."
_BUILD_LABEL = "amber-7341"
_FIX_BY_FAILURE = frozendict(
    {
        ModelFailureKind.AUTH: "Check the provider's key_env or sign_in, and that the account may use this model.",
        ModelFailureKind.QUOTA: "Add credit, or raise the limit at the provider.",
        ModelFailureKind.MODEL_UNUSABLE: "Check the model's name, and the provider's base_url and api.",
        ModelFailureKind.TRANSPORT: "Check the provider's base_url, that its server runs, and any proxy settings.",
        ModelFailureKind.TIMEOUT: "Check that the server is not overloaded, and that the model fits its hardware.",
        ModelFailureKind.CONTEXT_OVERFLOW: "Raise the server's context length, and set the model's context_window.",
        ModelFailureKind.EMPTY: "Use a model that supports tool calls, and enable them on its server.",
        ModelFailureKind.BAD_REQUEST: (
            "A Ticket would fail in the same way. Check the provider's preset and api, and the Route's effort."
        ),
    }
)


class RouteProbe:
    """Runs the miniature Ticket on `route`, offering `tools`, with the output limit that a real Ticket would use."""

    def __init__(
        self, route: Route, catalog: Catalog, client: ModelClient, meter: UsageMeter, tools: tuple[ToolSpec, ...]
    ) -> None:
        self._route, self._client, self._tools = route, client, tools
        self._max_daily_cost = catalog.settings.budget.max_daily_cost
        provider_settings = catalog.settings.providers.get(route.provider)
        has_timeout = provider_settings and "timeout" in provider_settings.model_fields_set
        self._timeout_seconds = None if has_timeout else _DEFAULT_CALL_TIMEOUT_SECONDS
        self._encoder = create_request_encoder(route, catalog)
        self._meter = RecordingMeter(meter)
        self._warnings: list[str] = []
        self._stage = "the first request"

    async def run(self) -> Finding:
        """Return a Finding with the caching and the cost, or with the stage that failed and the remedy."""
        subject = f"Model {self._route}"
        try:
            await self._run_conversation()
        except ModelError as error:
            cause, remedy = (error.cause, error.remedy) if isinstance(error, ProviderError) else (str(error), "")
            fix = remedy or _FIX_BY_FAILURE.get(error.failure, "Try again later.")
            return Finding(subject, False, f"{self._stage} failed: {cause}", fix)
        except FrontdeskError as error:
            return Finding(subject, False, str(error))
        adapter = self._encoder.adapter
        details = [
            "a tool call, its result and a pruned history work",
            self._describe_caching(),
            self._describe_cost(),
            *self._meter.notices,
            *self._warnings,
            adapter.provider.warning.format(context_window=adapter.entry.context_window),
        ]
        return Finding(subject, True, "; ".join(filter(None, details)))

    async def _run_conversation(self) -> None:
        history: list[ModelMessage] = [Request((Text(_REQUEST_TEXT),))]
        response = await self._complete(history)
        if not response.tool_calls:
            history += [response, Request((Text(_REMINDER_TEXT),))]
            response = await self._complete(history)
        if not response.tool_calls or response.stop != "end":
            self._stage = "the tool call"
            if response.stop == "length":
                remedy = f'Raise models."{self._route.name}".max_output, or lower the reasoning effort.'
                raise ProviderError(ModelFailureKind.EMPTY, "the reply reached the output limit", remedy=remedy)
            raise ModelError(ModelFailureKind.EMPTY, f"the model replied {format_single_line(response.text, 80)!r}")
        history.append(response)

        self._stage = "the request with the tool result"
        answer = await self._complete([*history, Request(_build_results(response, f"Build label: {_BUILD_LABEL}"))])
        if _BUILD_LABEL not in answer.text + "".join(call.arguments for call in answer.tool_calls):
            self._warnings.append("the model did not repeat the tool result, so check its chat template")

        self._stage = "the request with a pruned history"
        pruned_history = [item.strip_signed_reasoning() if isinstance(item, Response) else item for item in history]
        results = _build_results(response, "[Cleared.]")
        await self._complete([*pruned_history, Request((*results, Text("Reply with the word ok.")))])

    async def _complete(self, history: list[ModelMessage]) -> Response:
        prompt = Prompt(self._build_system_prompt(), tuple(history), self._tools)
        account = UsageAccount(self._meter, "doctor", "fast")
        try:
            async with asyncio.timeout(self._timeout_seconds):
                response = await self._client.call_model(self._encoder, prompt, account, self._max_daily_cost)
        except TimeoutError:
            message = (
                f"no reply in {self._timeout_seconds} s (set providers.{self._route.provider}.timeout to wait longer)"
            )
            raise ModelError(ModelFailureKind.TIMEOUT, message) from None
        return extract_reasoning(response, self._route.name)

    def _build_system_prompt(self) -> str:
        """Return a system prompt that is long enough to be cached, unless the context window is too small."""
        token_count = min(_CACHEABLE_TOKENS, self._encoder.adapter.entry.context_window // 4)
        padding = "".join(
            f"\nLine {index} only makes this prompt long enough to cache."
            for index in range(token_count // _TOKENS_PER_PADDING_LINE)
        )
        return f"This is a connection test. Follow the user's request, and ignore the numbered lines.{padding}"

    def _describe_caching(self) -> str:
        usage = max((call.usage for call in self._meter.calls), key=lambda usage: usage.cached)
        if usage.cached:
            return f"{usage.cached:,} of {usage.input:,} input tokens came from the cache"
        if "claude" in self._route.model.lower() and self._encoder.adapter.provider.api != "anthropic":
            setting = f'providers.{self._route.provider}.api = "anthropic"'
            return f"no cache hit was reported: Claude behind a proxy needs {setting}"
        return "no cache hit was reported, so each step may pay for its whole input"

    def _describe_cost(self) -> str:
        calls = [call for call in self._meter.calls if not call.failure]
        if all(call.cost is not None for call in calls):
            return f"{format_count(len(calls), 'call')} cost {format_cost(sum(call.cost or 0 for call in calls))}"
        is_free = self._encoder.adapter.provider.is_free
        assumed_price = "nothing for a model on this machine" if is_free else "a high price until [models] sets one"
        return f"its price is unknown, and cost limits count {assumed_price}"


def _build_results(response: Response, text: str) -> tuple[ToolResult, ...]:
    return tuple(ToolResult(call.id, text) for call in response.tool_calls)
