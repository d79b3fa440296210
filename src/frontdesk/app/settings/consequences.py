"""The effects of a settings change that its author must confirm: where secrets go, and which Tickets end."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from frontdesk.app.settings.form_errors import FieldError, FormValidationError
from frontdesk.core.errors import UsageError
from frontdesk.core.mandates import Mandate
from frontdesk.core.secrets import strip_url_credentials
from frontdesk.core.settings import Settings
from frontdesk.core.stages import OPEN_STAGES
from frontdesk.core.stored_secrets import get_variable, is_stored_secret
from frontdesk.engine.lifecycle import mandates
from frontdesk.models.catalog_entries import ProviderEntry, load_bundled_catalog
from frontdesk.models.providers import resolve_configured_provider, resolve_preset
from frontdesk.store import tickets
from frontdesk.store.transaction import Transaction
from frontdesk.utils.text import format_single_line

# These verify incoming requests, and are never sent.
_INBOUND_KEYS = ("webhook_secret_env", "signing_secret_env", "verification_token_env", "encrypt_key_env")


@dataclass(frozen=True)
class SecretUse:
    """The secret `variable` is sent to `destination`, or only compared if that is empty. `key` is the setting."""

    variable: str
    destination: str
    key: str = field(default="", compare=False)
    is_sign_in: bool = False


def list_secret_warnings(old: Settings, new: Settings, entered_variables: Collection[str]) -> list[str]:
    """Return a warning for each secret of the environment that `new` sends to a destination that `old` does not.

    Raises `FormValidationError` if that applies to a stored secret, unless it is one of `entered_variables`.
    """
    known_uses = {*iter_secret_uses(old)}
    for name in load_bundled_catalog().providers:
        known_uses.update(_iter_provider_uses(resolve_preset(name)))
    warnings, errors = [], []
    for use in iter_secret_uses(new):
        if use in known_uses or use.variable in entered_variables:
            continue
        if is_stored_secret(use.variable):
            purpose = f"to send it to {use.destination}" if use.destination else "to use it here"
            message = f"a stored secret works only for the address it was entered for. Enter it again {purpose}"
            errors.append(FieldError(use.key, message))
        elif use.is_sign_in:
            warnings.append(f"This machine's {use.variable} access token will be sent to {use.destination}.")
        elif use.destination and get_variable(use.variable):
            warnings.append(f"The secret in {use.variable} will be sent to {use.destination}.")
    if errors:
        raise FormValidationError(*errors)
    return list(dict.fromkeys(warnings))


def iter_secret_uses(settings: Settings) -> Iterator[SecretUse]:
    """Yield each use of a secret that a form can redirect."""
    for name, provider_settings in settings.providers.items():
        with suppress(UsageError):  # An invalid provider is never called.
            yield from _iter_provider_uses(resolve_configured_provider(name, provider_settings))
    for source in settings.sources.values():
        values = source.model_dump(mode="json", exclude_none=True)
        urls = [strip_url_credentials(str(value)) for key, value in values.items() if key.endswith("url")]
        for key, variable in values.items():
            if key.endswith("_env") and isinstance(variable, str):
                is_inbound = key in _INBOUND_KEYS or (source.type, key) == ("webhook", "token_env")
                destination = " and ".join(urls) or f"the service of a {source.type} Source"
                yield SecretUse(variable, "" if is_inbound else destination, key)
    for repo in settings.repos.values():
        for variable in repo.setup_secrets:
            command = f" ({format_single_line(repo.setup, 2000)})" if repo.setup else ""
            origin = " ".join(filter(None, (strip_url_credentials(repo.url), repo.base, repo.image)))
            yield SecretUse(variable, f"the setup{command} of {origin}")


def list_ticket_warnings(tx: Transaction, old: Settings, new: Settings) -> list[str]:
    """Return a warning for each open Ticket that works under `old`, and would stop or fail under `new`."""
    revocable_ids = set(tickets.list_revocable_ticket_ids(tx))
    warnings = []
    for ticket in sorted(tickets.list_tickets(tx, OPEN_STAGES), key=lambda ticket: ticket.id):
        mandate = mandates.get_effective_mandate(tx, ticket.id)
        subject = f"Ticket #{ticket.id} of {mandate.sender} ({format_single_line(ticket.title, 60)})"
        is_revoked = mandates.is_mandate_valid(old, mandate) and not mandates.is_mandate_valid(new, mandate)
        if ticket.id in revocable_ids and is_revoked:
            warnings.append(f"{subject} will stop, because its sender will no longer be allowed.")
        elif _has_repository(old, mandate) and not _has_repository(new, mandate):
            warnings.append(f"{subject} will fail, because its repository's entry will no longer apply.")
    return warnings


def _iter_provider_uses(provider: ProviderEntry) -> Iterator[SecretUse]:
    destination = provider.base_url.rstrip("/")
    if provider.sign_in:
        yield SecretUse(provider.sign_in, destination, "sign_in", is_sign_in=True)
    for variable in filter(None, (provider.key_env, *provider.header_variables.values())):
        yield SecretUse(variable, destination, "key_env")


def _has_repository(settings: Settings, mandate: Mandate) -> bool:
    try:
        settings.require_ticket_repo(mandate)
    except UsageError:
        return False
    return True
