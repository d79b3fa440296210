"""Provider-independent types for a conversation with a model."""

from typing import Any, Literal

from msgspec import Struct

from frontdesk.core.tool_calls import decode_tool_arguments


class Part(Struct, frozen=True, tag=True, omit_defaults=True):
    """Base class of the content parts of a message."""


class Text(Part, frozen=True):
    """A plain text part."""

    text: str


class Image(Part, frozen=True):
    """An image part."""

    media_type: str
    data: bytes


class Reasoning(Part, frozen=True):
    """A model's reasoning, which is not shown as its reply."""

    text: str
    origin: str
    """The "provider/model" that produced the reasoning. `replay` is sent back only to that model."""
    replay: Any = None
    """The provider's opaque fields, in a form that its wire format's adapter defines."""
    is_signed: bool = True
    """Whether `replay` may be valid only while the preceding history is unchanged."""


class ToolCall(Part, frozen=True):
    """A model's request to run the tool `name`."""

    id: str
    name: str
    arguments: str
    """The JSON text that the model generated, which may be malformed."""

    @property
    def summary(self) -> str:
        """The tool name and its main argument, for display."""
        try:
            arguments = decode_tool_arguments(self.arguments)
        except ValueError:
            return f"{self.name} {self.arguments}"
        subject_keys = ("command", "cmd", "path", "file_path", "page", "summary", "text")
        subject = next((arguments[key] for key in subject_keys if key in arguments), "")
        return f"{self.name} {subject}"


class ToolResult(Part, frozen=True):
    """The result of the ToolCall whose id is `call_id`."""

    call_id: str
    text: str
    is_error: bool = False


StopReason = Literal["end", "length", "refusal", "pause"]


class Request(Struct, frozen=True, tag=True):
    """A message to the model. Tool results precede the other parts."""

    parts: tuple[Text | Image | ToolResult, ...]


class Response(Struct, frozen=True, tag=True, omit_defaults=True):
    """A message from the model."""

    parts: tuple[Text | Reasoning | ToolCall, ...]
    stop: StopReason = "end"
    """Tool calls may run only if this is "end". Otherwise their arguments may be truncated."""
    input_tokens: int = 0
    """The size of the request as the provider reported it, or 0 if it reported none."""

    def strip_signed_reasoning(self) -> Response:
        """Return the response as it can be sent after a history edit. If nothing is removed, return `self`."""
        parts = tuple(part for part in self.parts if not (isinstance(part, Reasoning) and part.is_signed))
        return self if len(parts) == len(self.parts) else Response(parts or (Text("(no reply)"),), self.stop)

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.parts if isinstance(part, Text))

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]

    @property
    def is_empty(self) -> bool:
        """Whether the response ended normally with no text and no tool call."""
        return self.stop == "end" and not self.tool_calls and not self.text.strip()


ModelMessage = Request | Response


class ToolSpec(Struct, frozen=True):
    """A tool definition. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: dict[str, Any]


class Prompt(Struct, frozen=True):
    """The complete input of a model call."""

    system: str
    messages: tuple[ModelMessage, ...]
    """Consecutive Requests are allowed. An unchanged message is the same object in the next Prompt."""
    tools: tuple[ToolSpec, ...] = ()
    max_tokens: int | None = None
    allows_empty_reply: bool = False
    """If False, a reply with no text and no tool call is a failed call."""
