"""A strict fake of each preset's provider.

Each fake checks the path, the credential and the SDK's request type, then its provider's own rules. The types are those
of `anthropic` 2.25, `openai` 3.79, `mistralai` 3.14 and `groq` 1.7. The rules and their sources:

- anthropic: signatures that match the prefix, at most 4 cache markers, the workspace header. From the SDK, and
  second-hand accounts of the signature rule.
- bedrock: the same message rules, and a bearer token. From AWS, "Inference using Anthropic Messages API", and the SDK's
  Mantle client.
- vertex: the same message rules, the model in the path, and `anthropic_version` in the body. From the SDK's Vertex
  client and LiteLLM 1.117. Frontdesk sends "vertex-2023-10-16", as LiteLLM does; the SDK sends a later version.
- openai: intact encrypted reasoning, `phase`, and call ids of at most 64 characters. From the SDK, and a user's report
  in decolua/9router.
- azure: the same, and the `api-key` header. From Microsoft Learn on the v1 API, the SDK's Azure client, and a user's
  report in openai/codex.
- gemini: a thought signature on each turn's first call. From Google, "OpenAI compatibility", and users' reports in
  jeremychone/rust-genai and open-webui/computer.
- mistral: call ids of 9 characters, and no user message right after a tool result. From users' reports in
  mistralai/mistral-common and karthink/gptel.
- groq: no field beyond the SDK's. From a user's report in janhq/jan.
- deepseek, kimi: non-empty `reasoning_content` on every turn. From LiteLLM 1.117.
- openrouter: intact `reasoning_details`, and an output limit. From a user's report in can1357/oh-my-pi.
- vllm: reasoning returned in the field that it came in. From the "Interleaved Thinking" pages of vLLM and LocalAI.
  For qwen, glm, ollama and llamacpp, the same rule is an assumption.
"""

import json
import re
from collections.abc import Callable
from copy import replace
from dataclasses import dataclass, field
from functools import cache
from hashlib import sha256
from itertools import count, pairwise
from pkgutil import resolve_name

from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.support.providers import FakeCompletion, build_error_response, build_sse_response, build_stream_events
from tests.support.sdk_types import get_field_types, matches_type

KEY = "strict-fake-key-0123456789"
WORKSPACE_ID = "wrkspc_01"
_CHAT_TYPE = "openai.types.chat.completion_create_params:CompletionCreateParamsStreaming"
_RESPONSES_TYPE = "openai.types.responses.response_create_params:ResponseCreateParamsStreaming"
_MESSAGES_TYPE = "anthropic.types.message_create_params:MessageCreateParamsStreaming"
_GROQ_TYPE = "groq.types.chat.completion_create_params:CompletionCreateParams"
_MISTRAL_TYPE = "mistralai.client.models.chatcompletionstreamrequest:ChatCompletionStreamRequestTypedDict"


class RequestRejectedError(Exception):
    def __init__(self, message, status=400):
        super().__init__(message)
        self.status = status


def require(condition, message, status=400):
    if not condition:
        raise RequestRejectedError(message, status)


@dataclass
class StrictRequest:
    model: str
    body: dict
    headers: dict
    reasoning_by_call_id: dict
    """The reasoning that this model sent with each of its tool calls."""

    @property
    def items(self):
        return self.body.get("messages") or self.body["input"]

    @property
    def assistant_messages(self):
        return [item for item in self.items if item.get("role") == "assistant"]

    def get_sent_reasoning(self, message):
        return self.reasoning_by_call_id.get(message["tool_calls"][0]["id"]) if "tool_calls" in message else None


def check_chat_tool_calls(request):
    pending_ids = []
    for message in request.items:
        if message["role"] == "tool":
            require(message["tool_call_id"] in pending_ids, "A tool message has no matching tool call.")
            pending_ids.remove(message["tool_call_id"])
            continue
        require(not pending_ids, "A tool call has no tool message.")
        calls = message.get("tool_calls", ())
        require(calls or message["content"], "A message has neither content nor tool calls.")
        require(all(isinstance(json.loads(call["function"]["arguments"]), dict) for call in calls), "Bad arguments.")
        pending_ids = [call["id"] for call in calls]
    require(request.items[-1]["role"] != "assistant", "The last message is the assistant's.")


def check_reasoning_content(request):
    for message in request.assistant_messages:
        require(message.get("reasoning_content"), "reasoning_content must be passed back in thinking mode.")


