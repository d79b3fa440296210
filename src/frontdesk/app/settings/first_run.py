"""The guided setup: one step that selects a provider and its models, and the progress through all steps."""

import hashlib
import re
from copy import replace
from dataclasses import dataclass

from frontdesk.app.settings.editing import FormSubmission, SettingsEdit
from frontdesk.app.settings.form_errors import EditConflictError, FieldError, FormValidationError
from frontdesk.app.settings.forms import build_general_form, list_entry_forms
from frontdesk.core.errors import UsageError
from frontdesk.core.mandates import WEB_SOURCE
from frontdesk.core.routes import Route
from frontdesk.core.settings import Settings
from frontdesk.core.settings.models import RoleSettings
from frontdesk.core.stored_secrets import get_variable
from frontdesk.core.tickets import Ticket
from frontdesk.models.catalog import Catalog
from frontdesk.models.catalog_entries import ProviderEntry, load_bundled_catalog
from frontdesk.models.plugins import ModelPlugins
from frontdesk.runtime.runtime import Runtime
from frontdesk.store import tickets
from frontdesk.store.reports import find_triggers
from frontdesk.store.transaction import Transaction
from frontdesk.store.triggers import TriggerRow

CUSTOM_PROVIDER_NAME = "custom"
_MAX_EXAMINED_MESSAGES = 30
_FIELD_BY_ROLE_KEY = frozendict({"roles.patch": "model", "roles.escalate": "escalation_model", "name": "provider"})


@dataclass(frozen=True)
class ModelChoice:
    """The provider, and the names that it has for the working model and the escalation model."""

    provider: str
    model: str
    escalation_model: str = ""
    base_url: str = ""
    key: str = ""


@dataclass(frozen=True)
class SetupProgress:
    """What the desk has so far. `route` is None until some model is usable."""

    route: Route | None
    choice: ModelChoice
    """The current choice, without its key, or else the suggested one."""
    request: TriggerRow | None
    """The newest request for new work from the dashboard."""
    ticket: Ticket | None
    version: str


def list_presets() -> dict[str, ProviderEntry]:
    return load_bundled_catalog().providers


def suggest_repository_name(url: str) -> str:
    """Return the last segment of `url` as a valid entry name."""
    segment = re.split(r"[/:]", url.strip().rstrip("/").removesuffix("/.git"))[-1].removesuffix(".git")
    return re.sub(r"[^\w.-]+", "-", segment).strip(".-")[:100] or "repository"


def compute_model_version(settings: Settings) -> str:
    """Return a digest of the settings that `apply_model_choice` can overwrite."""
    versions = [
        form.version for form in (build_general_form(settings, "roles"), *list_entry_forms(settings, "providers"))
    ]
    return hashlib.sha256("".join(versions).encode()).hexdigest()[:16]


def apply_model_choice(edit: SettingsEdit, choice: ModelChoice, version: str | None, plugins: ModelPlugins) -> None:
    """Configure the provider of `choice`, and put its models first in `patch` and `escalate`.

    Raises `EditConflictError` if that changes settings that are no longer at `version`.
    """
    old_text, current_version = edit.text, compute_model_version(edit.settings)
    errors = [] if choice.model.strip() else [FieldError("model", "is required")]
    provider = FormSubmission({"base_url": choice.base_url}, secrets={"key_env": choice.key})
    try:
        if choice.provider in edit.settings.providers:
            edit.update_entry("providers", choice.provider, provider)
        else:
            edit.add_entry("providers", choice.provider, "", provider)
        edit.update_general("roles", FormSubmission(_build_pools(edit.settings.roles, choice)))
    except FormValidationError as error:
        errors += [replace(item, field=_FIELD_BY_ROLE_KEY.get(item.field, item.field)) for item in error.errors]
    else:
        entry = Catalog(edit.settings, plugins).get_provider(choice.provider)
        if entry.missing_url_variable:
            errors.append(FieldError("base_url", f"is required, because {entry.missing_url_variable} is not set"))
        if entry.key_env and entry.key_env not in edit.entered_secrets and not get_variable(entry.key_env):
            errors.append(FieldError("key_env", f"is required, because {entry.key_env} is not set"))
    if errors:
        raise FormValidationError(*errors)
    if version not in (None, current_version) and edit.text != old_text:
        message = "someone changed the providers or the pools after you loaded this page. Save again to use this model"
        raise EditConflictError([FieldError("model", message)], {"version": current_version})


def load_setup_progress(runtime: Runtime) -> SetupProgress:
    """Return the progress of the setup. This call blocks."""
    request, ticket = runtime.store.read_blocking(_find_latest_request)
    version = compute_model_version(runtime.settings)
    try:
        route = runtime.models.get_default_route()
        chain = runtime.models.get_escalation_chain()
    except UsageError:
        name, preset = next(iter(list_presets().items()))
        return SetupProgress(None, ModelChoice(name, preset.cheap or "", preset.strong or ""), request, ticket, version)
    provider = runtime.settings.providers.get(route.provider)
    model, *stronger = (str(item).partition("/")[2] for item in (route, *chain[:1]) if item.provider == route.provider)
    choice = ModelChoice(route.provider, model, "".join(stronger), (provider and provider.base_url) or "")
    return SetupProgress(route, choice, request, ticket, version)


def _build_pools(roles: RoleSettings, choice: ModelChoice) -> dict[str, list[str]]:
    """Return `patch` and `escalate`, with the models of `choice` in place of those that the setup page showed."""
    providers = {route.partition("/")[0] for route in (*roles.patch[:1], *roles.escalate[:1])}
    # The page shows no escalation Route of another provider.
    other_levels = roles.escalate if len(providers) > 1 or not roles.patch else roles.escalate[1:]
    pools = {"roles.patch": (choice.model, roles.patch[1:]), "roles.escalate": (choice.escalation_model, other_levels)}
    return {
        key: list(dict.fromkeys([f"{choice.provider}/{model.strip()}", *others] if model.strip() else others))
        for key, (model, others) in pools.items()
    }


def _find_latest_request(tx: Transaction) -> tuple[TriggerRow | None, Ticket | None]:
    rows = find_triggers(tx, (), WEB_SOURCE, None, _MAX_EXAMINED_MESSAGES)
    request = next((row for row in rows if row.trigger and not row.trigger.ticket_id), None)
    return request, tickets.get(tx, request.ticket) if request and request.ticket else None
