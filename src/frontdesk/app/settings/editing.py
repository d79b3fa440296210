"""Applies submitted forms to the settings file: all of a change, or none of it."""

import asyncio
import hmac
import re
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tomlkit import TOMLDocument

from frontdesk.app.settings import consequences, forms, validation
from frontdesk.app.settings.fields import FormField
from frontdesk.app.settings.form_errors import (
    ConfirmationRequiredError,
    EditConflictError,
    FieldError,
    FormValidationError,
)
from frontdesk.app.settings.forms import EntrySection, GeneralSection, SettingsForm
from frontdesk.app.settings.history import SettingsAuthor
from frontdesk.app.settings.toml_edits import edit_toml, set_toml_value
from frontdesk.app.settings.writer import edit_settings
from frontdesk.core.errors import UsageError, format_suggestion
from frontdesk.core.mandates import LOCAL_SOURCES
from frontdesk.core.repositories import is_local_repository
from frontdesk.core.settings import Settings
from frontdesk.core.stored_secrets import STORED_SECRET_PREFIX, get_variable, is_stored_secret
from frontdesk.git.local_checkout import inspect_checkout
from frontdesk.runtime.runtime import Runtime
from frontdesk.runtime.settings_loader import parse_settings
from frontdesk.utils.files import write_file_atomically
from frontdesk.utils.text import format_single_line

_NAME_PATTERN = re.compile(r"\w[\w.-]{0,99}")
_MODEL_NAME_PATTERN = re.compile(r"[^\s/]+/\S{1,200}")
_MIN_SECRET_LENGTH = 12
_MERGED_LIST_KINDS = ("list", "lines")


