"""Validates edited settings, and attributes each error to a field of the form."""

import re
import tomllib
from collections.abc import Iterator
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from frontdesk.app.settings.form_errors import FieldError, FormValidationError
from frontdesk.app.settings.forms import SettingsForm
from frontdesk.core.errors import UsageError
from frontdesk.core.settings import Settings
from frontdesk.models.catalog import Catalog
from frontdesk.models.plugins import ModelPlugins
from frontdesk.runtime.settings_loader import parse_settings
from frontdesk.sources.forge.settings import WRITERS_GROUP, ForgeSettings


def list_schema_errors(form: SettingsForm, text: str) -> list[FieldError]:
    """Return every error in the table of `form` in the settings `text`."""
    table: Any = reduce(getitem, form.key_path, tomllib.loads(text))
    if not form.key_path:
        table.pop("sources", None)  # Only `parse_settings` knows the schema of each Source.
    try:
        form.model.model_validate(table)
    except ValidationError as error:
        details = error.errors(include_url=False, include_input=False)
        # A value that matches no member of a union has one error for each.
        errors = [_build_schema_error(form, table, detail) for detail in reversed(details)]
        return list({(error.field, error.index): error for error in errors}.values())[::-1]
    return []


def parse_edited_settings(form: SettingsForm, text: str, path: Path) -> Settings:
    """Parse `text`, which includes checking references between tables. Raises `FormValidationError`."""
    try:
        return parse_settings(text, path)
    except UsageError as error:
        message = str(error).removeprefix(f"{path}: ")
        location, _, reason = message.partition(": ")
        key = location.removeprefix(".".join((*form.key_path, "")))
        field_error = FieldError(key, reason) if key in form.fields else FieldError("", message)
        raise FormValidationError(field_error) from error


def list_reference_errors(form: SettingsForm, old: Settings, new: Settings, plugins: ModelPlugins) -> list[FieldError]:
    """Return the errors in `new` that the schema cannot detect. Those that `old` has too block no change."""
    known_errors = {(error.field, error.message) for error in _iter_reference_errors(form, old, plugins)}
    errors = _iter_reference_errors(form, new, plugins)
    return [error for error in errors if (error.field, error.message) not in known_errors]


def list_provider_references(settings: Settings, provider: str) -> list[str]:
    """Return the keys of the settings that name a model of `provider`."""
    keys = [key for key, _, route in _iter_route_references(settings) if route.partition("/")[0] == provider]
    return list(dict.fromkeys(keys))


def _build_schema_error(form: SettingsForm, table: dict[str, Any], detail: Any) -> FieldError:
    message = detail["msg"].removeprefix("Value error, ").replace("Input should", "should").replace("tuple", "list")
    if detail["type"] == "missing" or (detail["type"] == "too_short" and detail["ctx"]["min_length"] == 1):
        message = "is required"
    location = detail["loc"]
    for length in (1, 2):
        if (key := ".".join(map(str, location[:length]))) in form.fields:
            return FieldError(key, message, next((part for part in location if isinstance(part, int)), None))
    # An error that concerns several keys names them. The one that is missing is the one to fix.
    named_keys = [word for word in re.findall(r"\w+", message) if word in form.fields]
    key = next((key for key in named_keys if key not in table), named_keys[0] if named_keys else "")
    return FieldError(key, message if key or not location else f"{'.'.join(map(str, location))}: {message}")


def _iter_reference_errors(form: SettingsForm, settings: Settings, plugins: ModelPlugins) -> Iterator[FieldError]:
    catalog = Catalog(settings, plugins)
    if form.section == "providers" and form.name in settings.providers:
        try:
            catalog.get_provider(form.name)
        except UsageError as error:
            yield FieldError("preset" if settings.providers[form.name].preset else "base_url", str(error))
            return
    for key, index, route in _iter_route_references(settings):
        try:
            if str(catalog.resolve_route(route)) != route or (key.startswith("models.") and "#" in route):
                raise UsageError("write the name as provider/model, without an effort")
        except UsageError as error:
            if key in form.fields:
                yield FieldError(key, str(error), index)
            elif form.section == "models" and key == f'models."{form.name}"':
                yield FieldError("name", str(error))
            else:
                yield FieldError("efforts" if form.section == "models" else "", f"{key}: {error}")
    if form.section == "sources" and isinstance(source := settings.sources.get(form.name), ForgeSettings):
        for entry in source.allow:
            if entry.startswith("@") and entry.casefold() != WRITERS_GROUP:
                yield FieldError("allow", f"{entry} matches nobody: write a login without @, or {WRITERS_GROUP}")


def _iter_route_references(settings: Settings) -> Iterator[tuple[str, int | None, str]]:
    """Yield the key, the index in its list and the text of each Route that `settings` name."""
    for role, routes in settings.roles:
        for index, route in enumerate(routes):
            yield f"roles.{role}", index, route
    for name in settings.models:
        yield f'models."{name}"', None, name
    for name, agent in settings.agents.items():
        if agent.model:
            yield f"agents.{name}.model", None, agent.model
