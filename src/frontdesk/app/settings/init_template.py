"""The short, commented settings file that `init` writes."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import tomlkit

from frontdesk.app.settings.history import SettingsAuthor
from frontdesk.app.settings.writer import replace_settings
from frontdesk.core.errors import UsageError, format_suggestion
from frontdesk.core.home import Home
from frontdesk.core.repositories import is_local_repository
from frontdesk.core.routes import Route
from frontdesk.core.secrets import strip_url_credentials
from frontdesk.core.settings import BudgetSettings
from frontdesk.git.local_checkout import get_remote_url, inspect_checkout
from frontdesk.models.catalog_entries import load_bundled_catalog
from frontdesk.models.providers import resolve_configured_provider, resolve_preset
from frontdesk.proof.secret_scan import start_rule_compilation
from frontdesk.runtime.settings_loader import parse_settings

FORGE_TYPES = ("github", "gitea", "gitlab")
SOURCE_TYPES = (*FORGE_TYPES, "linear", "jira", "slack", "feishu", "lark", "webhook")
_SCP_URL_PATTERN = re.compile(r"^(?:[^@/]+@)?([^:/]+):(?!//)")
_JIRA_PROJECT_PATTERN = re.compile(r"(https?://[^/]+)/(?:.*/)?(?:browse|projects)/([A-Za-z]\w*)(?:[-/?#].*)?")
_CREDENTIAL_SETTINGS = (
    *("token_env", "app_token_env", "app_id_env", "app_secret_env"),
    *("client_id_env", "client_secret_env", "email_env", "webhook_secret_env"),
)


@dataclass
class InitOptions:
    """The values that `init` collects from options and prompts."""

    model: str
    escalation_model: str = ""
    base_url: str = ""
    key_env: str = ""
    repo: str = ""
    check: str = ""
    sources: Sequence[str] = ()
    allow: Sequence[str] = ()
    jira_project: str = ""


def suggest_model() -> str:
    """Return the cheap model of the first provider whose key is set, or an empty string."""
    presets = load_bundled_catalog().providers
    usable_providers = (
        name for name, preset in presets.items() if preset.cheap and os.environ.get(preset.key_env or "", "").strip()
    )
    return next((f"{name}/{presets[name].cheap}" for name in usable_providers), "")


def list_example_models() -> list[str]:
    return [f"{name}/{preset.cheap}" for name, preset in load_bundled_catalog().providers.items() if preset.cheap][:3]


def suggest_escalation_model(model: str) -> str:
    """Return the provider's strong model if `model` is its cheap one, else an empty string."""
    route = _parse_route(model)
    preset = load_bundled_catalog().providers.get(route.provider)
    return f"{route.provider}/{preset.strong}" if preset and preset.cheap == route.model else ""


def has_preset(model: str) -> bool:
    """Return whether the provider of `model` is in the bundled catalog."""
    return _parse_route(model).provider in load_bundled_catalog().providers


async def write_initial_settings(path: Path, options: InitOptions) -> list[str]:
    """Write the settings file to `path`, keeping an existing file as .bak.

    Returns the environment variables that the new settings require and that are not set.
    """
    tables = [
        _HEADER,
        *_build_model_tables(options),
        _build_budget_table(),
        *await _build_repo_and_source_tables(options),
    ]
    text = "\n\n".join(tables) + "\n"
    settings = parse_settings(text, path)
    if path.exists():
        shutil.copy(path, f"{path}.bak")
    replace_settings(Home.from_environment(), path, text, SettingsAuthor.from_local_user(), "Ran frontdesk init")
    start_rule_compilation()
    required_variables = [options.key_env]
    for name in (_parse_route(model).provider for model in (options.model, options.escalation_model) if model):
        # A provider with a cloud sign-in resolves to no `key_env` while its key is unset.
        provider_settings = settings.providers.get(name)
        provider = resolve_configured_provider(name, provider_settings) if provider_settings else resolve_preset(name)
        required_variables += [provider.missing_url_variable or "", provider.key_env or ""]
    for source in settings.sources.values():
        required_variables += [getattr(source, key, "") for key in _CREDENTIAL_SETTINGS]
    return [name for name in dict.fromkeys(required_variables) if name and not os.environ.get(name, "").strip()]


_HEADER = """\
# Frontdesk's settings. A running desk applies changes immediately.
# Secrets stay out of this file. `frontdesk doctor` checks them and the settings.

workers = 3  # Tickets that run at once"""