@dataclass(frozen=True)
class FormSubmission:
    """The fields to change, by key. A field that is absent keeps its value."""

    values: Mapping[str, Any] = field(default_factory=dict)
    base: Mapping[str, Any] = field(default_factory=dict)
    """The values that the author saw. With them, a concurrent change is merged or reported, and never overwritten."""
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The secrets to store, by the key that names their variable."""


class SettingsEdit:
    """A change in progress, made while the settings lock is held. Each method raises `FormValidationError`."""

    def __init__(self, runtime: Runtime, text: str) -> None:
        self._runtime = runtime
        self.text = text
        self.settings = parse_settings(text, runtime.live_settings.path)
        self.entered_secrets: dict[str, str] = {}

    def update_general(self, section: GeneralSection, submission: FormSubmission) -> None:
        self._apply_form(forms.build_general_form(self.settings, section), submission)

    def update_entry(self, section: EntrySection, name: str, submission: FormSubmission) -> None:
        self._apply_form(forms.build_entry_form(self.settings, section, name), submission)

    def add_entry(self, section: EntrySection, name: str, source_type: str, submission: FormSubmission) -> None:
        """Add the entry `name`. Repeating a submission that was saved changes nothing."""
        try:
            form = forms.build_blank_form(section, name, source_type)
        except UsageError as error:
            raise FormValidationError(FieldError("type", str(error))) from error
        entries = forms.list_entries(self.settings, section)
        if name in entries and getattr(entries[name], "type", "") == form.source_type:
            old_text = self.text
            self.update_entry(section, name, FormSubmission(submission.values, secrets=submission.secrets))
            if self.text == old_text:
                return
        if name.casefold() in map(str.casefold, entries):
            raise FormValidationError(FieldError("name", "an entry with this name exists. Edit it, or choose another"))
        if message := _validate_name(self.settings, section, name):
            raise FormValidationError(FieldError("name", message))
        self._apply_form(form, submission, is_new=True)

    def remove_entry(self, section: EntrySection, name: str, version: str | None) -> None:
        """Remove the entry `name`, unless it is in use or is no longer at `version`."""
        form = forms.build_entry_form(self.settings, section, name)
        if version not in (None, form.version):
            message = "Someone changed this entry after you loaded it. Reload the page, and check it first."
            raise EditConflictError([FieldError("", message)], {})
        if section == "providers" and (keys := validation.list_provider_references(self.settings, name)):
            raise FormValidationError(FieldError("", f"{name} is still used by {', '.join(keys)}. Change that first."))
        text = edit_toml(self.text, lambda document: set_toml_value(document, form.key_path, None))
        try:
            self._accept_text(form, text)
        except FormValidationError as error:
            raise FormValidationError(FieldError("", f"{name} is still in use. Without it, {error}")) from error

    def _apply_form(self, form: SettingsForm, submission: FormSubmission, *, is_new: bool = False) -> None:
        values, errors = self._parse_submission(form, submission)
        changes = _merge_changes(form, values, submission.base)

        def write_changes(document: TOMLDocument) -> None:
            if is_new:
                set_toml_value(document, form.key_path, {"type": form.source_type} if form.source_type else {})
            for key, value in changes.items():
                set_toml_value(document, (*form.key_path, *key.split(".")), value)

        text = edit_toml(self.text, write_changes)
        unparsed_keys = {error.field for error in errors}
        errors += [error for error in validation.list_schema_errors(form, text) if error.field not in unparsed_keys]
        if errors:
            raise FormValidationError(*errors)
        self._accept_text(form, text)

    def _accept_text(self, form: SettingsForm, text: str) -> None:
        settings = validation.parse_edited_settings(form, text, self._runtime.live_settings.path)
        if errors := validation.list_reference_errors(form, self.settings, settings, self._runtime.models.plugins):
            raise FormValidationError(*errors)
        if form.section == "repos" and (repo := settings.repos.get(form.name)):
            old_repo = self.settings.repos.get(form.name)
            if is_local_repository(repo.url) and not (old_repo and old_repo.url == repo.url):
                _validate_local_repository(repo.url)
        self.text, self.settings = text, settings

    def _parse_submission(
        self, form: SettingsForm, submission: FormSubmission
    ) -> tuple[dict[str, Any], list[FieldError]]:
        """Return the valid values by key, with a variable's name for each secret, and the errors of the others."""
        values: dict[str, Any] = {}
        errors = []
        entered_secrets = {key: value.strip() for key, value in submission.secrets.items() if value.strip()}
        for key in dict.fromkeys([*entered_secrets, *submission.values]):
            try:
                if key not in form.fields:
                    raise ValueError(f"this form has no such field{format_suggestion(key, form.fields)}")
                if key in entered_secrets:
                    values[key] = self._add_secret(form.fields[key], entered_secrets[key])
                else:
                    values[key] = form.fields[key].parse_value(submission.values[key])
            except ValueError as error:
                errors.append(FieldError(key, str(error)))
        return values, errors

    def _add_secret(self, form_field: FormField, value: str) -> str:
        """Return the name under which `value` will be stored."""
        if form_field.kind != "secret":
            raise ValueError("this field takes no secret")
        if self._runtime.shared_database:
            raise ValueError("the desk's other machines could not read a stored secret. Name a variable instead")
        is_private_key = form_field.key == "private_key_env"
        if not re.fullmatch(r"[ -~\r\n]+" if is_private_key else r"[!-~]+", value):
            raise ValueError("contains a space, a line break or a non-ASCII character. Copy it again")
        name = form_field.value or ""
        if not (is_stored_secret(name) and hmac.compare_digest(get_variable(name), value)):
            name = STORED_SECRET_PREFIX + secrets.token_hex(6).upper()
        self.entered_secrets[name] = value
        return name


