"""Parses chat completion responses in every known dialect, and keeps unknown fields so that they can be replayed."""

import json
from typing import Any

import msgspec
from msgspec import Struct, field

from frontdesk.core.model_messages import Reasoning, Response, StopReason, Text, ToolCall
from frontdesk.core.routes import ModelError, ModelFailureKind, TokenUsage
from frontdesk.models.wire.base import JsonObject, ResponseParser, WireAdapter
from frontdesk.models.wire.field_merging import merge_field
from frontdesk.models.wire.lenient_json import is_json_object, repair_strings

THINKING_CHUNK = "thinking_chunk"
"""The name under which a `thinking` chunk of a message's content is kept among the provider's fields."""

_REASONING_FIELDS = ("reasoning_content", "reasoning")
# These describe a response, and no provider expects them in a request.
_RESPONSE_ONLY_FIELDS = frozenset(
    ("role", "name", "tool_call_id", "annotations", "audio", "images", "channel", "executed_tools", "logprobs")
)
_STANDARD_CALL_FIELDS = frozenset(("index", "id", "type", "function"))
_STOP_REASONS: frozendict[str, StopReason] = frozendict(
    length="length", max_tokens="length", model_length="length", content_filter="refusal", sensitive="refusal"
)
_ABORTED = (ModelFailureKind.SERVER, "the reply was aborted")
_FAILURES_BY_FINISH_REASON = frozendict(
    dict.fromkeys(("error", "network_error", "insufficient_system_resource", "abort", "aborted"), _ABORTED),
    function_call_filter=(ModelFailureKind.EMPTY, "the provider discarded a malformed tool call"),
    model_context_window_exceeded=(ModelFailureKind.CONTEXT_OVERFLOW, "the reply exceeded the context window"),
)


class _Choice(Struct):
    delta: JsonObject | None = None
    message: JsonObject | None = None
    finish_reason: str | None = None
    usage: JsonObject | None = None
    error: Any = None


class _Chunk(Struct):
    choices: list[_Choice] | None = None
    usage: JsonObject | None = None
    x_groq: JsonObject | None = None
    error: Any = None
    object: Any = None


_CHUNK_DECODER = msgspec.json.Decoder(_Chunk)


class _PartialToolCall(Struct):
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    provider_fields: JsonObject = field(default_factory=dict)

    @property
    def is_complete(self) -> bool:
        return is_json_object(repair_strings("".join(self.arguments)))