def _build_model_tables(options: InitOptions) -> list[str]:
    provider = _parse_route(options.model).provider
    for model in filter(None, (options.model, options.escalation_model)):
        name = _parse_route(model).provider
        if not has_preset(model) and not (options.base_url and name == provider):
            hint = format_suggestion(name, load_bundled_catalog().providers)
            raise UsageError(f"There is no provider {name!r}{hint}: give its --base-url.")
    provider_lines = [
        _format_assignment(key, value)
        for key, value in (("base_url", options.base_url), ("key_env", options.key_env))
        if value
    ]
    escalation_line = '# escalate = ["provider/model"]'
    if options.escalation_model:
        escalation_line = _format_assignment("escalate", [options.escalation_model])
    patch_line = _format_assignment("patch", [options.model])
    roles = f"[roles]\n{patch_line}  # does the work\n{escalation_line}  # takes over when Proof keeps failing"
    if not provider_lines:
        return [roles]
    return ["\n".join([_format_table_header("providers", provider), *provider_lines]), roles]


def _build_budget_table() -> str:
    budget = BudgetSettings()
    return (
        f"[budget]\nmax_cost = {budget.max_cost}  # US dollars per Ticket\n"
        f"max_daily_cost = {budget.max_daily_cost}  # US dollars per day, for the whole desk"
    )


async def _build_repo_and_source_tables(options: InitOptions) -> list[str]:
    source_types = list(dict.fromkeys(source_type.lower() for source_type in options.sources))
    if unknown_types := [source_type for source_type in source_types if source_type not in SOURCE_TYPES]:
        hint = format_suggestion(unknown_types[0], SOURCE_TYPES)
        raise UsageError(f"{unknown_types[0]!r} is not a Source{hint}: use {', '.join(SOURCE_TYPES)}.")
    forges = [source_type for source_type in source_types if source_type in FORGE_TYPES]
    if len(forges) > 1:
        raise UsageError("A repository is on one forge. Add the others to the file afterwards.")
    if options.check and not options.repo:
        raise UsageError("--check needs --repo.")
    url = await _resolve_repo_url(options.repo, on_forge=bool(forges))
    tables = []
    if url:
        name = re.split(r"[/:]", url.rstrip("/"))[-1].removesuffix(".git")
        check = _format_assignment("check", options.check) if options.check else '# check = "make test"'
        header, url_line = _format_table_header("repos", name), _format_assignment("url", url)
        tables.append(f"{header}\n{url_line}\n{check}  # proves a change; default: auto-detected")
    # Forge logins are not valid chat user ids.
    return tables + [
        _build_source_table(
            source_type, url, options.allow if source_type in forges or not forges else (), options.jira_project
        )
        for source_type in source_types
    ]


async def _resolve_repo_url(repo: str, *, on_forge: bool) -> str:
    """Return the `url` setting for `repo`: an HTTP(S) URL if `on_forge`, else its path or URL."""
    url = strip_url_credentials(repo)
    if repo and is_local_repository(repo):
        root = (await inspect_checkout(repo.removeprefix("file://"))).root
        url = (await get_remote_url(root) or "") if on_forge else str(root)
    if not on_forge:
        return url
    url_parts = urlsplit(_SCP_URL_PATTERN.sub(r"ssh://\1/", url))
    if not url_parts.hostname:
        raise UsageError("A forge needs the repository's URL, as in --repo https://github.com/acme/shop.git")
    # The desk fetches and pushes with the forge's token.
    return f"https://{url_parts.hostname}{url_parts.path}" if url_parts.scheme == "ssh" else url


def _build_source_table(source_type: str, url: str, allow: Sequence[str], jira_project: str) -> str:
    lines = [
        _format_table_header("sources", source_type),
        _format_assignment("type", "feishu" if source_type == "lark" else source_type),
    ]
    if source_type in FORGE_TYPES:
        url_parts = urlsplit(url)
        if source_type == "gitea" or url_parts.hostname != f"{source_type}.com":
            lines.append(_format_assignment("url", f"{url_parts.scheme}://{url_parts.netloc}"))
        lines.append(_format_assignment("repos", [url_parts.path.strip("/").removesuffix(".git")]))
    elif source_type == "jira":
        if not (project_match := _JIRA_PROJECT_PATTERN.fullmatch(jira_project)):
            raise UsageError("Jira needs a project's URL, as in --jira-project https://acme.atlassian.net/browse/SHOP")
        lines += [_format_assignment("url", project_match[1]), _format_assignment("projects", [project_match[2]])]
    elif source_type == "lark":
        lines.append(_format_assignment("base_url", "https://open.larksuite.com"))
    elif source_type == "webhook":
        lines += [_format_assignment("token_env", "WEBHOOK_TOKEN"), '# reply_url = "http://127.0.0.1:9000/replies"']
    return "\n".join(
        [*lines, f"{_format_assignment('allow', list(allow))}  # who may ask for work; `frontdesk allow` adds people"]
    )


def _parse_route(model: str) -> Route:
    try:
        return Route.parse(model)
    except ValueError as error:
        raise UsageError(str(error)) from None


def _format_table_header(table: str, name: str) -> str:
    return f"[{table}.{tomlkit.key(name).as_string()}]"


def _format_assignment(key: str, value: str | list[str]) -> str:
    return tomlkit.dumps({key: value}).strip()
