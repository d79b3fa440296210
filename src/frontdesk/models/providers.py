"""Resolves a provider from its preset, the environment and its settings."""

import re
from typing import Any
from urllib.parse import urlsplit

from msgspec.structs import replace

from frontdesk.core.errors import UsageError, format_suggestion
from frontdesk.core.settings.models import ProviderSettings
from frontdesk.core.stored_secrets import get_variable
from frontdesk.models.catalog_entries import ProviderEntry, load_bundled_catalog


def resolve_preset(name: str) -> ProviderEntry:
    """Return the preset `name`, with its URL and its kind of credential taken from the environment."""
    return _select_credential(_load_preset(name))


def resolve_configured_provider(name: str, provider_settings: ProviderSettings) -> ProviderEntry:
    """Apply `provider_settings` to the preset that matches by `preset`, `name` or URL origin, if any."""
    presets, base_url = load_bundled_catalog().providers, provider_settings.base_url
    if provider_settings.preset and provider_settings.preset not in presets:
        hint = format_suggestion(provider_settings.preset, presets)
        raise UsageError(f"providers.{name}.preset: there is no preset {provider_settings.preset!r}{hint}.")
    origin = _parse_origin(base_url) if base_url else None
    preset_at_origin = next(
        (preset_name for preset_name, preset in presets.items() if _parse_origin(preset.base_url) == origin), None
    )
    overrides = _build_overrides(provider_settings)
    if not (preset_name := provider_settings.preset or (name if name in presets else preset_at_origin)):
        if not base_url:
            raise UsageError(f"providers.{name} needs a base_url or a preset{format_suggestion(name, presets)}.")
        return ProviderEntry(**overrides)
    preset = _load_preset(preset_name)
    if base_url:
        overrides |= {"base_url": _add_default_path(base_url, preset), "missing_url_variable": None}
        if preset_at_origin != preset_name and not re.fullmatch(preset.origin_pattern, origin or ""):
            # A preset's credential is sent only to the provider's origin, unless the settings name it explicitly.
            preset = replace(preset, key_env=None, sign_in=None)
    return replace(_select_credential(preset), **overrides)


def _build_overrides(provider_settings: ProviderSettings) -> dict[str, Any]:
    """Return the fields of `ProviderEntry` that `provider_settings` sets."""
    overrides = provider_settings.model_dump(exclude_none=True, exclude={"headers"})
    if provider_settings.key_env or provider_settings.sign_in:
        overrides |= {"key_env": provider_settings.key_env, "sign_in": provider_settings.sign_in}
    headers = provider_settings.headers.items()
    return overrides | {
        "headers": {name: value for name, value in headers if isinstance(value, str)},
        "header_variables": {name: value.value_env for name, value in headers if not isinstance(value, str)},
    }


def _load_preset(name: str) -> ProviderEntry:
    """Return the preset `name`, with the base URL from its `*_BASE_URL` variable or from its URL parameters."""
    preset = replace(load_bundled_catalog().providers[name], preset=name)
    # The key may be a gateway's, as the providers' own SDKs allow, and must then be sent only to that gateway.
    has_gateway_variable = preset.key_env and preset.key_env.endswith("_API_KEY")
    if has_gateway_variable and (gateway := get_variable(str(preset.key_env).replace("API_KEY", "BASE_URL"))):
        return replace(preset, base_url=_add_default_path(gateway, preset))
    template, values = preset.base_url, {}
    for parameter_name, parameter in preset.url_parameters.items():
        if not (value := next(filter(None, map(get_variable, parameter.variables)), parameter.default)):
            return replace(preset, missing_url_variable=parameter.variables[0])
        template, values[parameter_name] = parameter.base_urls.get(value, template), value
    return replace(preset, base_url=_add_default_path(template.format_map(values), preset))


def _select_credential(preset: ProviderEntry) -> ProviderEntry:
    """Return `preset` with only its API key if that is set, else with only its cloud sign-in if it has one."""
    if not preset.sign_in:
        return preset
    return replace(preset, sign_in=None) if get_variable(preset.key_env) else replace(preset, key_env=None)


def _add_default_path(url: str, preset: ProviderEntry) -> str:
    if not preset.default_path:
        return url
    url_parts = urlsplit(url)
    return url if url_parts.path.strip("/") else url_parts._replace(path=preset.default_path).geturl()


def _parse_origin(url: str) -> str:
    url_parts = urlsplit(url)
    return f"{url_parts.scheme}://{url_parts.netloc.lower()}"