def build_reasoning_check(field_name):
    """Return a rule for a server whose chat template needs its earlier reasoning in `field_name`."""

    def check_reasoning_is_returned(request):
        for message in request.assistant_messages:
            reasoning = request.get_sent_reasoning(message)
            require(reasoning in (None, message.get(field_name)), f"{field_name} was not returned unchanged.")

    return check_reasoning_is_returned


def check_openrouter_request(request):
    require(request.body.get("max_tokens", 65_536) <= 32_000, "You can only afford 32000 tokens.", 402)
    for message in request.assistant_messages:
        for detail in message.get("reasoning_details", ()):
            require(detail["signature"] == sign(request.model, detail["text"]), "Invalid signature.")


def check_thought_signatures(request):
    for message in request.assistant_messages:
        for call in message.get("tool_calls", ())[:1]:
            signature = call.get("extra_content", {}).get("google", {}).get("thought_signature")
            valid_signatures = (sign(request.model, call["id"]), "skip_thought_signature_validator")
            require(signature in valid_signatures, "Function call is missing a thought_signature.")


def check_mistral_messages(request):
    for previous, message in pairwise(request.items):
        require((previous["role"], message["role"]) != ("tool", "user"), "Unexpected role 'user' after role 'tool'")
        for call in message.get("tool_calls", ()):
            require(re.fullmatch("[A-Za-z0-9]{9}", call["id"]), "Id must be a-z, A-Z, 0-9, with a length of 9.")


def check_responses_items(request):
    require(request.body["store"] is False, "This fake stores nothing.")
    ids_by_type = {"function_call": [], "function_call_output": []}
    for item, next_item in pairwise([*request.items, {}]):
        if item.get("type") == "reasoning":
            expected_content = sign(request.model, item["summary"][0]["text"])
            require(item.get("encrypted_content") == expected_content, "The encrypted content could not be verified.")
            require("id" in next_item, "A reasoning item was provided without its required following item.")
        elif item.get("type") in ids_by_type:
            require(len(item["call_id"]) <= 64, "call_id: string too long. Expected maximum length 64.")
            ids_by_type[item["type"]].append(item["call_id"])
        if item.get("role") == "assistant" and next_item.get("call_id") in request.reasoning_by_call_id:
            require(item.get("phase") == "commentary", "phase was not kept.")
    require(ids_by_type["function_call"] == ids_by_type["function_call_output"], "A tool call has no output.")


def check_messages_request(request):
    require(json.dumps(request.body).count('"cache_control"') <= 4, "At most 4 blocks may have cache_control.")
    require(request.headers.get("anthropic-version"), "anthropic-version: header is required")
    pending_ids = []
    for message, expected_signature in zip(request.items, list_prefix_signatures(request), strict=False):
        blocks = message["content"]
        result_ids = [block.get("tool_use_id") for block in blocks[: len(pending_ids)]]
        require(sorted(pending_ids) == sorted(filter(None, result_ids)), "tool_use ids have no tool_result blocks.")
        pending_ids = [block["id"] for block in blocks if block["type"] == "tool_use"]
        require(all(re.fullmatch(r"[A-Za-z0-9_-]+", call_id) for call_id in pending_ids), "Invalid tool_use id.")
        require(all(block["text"].strip() for block in blocks if block["type"] == "text"), "Blank text block.")
        for block in blocks:
            require(block["type"] != "thinking" or block["signature"] == expected_signature, "Invalid `signature`.")


def check_workspace_header(request):
    require(request.headers.get("anthropic-workspace-id") == WORKSPACE_ID, "anthropic-workspace-id is required.")


def check_vertex_body(request):
    require("model" not in request.body, "model: Extra inputs are not permitted")
    require(request.body.get("anthropic_version"), "anthropic_version: Field required")


def sign(*values):
    return sha256(json.dumps(values).encode()).hexdigest()[:24]


def list_prefix_signatures(request):
    """Return the signature of a thinking block in each message, and in the response. It binds all that precedes it."""
    signatures = [sign(request.model, request.body.get("system"), request.body.get("tools"))]
    for message in request.items:
        blocks = [remove_fields(block, ("cache_control",)) for block in message["content"]]
        signatures.append(sign(signatures[-1], blocks))
    return signatures


