"""The fields of the settings forms, derived from the settings schema, and the parsing of submitted values."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from types import UnionType
from typing import Annotated, Any, Literal, TypeAliasType, get_args, get_origin

from pydantic import BaseModel

from frontdesk.core.secrets import REDACTED, redact_diagnostic, redact_structure, strip_url_credentials
from frontdesk.core.settings.descriptions import get_setting_description
from frontdesk.core.stored_secrets import get_variable
from frontdesk.utils.redaction import redact

FieldKind = Literal["switch", "number", "choice", "list", "lines", "text", "pool", "secret"]

_VARIABLE_NAME_PATTERN = re.compile(r"[A-Z_][A-Z0-9_]{0,63}")
_LIST_ITEM_PATTERN = re.compile(r"""["“]([^"“”]*)["”]|'([^']*)'|([^\s,;，；、]+)""")
_MAX_INTEGER = 2**63
# For these settings an empty string turns the feature off, and differs from the default.
_KEYS_WITH_OFF_VALUE = ("setup", "check", "lint", "label")
_KEYS_WITH_GLOBS = ("protected", "optional_ci_jobs")
_LABELS = frozendict(
    cool_down="Cooldown",
    max_cost="Cost",
    max_steps="Steps",
    max_tokens="Tokens",
    max_minutes="Minutes",
    max_daily_cost="Daily cap",
    inferred="Inferred work",
    enabled="On",
    key_env="API key",
    base="Base branch",
    repo="Repository",
    repos="Repositories",
    junit="JUnit XML",
)


@dataclass(frozen=True)
class FormField:
    """An editable setting. `key` is its dotted path inside the form's table, and `value` is JSON without secrets."""

    key: str
    label: str
    help: str
    kind: FieldKind
    value: Any
    choices: tuple[str | bool, ...] = ()
    is_required: bool = False
    is_optional: bool = False
    """Whether the default is None."""
    is_advanced: bool = False
    has_off_value: bool = False
    variable: str = ""
    """For a secret, the variable that is in effect, which may be a preset's."""

    @property
    def is_editable(self) -> bool:
        """False for a table in place of a single value, such as checks by path."""
        return not isinstance(self.value, dict)

    @property
    def is_secret_set(self) -> bool:
        return bool(get_variable(self.variable))

    @property
    def text(self) -> str:
        """The value as the text of an input."""
        if self.value is None:
            return ""
        if self.kind == "number":
            return f"{self.value:.12g}"
        if self.kind == "list":
            return ", ".join(item if split_list(item) == [item] else f'"{item}"' for item in self.value)
        return "\n".join(self.value) if self.kind in ("lines", "pool") else str(self.value)

    def parse_value(self, submitted: object) -> object:
        """Return the setting for `submitted`, a JSON value or an input's text. None selects the default.

        Raises `ValueError`, with a message that does not quote `submitted`, because it may be a pasted secret.
        """
        if isinstance(submitted, str):
            text = submitted.strip()
            _validate_text(text)
            match self.kind:
                case "list":
                    submitted = split_list(text)
                case "lines" | "pool":
                    submitted = text.splitlines()
                case _ if not text:
                    return "" if self.has_off_value else None
                case "number":
                    submitted = _parse_number(text)
                case _:
                    return self._validate_string(text)
        if isinstance(submitted, list):
            items = [item.strip() for item in submitted if item.strip()]
            _validate_text("\n".join(items))
            return items or (None if self.is_optional else [])
        if isinstance(submitted, bool) and self.kind == "number":
            raise ValueError("should be a number")
        if isinstance(submitted, int | float) and not (abs(submitted) < _MAX_INTEGER and math.isfinite(submitted)):
            raise ValueError("should be a finite number")
        return submitted

    def _validate_string(self, text: str) -> str:
        # Many API keys are valid identifiers, so only upper-case names and existing variables are accepted.
        if self.kind == "secret" and not (_VARIABLE_NAME_PATTERN.fullmatch(text) or get_variable(text)):
            raise ValueError("the variable needs a name such as LOCAL_KEY. Paste the secret itself in the other box")
        if self.key.endswith("url") and strip_url_credentials(text) != text:
            raise ValueError("leave the credentials out of the URL")
        if self.key == "base_url" and "?" in text:
            raise ValueError("leave queries and keys out of the URL")
        return text


def split_list(text: str) -> list[str]:
    """Split `text` at commas, semicolons and white space, except inside quotes. A TOML array is accepted too."""
    if text.startswith("[") and text.endswith("]") and ":" not in text:
        text = text[1:-1]
    return list(dict.fromkeys(filter(None, map("".join, _LIST_ITEM_PATTERN.findall(text)))))


def build_field(model: type[BaseModel], values: dict[str, Any], key: str) -> FormField | None:
    """Build the field for the last segment of `key` in `model`, or return None if no input can edit its type."""
    name = key.rpartition(".")[2]
    field_info = model.model_fields[name]
    types = list(_iter_union_members(field_info.annotation))
    if not (kind := _select_kind(key, types)):
        return None
    default = None if field_info.is_required() else field_info.get_default(call_default_factory=True)
    value = values.get(name, list(default) if isinstance(default, tuple) else default)
    choices = [choice for member in types if get_origin(member) is Literal for choice in get_args(member)]
    return FormField(
        key,
        _LABELS.get(name) or _format_label(name),
        " ".join(get_setting_description(model, name).split()),
        kind,
        redact_structure(value, redact_diagnostic if name.endswith("url") else redact),
        tuple(choices or (True, False)) if kind == "choice" else (),
        is_required=field_info.is_required(),
        is_optional=default is None,
        has_off_value=name in _KEYS_WITH_OFF_VALUE,
        variable=value or "" if kind == "secret" else "",
    )


def _select_kind(key: str, types: list[Any]) -> FieldKind | None:
    origins = {get_origin(member) or member for member in types} - {type(None)}
    if Literal in origins:
        return "choice"
    if origins == {bool}:
        return "choice" if type(None) in types else "switch"
    if origins <= {int, float}:
        return "number"
    if origins == {tuple}:
        item_types = list(_iter_union_members(get_args(types[0])[0]))
        if not all(member is str or get_origin(member) is Literal for member in item_types):
            return None
        return "pool" if key.startswith("roles.") else "lines" if key in _KEYS_WITH_GLOBS else "list"
    if str in origins or key.endswith("url"):
        return "secret" if key.endswith("_env") else "text"
    return None


def _iter_union_members(annotation: Any) -> Iterator[Any]:
    if isinstance(annotation, TypeAliasType):
        yield from _iter_union_members(annotation.__value__)
    elif get_origin(annotation) is Annotated:
        yield from _iter_union_members(get_args(annotation)[0])
    elif get_origin(annotation) is UnionType:
        for member in get_args(annotation):
            yield from _iter_union_members(member)
    else:
        yield annotation


def _format_label(name: str) -> str:
    label = name.removesuffix("_env").replace("_", " ").capitalize()
    return re.sub(r"\b(url|api|ci|mb|mcp)\b", lambda match: match[0].upper(), label, flags=re.IGNORECASE)


def _parse_number(text: str) -> float:
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        raise ValueError("should be a number, such as 2 or 0.5") from None


def _validate_text(text: str) -> None:
    if REDACTED in redact(text):
        raise ValueError("contains a secret, which must stay out of the settings")
    if re.search(r"[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]", text):
        raise ValueError("contains a control character")
