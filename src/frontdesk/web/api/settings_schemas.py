"""Request and response bodies of the settings API."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictFloat, StrictInt

from frontdesk.app.settings.editing import FormSubmission
from frontdesk.app.settings.forms import SettingsForm
from frontdesk.app.settings.history import SettingsChange

_Name = Annotated[str, Field(max_length=500, pattern=r"^[^\x00]*$")]
_Secret = Annotated[str, Field(max_length=16_384)]
_Value = StrictBool | StrictInt | StrictFloat | str | list[str] | None


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class _ConfirmableBody(_Body):
    confirm: _Name | None = None
    """The `confirmation` of a 409 response, to accept its `warnings`."""


class SettingsUpdate(_ConfirmableBody):
    """The fields to change. The others keep their values."""

    values: dict[_Name, _Value] = {}
    """New values by field. Null restores the default."""
    base: dict[_Name, Any] = {}
    """The values that you read. A list that has changed since is merged, and any other field is a 409."""
    secrets: dict[_Name, _Secret] = {}
    """Secrets to store, by the field that names their variable, such as `key_env`. No route returns them."""

    @property
    def form(self) -> FormSubmission:
        return FormSubmission(self.values, self.base, self.secrets)


class NewSettingsEntry(SettingsUpdate):
    """An entry to add."""

    name: _Name = ""
    """For a repository, the default is the last segment of its URL. For a job, write SOURCE/JOB."""
    type: _Name = ""
    """The type of a Source."""


class ModelSelection(_ConfirmableBody):
    """A provider and its models."""

    provider: _Name
    """A preset, or a name of your own for the server at `base_url`."""
    model: _Name = ""
    escalation_model: _Name = ""
    base_url: _Name = ""
    key: _Secret = ""
    """The API key to store. Omit it to keep the current one, or to use the preset's variable."""
    version: _Name | None = None
    """Sent by the setup page, to detect a change of the providers or the pools since it was loaded."""


class Allowance(_Body):
    """What to do with the Trigger itself."""

    accept: bool = False
    """Also handle this message, as if its sender had been listed when it arrived."""


class DiagnosticsRequest(_Body):
    """The scope of a run of `doctor`."""

    repo: _Name | None = None
    """Also run the setup and the checks of this repository."""


class Diagnostics(_Body):
    """The state of the latest run of `doctor`."""

    repo: str | None
    step: str | None
    """The running step. Null once the run has ended."""
    stale: bool
    """The settings have changed since the run started."""
    findings: list[dict[str, Any]]


class SettingsTable(_Body):
    """The editable fields of a section or of an entry."""

    section: str
    name: str | None
    type: str | None
    version: str
    values: dict[str, Any]

    @classmethod
    def from_form(cls, form: SettingsForm) -> Self:
        values = {key: field.value for key, field in form.fields.items()}
        name, source_type = form.name or None, form.source_type or None
        return cls(section=form.section, name=name, type=source_type, version=form.version, values=values)


class SettingsVersion(_Body):
    """A change of the settings."""

    id: int
    at: float
    author: str | None
    """A token's name, or the login that ran a command. Null for an edit of the file."""
    interface: str
    """`dashboard`, `api`, `cli` or `file`."""
    summary: str
    diff: str

    @classmethod
    def from_change(cls, change: SettingsChange) -> Self:
        return cls(
            id=change.id,
            at=change.at,
            author=change.author.name or None,
            interface=change.author.interface,
            summary=change.summary,
            diff=change.diff,
        )


class InvalidField(_Body):
    """An error in one field."""

    field: str
    """Empty for an error that concerns no single field."""
    index: int | None
    """The zero-based position of the invalid item of a list."""
    message: str


class SettingsProblem(_Body):
    """An error response."""

    error: str
    fields: list[InvalidField] = []
    current: dict[str, Any] = {}
    """After a conflict, the current values of the conflicting fields."""
    warnings: list[str] = []
    confirmation: str | None = None