def remove_fields(value, names):
    return {name: item for name, item in value.items() if name not in names}


def list_deltas(events):
    return [choice["delta"] for event in events for choice in event["choices"]]


def stream_reasoning_field(request, completion, events):
    for delta in list_deltas(events):
        if "reasoning_content" in delta:
            delta["reasoning"] = delta.pop("reasoning_content")


def stream_openrouter(request, completion, events):
    stream_reasoning_field(request, completion, events)
    details = {"type": "reasoning.text", "index": 0}
    deltas = [delta for delta in list_deltas(events) if "reasoning" in delta]
    for delta in deltas:
        delta["reasoning_details"] = [details | {"text": delta["reasoning"]}]
    for delta in deltas[-1:]:
        delta["reasoning_details"].append(details | {"signature": sign(request.model, completion.reasoning)})


def stream_gemini(request, completion, events):
    for delta in list_deltas(events):
        delta.pop("reasoning_content", None)
        for call in delta.get("tool_calls", ()):
            if call.pop("index") == 0 and "id" in call:
                call["extra_content"] = {"google": {"thought_signature": sign(request.model, call["id"])}}
    events[-2]["choices"][0]["finish_reason"] = "stop"


def stream_mistral(request, completion, events):
    for delta in list_deltas(events):
        if text := delta.pop("reasoning_content", None):
            delta["content"] = [{"type": "thinking", "thinking": [{"type": "text", "text": text}]}]


def stream_groq(request, completion, events):
    stream_reasoning_field(request, completion, events)
    for delta in list_deltas(events):
        delta |= {"channel": "analysis"} if "reasoning" in delta else {}
    usage = events.pop()["usage"]
    events[-1]["x_groq"] = {"usage": usage}


def stream_responses(request, completion, events):
    for item in events[-1]["response"]["output"]:
        if item["type"] == "reasoning":
            item["encrypted_content"] = sign(request.model, completion.reasoning)
        elif item["type"] == "message":
            item["phase"] = "commentary" if completion.calls else "final_answer"


def stream_messages(request, completion, events):
    for event in events:
        if "signature" in event.get("delta", ()):
            event["delta"]["signature"] = list_prefix_signatures(request)[-1]


@dataclass(frozen=True)
class ProviderSpec:
    base_path: str
    rules: tuple[Callable, ...]
    adapt_stream: Callable = lambda request, completion, events: None
    api: str = "openai"
    path: str = "/chat/completions"
    request_type: str = _CHAT_TYPE
    extensions: tuple[str, ...] = ()
    """The fields that the provider accepts beyond `request_type`."""
    key_header: str | None = "Authorization"


def build_chat_spec(base_path, *rules, **fields):
    return ProviderSpec(base_path, (check_chat_tool_calls, *rules), **fields)


_RETURNS_REASONING_CONTENT = build_reasoning_check("reasoning_content")
_REASONING_CONTENT = build_chat_spec("/v1", _RETURNS_REASONING_CONTENT, extensions=("reasoning_content",))
_REQUIRED_REASONING_CONTENT = replace(_REASONING_CONTENT, rules=(*_REASONING_CONTENT.rules, check_reasoning_content))
_REASONING = build_chat_spec(
    "/v1", build_reasoning_check("reasoning"), adapt_stream=stream_reasoning_field, extensions=("reasoning",)
)
_RESPONSES = ProviderSpec("/v1", (check_responses_items,), stream_responses, "responses", "/responses", _RESPONSES_TYPE)
_MESSAGES = ProviderSpec("", (check_messages_request,), stream_messages, "anthropic", "/v1/messages", _MESSAGES_TYPE)
SPECS = {
    "deepseek": replace(_REQUIRED_REASONING_CONTENT, base_path=""),
    "anthropic": replace(_MESSAGES, rules=(check_messages_request, check_workspace_header), key_header="x-api-key"),
    "openai": _RESPONSES,
    "openrouter": build_chat_spec(
        "/api/v1",
        check_openrouter_request,
        adapt_stream=stream_openrouter,
        extensions=("reasoning", "reasoning_details", "cache_control"),
    ),
    "qwen": replace(_REASONING_CONTENT, base_path="/compatible-mode/v1"),
    "glm": replace(_REASONING_CONTENT, base_path="/api/paas/v4"),
    "kimi": _REQUIRED_REASONING_CONTENT,
    "gemini": build_chat_spec(
        "/v1beta/openai", check_thought_signatures, adapt_stream=stream_gemini, extensions=("extra_content",)
    ),
    "mistral": build_chat_spec("/v1", check_mistral_messages, adapt_stream=stream_mistral, request_type=_MISTRAL_TYPE),
    "groq": build_chat_spec("/openai/v1", adapt_stream=stream_groq, request_type=_GROQ_TYPE),
    "azure": replace(_RESPONSES, base_path="/openai/v1", key_header="api-key"),
    "bedrock": replace(_MESSAGES, base_path="/anthropic"),
    "vertex": replace(
        _MESSAGES,
        base_path="/v1/projects/example/locations/global",
        path="/publishers/anthropic/models/(?P<model>[^/]+):streamRawPredict",
        rules=(check_messages_request, check_vertex_body),
        extensions=("anthropic_version",),
    ),
    "ollama": replace(_REASONING, key_header=None),
    "llamacpp": replace(_REASONING_CONTENT, key_header=None),
    "vllm": replace(_REASONING, key_header=None),
}