async def save_edit(
    runtime: Runtime,
    author: SettingsAuthor,
    summary: str,
    change: Callable[[SettingsEdit], None],
    confirmation: str | None = None,
) -> None:
    """Apply `change` to the current file, and record it in the history.

    Raises:
        FormValidationError: A value is invalid, or conflicts with a concurrent change.
        ConfirmationRequiredError: The change has consequences that `confirmation` is not for.
    """
    directory = runtime.home.secrets_directory
    variables: set[str] = set()

    def edit_text(text: str) -> str:
        edit = SettingsEdit(runtime, text)
        old_settings = edit.settings
        change(edit)
        # A secret is registered for redaction only once it is saved, because a rejected one may be ordinary text.
        if any(len(value) >= _MIN_SECRET_LENGTH and value in edit.text for value in edit.entered_secrets.values()):
            raise FormValidationError(FieldError("", "The secret is also in another setting. Remove it from there."))
        warnings = consequences.list_secret_warnings(old_settings, edit.settings, edit.entered_secrets)
        warnings += runtime.store.read_blocking(consequences.list_ticket_warnings, old_settings, edit.settings)
        if warnings and (error := ConfirmationRequiredError(warnings)).confirmation != confirmation:
            raise error
        variables.update(edit.entered_secrets, (use.variable for use in consequences.iter_secret_uses(old_settings)))
        for name, value in edit.entered_secrets.items():
            write_file_atomically(directory / name, value.encode())
        return edit.text

    def save_blocking() -> None:
        with _delete_unused_secrets(runtime, variables):
            edit_settings(runtime, author, summary, edit_text)

    await asyncio.to_thread(save_blocking)


@contextmanager
def _delete_unused_secrets(runtime: Runtime, variables: set[str]) -> Iterator[None]:
    """On exit, delete the stored secrets among `variables` that the settings file does not name."""
    try:
        yield
    finally:
        path = runtime.live_settings.path
        for name in filter(is_stored_secret, variables):
            if not path.exists() or name.encode() not in path.read_bytes():
                (runtime.home.secrets_directory / name).unlink(missing_ok=True)


def _merge_changes(form: SettingsForm, values: Mapping[str, Any], base: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `values` that differ from the form's, merged with changes since `base`. Raises `EditConflictError`."""
    changes, conflicts = {}, {}
    for key, value in values.items():
        form_field = form.fields[key]
        current = form_field.value
        base_value = base.get(key, current)
        if value == current or (value == base_value and key in base):
            continue
        if base_value == current:
            changes[key] = value
        elif form_field.kind in _MERGED_LIST_KINDS and all(isinstance(x, list) for x in (value, base_value, current)):
            kept_items = [item for item in current if item in value or item not in base_value]
            changes[key] = kept_items + [item for item in value if item not in base_value and item not in current]
        else:
            conflicts[key] = form_field
    if conflicts:
        errors = [FieldError(key, _describe_conflict(form_field)) for key, form_field in conflicts.items()]
        raise EditConflictError(errors, {key: form_field.value for key, form_field in conflicts.items()})
    return changes


def _describe_conflict(form_field: FormField) -> str:
    current_text = format_single_line(form_field.text.replace("\n", ", "), 300) or "empty"
    return f"someone changed this to “{current_text}” after you loaded it. Save again to replace their value"


def _validate_name(settings: Settings, section: EntrySection, name: str) -> str | None:
    """Return the reason why `name` is invalid for a new entry of `section`, or None."""
    if section == "models":
        return None if _MODEL_NAME_PATTERN.fullmatch(name) and name.isprintable() else "should be provider/model"
    if section == "jobs":
        source_name, _, name = name.partition("/")
        if getattr(settings.sources.get(source_name), "type", "") != "schedule":
            return "should be SOURCE/JOB, where SOURCE is a Source of type schedule"
    if section == "sources" and name in LOCAL_SOURCES:
        return "is the name of a built-in Source"
    return None if _NAME_PATTERN.fullmatch(name) else "should have 1 to 100 letters, digits or any of . _ -"


def _validate_local_repository(path: str) -> None:
    try:
        asyncio.run(inspect_checkout(path))  # This runs on a worker thread, which has no event loop.
    except UsageError as error:
        raise FormValidationError(FieldError("url", str(error))) from error
