"""The settings forms: which table each one edits, and its fields with their current values."""

import hashlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from copy import replace
from dataclasses import dataclass
from typing import Any, Literal, get_args

from pydantic import BaseModel

from frontdesk.app.settings.fields import FormField, build_field
from frontdesk.core.errors import NotFoundError, UsageError, format_suggestion
from frontdesk.core.mandates import LOCAL_SOURCES
from frontdesk.core.settings import Settings
from frontdesk.core.settings.models import ModelSettings, ProviderSettings, RoleSettings
from frontdesk.core.settings.repos import RepoSettings
from frontdesk.models.catalog_entries import load_bundled_catalog
from frontdesk.models.providers import resolve_configured_provider
from frontdesk.sources.registry import list_source_types, load_source_class
lazy from frontdesk.sources.schedule import ScheduledJob

GeneralSection = Literal["roles", "routing", "budgets", "admission"]
EntrySection = Literal["providers", "models", "repos", "sources", "jobs"]
"""A section with named entries. The name of a schedule's job is SOURCE/JOB."""
GENERAL_SECTIONS: tuple[GeneralSection, ...] = get_args(GeneralSection)
ENTRY_SECTIONS: tuple[EntrySection, ...] = get_args(EntrySection)

_GENERAL_KEYS = frozendict(
    roles=" ".join(f"roles.{role}" for role in RoleSettings.model_fields),
    routing="routing.strategy routing.failover routing.cool_down worker.fork_window worker.fork_slicing",
    budgets="workers budget.max_cost budget.max_steps budget.max_tokens budget.max_minutes budget.max_daily_cost",
    admission="inferred",
)
_PRIMARY_KEYS = frozendict(
    providers="base_url key_env api",
    models="input_price output_price cached_price cache_write_price",
    repos="url description base setup check lint",
    sources="url repos projects timezone token_env app_token_env allow repo reply_url enabled",
    jobs="cron text repo timezone",
)
# No form has the settings that give a sandbox the host's files or secrets, such as `toolchains` and `setup_secrets`.
_ADVANCED_REPO_KEYS = (
    "check_timeout junit format protected optional_ci_jobs branch commit author sign_off language allow plan_first"
    " second_opinion max_fix_rounds copy_private_chat network image max_memory_mb agent machine"
)


@dataclass(frozen=True)
class SettingsForm:
    """A group of settings that is saved together. `model` is the schema of the table at `key_path`."""

    section: GeneralSection | EntrySection
    name: str
    key_path: tuple[str, ...]
    model: type[BaseModel]
    fields: Mapping[str, FormField]
    source_type: str = ""

    @property
    def version(self) -> str:
        """A digest of the values, which detects a change made after the form was rendered."""
        values = [(field.key, field.value) for field in self.fields.values()]
        return hashlib.sha256(repr(values).encode(errors="replace")).hexdigest()[:16]


def build_general_form(settings: Settings, section: GeneralSection) -> SettingsForm:
    """Build the form `section`, filled with the values of `settings`."""
    fields = []
    for key in _GENERAL_KEYS[section].split():
        table_name, _, name = key.rpartition(".")
        table = getattr(settings, table_name) if table_name else settings
        fields.append(build_field(type(table), table.model_dump(mode="json", include={name}), key))
    return SettingsForm(section, "", (), Settings, _index_fields(fields))


def list_entries(settings: Settings, section: EntrySection) -> dict[str, BaseModel]:
    """Return the entries of `section` by name."""
    if section != "jobs":
        return dict(getattr(settings, section))
    schedules = {name: source for name, source in settings.sources.items() if source.type == "schedule"}
    return {f"{name}/{key}": job for name, source in schedules.items() for key, job in vars(source)["jobs"].items()}


def build_entry_form(settings: Settings, section: EntrySection, name: str) -> SettingsForm:
    """Build the form of the entry `name`. Raises `NotFoundError` if `section` has none."""
    entries = list_entries(settings, section)
    if name not in entries:
        raise NotFoundError(f"The settings have no entry {name!r} in {section}{format_suggestion(name, entries)}.")
    entry = entries[name]
    form = _build_entry_form(section, name, type(entry), entry.model_dump(mode="json"), getattr(entry, "type", ""))
    if isinstance(entry, ProviderSettings):
        with suppress(UsageError):  # The form must open, so that an invalid provider can be fixed.
            key_field = replace(form.fields["key_env"], variable=resolve_configured_provider(name, entry).key_env or "")
            return replace(form, fields={**form.fields, "key_env": key_field})
    return form


def build_blank_form(section: EntrySection, name: str = "", source_type: str = "") -> SettingsForm:
    """Build the form for a new entry, filled with the defaults. Raises `UsageError` for an unknown `source_type`."""
    models: dict[str, type[BaseModel]] = {"providers": ProviderSettings, "models": ModelSettings, "repos": RepoSettings}
    if section == "sources":
        return _build_entry_form(section, name, load_source_class(source_type).Settings, {}, source_type)
    return _build_entry_form(section, name, models.get(section) or ScheduledJob, {}, "")


def list_entry_forms(settings: Settings, section: EntrySection) -> list[SettingsForm]:
    return [build_entry_form(settings, section, name) for name in list_entries(settings, section)]


def list_addable_source_types() -> list[str]:
    return [source_type for source_type in list_source_types() if source_type not in LOCAL_SOURCES]


def _build_entry_form(
    section: EntrySection, name: str, model: type[BaseModel], values: dict[str, Any], source_type: str
) -> SettingsForm:
    primary_keys = _PRIMARY_KEYS[section].split()
    other_keys = _ADVANCED_REPO_KEYS.split() if section == "repos" else list(model.model_fields)
    keys = [key for key in dict.fromkeys([*primary_keys, *other_keys]) if key in model.model_fields and key != "type"]
    fields = _index_fields(build_field(model, values, key) for key in keys)
    for key, field in fields.items():
        is_primary = key in primary_keys or field.is_required or (field.kind == "secret" and not field.is_optional)
        fields[key] = replace(field, is_advanced=not is_primary)
    if section == "providers":
        fields["preset"] = replace(fields["preset"], kind="choice", choices=tuple(load_bundled_catalog().providers))
    source_name, _, job_name = name.partition("/")
    key_path = ("sources", source_name, "jobs", job_name) if section == "jobs" else (section, name)
    return SettingsForm(section, name, key_path, model, fields, source_type)


def _index_fields(fields: Iterable[FormField | None]) -> dict[str, FormField]:
    return {field.key: field for field in fields if field}