@cache
def _is_valid_field(type_name, field_name, value_json):
    field_type = get_field_types(resolve_name(type_name)).get(field_name)
    return field_type is not None and matches_type(json.loads(value_json), field_type)


def check_request_type(spec, request):
    """Validate each field and each message of `request` separately, so that unchanged ones are validated once."""
    for name, value in remove_fields(request.body, (*spec.extensions, "messages", "input")).items():
        require(_is_valid_field(spec.request_type, name, json.dumps(value)), f"The field {name} is not supported.")
    for item in request.items:
        item = remove_fields(item, spec.extensions)
        if "tool_calls" in item:
            item["tool_calls"] = [remove_fields(call, spec.extensions) for call in item["tool_calls"]]
        name = "input" if "input" in request.body else "messages"
        require(_is_valid_field(spec.request_type, name, json.dumps([item])), f"Invalid message: {item}")


@dataclass
class StrictProviderServer:
    """Serves the provider of `preset`. `responder` maps each valid `StrictRequest` to a `FakeCompletion`."""

    preset: str
    responder: Callable = lambda request: FakeCompletion()
    requests: list = field(default_factory=list)
    rejections: list = field(default_factory=list)

    def __post_init__(self):
        self.spec = SPECS[self.preset]
        self._reasoning_by_model = {}
        self._call_numbers = count()
        app = web.Application()
        app.router.add_post("/{path:.*}", self._handle_request)
        self.server = TestServer(app)

    def build_settings(self, monkeypatch):
        """Set the variables that the provider requires, and return its settings table."""
        monkeypatch.setenv("STRICT_KEY", KEY)
        monkeypatch.setenv("ANTHROPIC_WORKSPACE_ID", WORKSPACE_ID)
        base_url = f"http://127.0.0.1:{self.server.port}{self.spec.base_path}"
        return {"base_url": base_url} | ({"key_env": "STRICT_KEY"} if self.spec.key_header else {})

    async def _handle_request(self, http_request):
        try:
            request = self._validate_request(http_request, await http_request.json())
        except RequestRejectedError as error:
            self.rejections.append(str(error))
            return build_error_response(error.status, str(error))
        self.requests.append(request)
        completion = self.responder(request)
        calls = tuple((f"c{next(self._call_numbers):08}", name, arguments) for _, name, arguments in completion.calls)
        completion = replace(completion, calls=calls)
        request.reasoning_by_call_id.update((call[0], completion.reasoning or None) for call in calls)
        events = build_stream_events(self.spec.api, completion)
        self.spec.adapt_stream(request, completion, events)
        return build_sse_response(events)

    def _validate_request(self, http_request, body):
        spec = self.spec
        path_match = re.fullmatch(spec.base_path + spec.path, http_request.path)
        require(path_match, "Not Found", 404)
        if spec.key_header:
            expected_value = f"Bearer {KEY}" if spec.key_header == "Authorization" else KEY
            require(http_request.headers.get(spec.key_header) == expected_value, "Invalid credential.", 401)
        model = path_match.groupdict().get("model") or body["model"]
        request = StrictRequest(model, body, http_request.headers, self._reasoning_by_model.setdefault(model, {}))
        check_request_type(spec, request)
        for rule in spec.rules:
            rule(request)
        return request