class ChatParser(ResponseParser):
    """Assembles a response from chat completion chunks."""

    def __init__(self, adapter: WireAdapter, prefix_checksum: int) -> None:
        super().__init__(adapter, prefix_checksum)
        self._text_deltas: list[str] = []
        self._reasoning_deltas: list[str] = []
        self._reasoning_field: str | None = None
        self._provider_fields: JsonObject = {}
        self._calls: list[_PartialToolCall] = []
        self._calls_by_index: dict[int | None, _PartialToolCall] = {}
        self._finish_reason: str | None = None
        self._is_refusal = False

    def parse_event(self, data: bytes) -> None:
        chunk = self._decode(_CHUNK_DECODER, data)
        usage, error = chunk.usage, chunk.error
        if chunk.x_groq:
            usage, error = usage or chunk.x_groq.get("usage"), error or chunk.x_groq.get("error")
        if usage:
            self._update_usage(usage)
        if error or chunk.object == "error":
            raise self._parse_error(error or msgspec.json.decode(data))
        for choice in chunk.choices or ():
            if choice.error:
                raise self._parse_error(choice.error)
            if choice.usage:
                self._update_usage(choice.usage)
            if choice.delta:
                self._add_delta(choice.delta)
            # Some servers repeat the whole message in the last chunk of a stream.
            elif choice.message and not self._text_deltas and not self._calls:
                for index, complete_call in enumerate(choice.message.get("tool_calls") or ()):
                    complete_call["index"] = index
                self._add_delta(choice.message)
            self._finish_reason = choice.finish_reason or self._finish_reason

    def parse_body(self, data: bytes) -> None:
        self.parse_event(data)
        if self._text_deltas or self._calls:
            self._finish_reason = self._finish_reason or "stop"

    def _assemble_response(self) -> Response | None:
        if not self._finish_reason and not (self.has_end_marker and all(call.is_complete for call in self._calls)):
            return None
        # Gemini appends a cause, as in "function_call_filter: MALFORMED_FUNCTION_CALL".
        finish_reason = (self._finish_reason or "stop").partition(":")[0].lower()
        if finish_reason in _FAILURES_BY_FINISH_REASON:
            failure, message = _FAILURES_BY_FINISH_REASON[finish_reason]
            raise ModelError(failure, f"{message} ({self._finish_reason})")
        parts: list[Text | Reasoning | ToolCall] = [*self._build_reasoning_parts()]
        if self._text_deltas:
            parts.append(Text("".join(self._text_deltas)))
        parts += [ToolCall(call.id, call.name, "".join(call.arguments) or "{}") for call in self._calls]
        return Response(tuple(parts), "refusal" if self._is_refusal else _STOP_REASONS.get(finish_reason, "end"))

    def _build_reasoning_parts(self) -> list[Reasoning]:
        """Return a part for plain-text reasoning, and one for the other provider fields, which may be signed."""
        text, fields, parts = "".join(self._reasoning_deltas), self._provider_fields, []
        if THINKING_CHUNK in fields:
            fields[THINKING_CHUNK] |= {"type": "thinking", "thinking": [{"type": "text", "text": text}]}
        # `reasoning_details` repeats the text of `reasoning`.
        elif self._reasoning_field and (self._reasoning_field != "reasoning" or "reasoning_details" not in fields):
            parts.append(Reasoning(text, self.origin, self._reasoning_field, is_signed=False))
            text = ""
        fields_by_call = [call.provider_fields for call in self._calls]
        if text or fields or any(fields_by_call):
            parts.append(Reasoning(text, self.origin, {"message": fields, "calls": fields_by_call}))
        return parts

    def _add_delta(self, delta: JsonObject) -> None:
        for name, value in delta.items():
            if not value:
                continue
            if name == "content":
                self._add_content(value)
            elif name == "tool_calls":
                for fragment in value:
                    self._add_tool_call_fragment(fragment)
            elif name in _REASONING_FIELDS and isinstance(value, str):
                # Some servers send the same text under both names.
                self._reasoning_field = self._reasoning_field or name
                if name == self._reasoning_field:
                    self._count_generated(value)
                    self._reasoning_deltas.append(value)
            elif name == "function_call":
                self._add_tool_call_fragment({"function": value})
            elif name == "refusal":
                self._add_content(value)
                self._is_refusal = True
            elif name not in _RESPONSE_ONLY_FIELDS and isinstance(value, str | list | dict):
                merge_field(self._provider_fields, name, value)

    def _add_content(self, content: Any) -> None:
        """Add `content`, which is a string, a typed chunk or a list of those."""
        if isinstance(content, str):
            self._count_generated(content)
            self._text_deltas.append(content)
        elif isinstance(content, list):
            for chunk in content:
                self._add_content(chunk)
        elif isinstance(content, dict) and content.get("type") in ("thinking", "reasoning"):
            text = _extract_text(content)
            self._count_generated(text)
            self._reasoning_deltas.append(text)
            if content["type"] == "thinking":
                merge_field(self._provider_fields, THINKING_CHUNK, content | {"thinking": None})
        elif text := _extract_text(content):
            self._add_content(text)

    def _add_tool_call_fragment(self, fragment: JsonObject) -> None:
        """Add `fragment` to the tool call that it continues, or start a new call."""
        index, call_id, function = fragment.get("index"), fragment.get("id"), fragment.get("function") or {}
        name, arguments = function.get("name"), function.get("arguments") or ""
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments, ensure_ascii=False)
        call = self._calls[-1] if index is None and self._calls else self._calls_by_index.get(index)
        # Some servers give every call the same index or none, and the same id or none.
        if call and call.name and name:
            if call_id and str(call_id) != call.id:
                call = None
            elif arguments.startswith("{") and call.is_complete:
                if name == call.name and "".join(call.arguments) in (arguments, "{}"):
                    call.arguments.clear()
                else:
                    call = None
        if call is None:
            call = self._calls_by_index[index] = _PartialToolCall()
            self._calls.append(call)
        call.id = call.id or str(call_id or "")
        call.name = call.name or str(name or "")
        if arguments:
            self._count_generated(arguments)
            call.arguments.append(arguments)
        if not _STANDARD_CALL_FIELDS.issuperset(fragment):
            for field_name, value in fragment.items():
                if value and field_name not in _STANDARD_CALL_FIELDS:
                    merge_field(call.provider_fields, field_name, value)

    def _update_usage(self, usage: JsonObject) -> None:
        input_details = usage.get("prompt_tokens_details") or {}
        output_details = usage.get("completion_tokens_details") or {}
        input_tokens, output_tokens = int(usage.get("prompt_tokens") or 0), int(usage.get("completion_tokens") or 0)
        # Some providers count reasoning, which is billed as output, only in `total_tokens`.
        unlisted_tokens = max(0, int(usage.get("total_tokens") or 0) - input_tokens - output_tokens)
        unlisted_tokens = unlisted_tokens if input_tokens else 0
        cached_tokens = input_details.get("cached_tokens") or usage.get("cached_tokens")
        self.usage = TokenUsage(
            input=input_tokens,
            cached=int(usage.get("prompt_cache_hit_tokens") or cached_tokens or 0),
            cache_write=int(input_details.get("cache_write_tokens") or usage.get("cache_creation_input_tokens") or 0),
            output=output_tokens + unlisted_tokens,
            reasoning=int(output_details.get("reasoning_tokens") or unlisted_tokens),
        )
        self.reported_cost = _parse_billed_cost(usage) or self.reported_cost


def _extract_text(chunk: Any) -> str:
    """Return the text inside the content `chunk`, which may nest further chunks."""
    if isinstance(chunk, list):
        return "".join(map(_extract_text, chunk))
    if isinstance(chunk, dict):
        return _extract_text(chunk.get("text") or chunk.get("thinking") or chunk.get("summary"))
    return chunk if isinstance(chunk, str) else ""


def _parse_billed_cost(usage: JsonObject) -> float | None:
    """Return the US dollars that OpenRouter reports for a call, or None if `usage` does not give the whole amount."""
    cost = _parse_amount(usage.get("cost"))
    if not usage.get("is_byok"):
        return cost
    # With the user's own provider key, `cost` is only OpenRouter's fee, and the provider bills the inference.
    details = usage.get("cost_details")
    upstream_cost = _parse_amount(details.get("upstream_inference_cost")) if isinstance(details, dict) else None
    return upstream_cost + (cost or 0.0) if upstream_cost else None


def _parse_amount(value: object) -> float | None:
    return float(value) if isinstance(value, int | float) and value > 0 else None
