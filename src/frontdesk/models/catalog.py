"""The effective providers, models and job kinds. Settings override plugins, which override bundled entries."""

from collections.abc import Mapping
from functools import cached_property
from typing import get_args

from msgspec.structs import replace

from frontdesk.core.errors import UsageError, format_suggestion
from frontdesk.core.routes import Role, Route
from frontdesk.core.settings import Settings
from frontdesk.core.stored_secrets import describe_missing_variable, get_variable
from frontdesk.core.usage import FeedbackTally
from frontdesk.models import scoring
from frontdesk.models.catalog_entries import ModelEntry, ProviderEntry, load_bundled_catalog
from frontdesk.models.plugins import ModelPlugins
from frontdesk.models.providers import resolve_configured_provider, resolve_preset
from frontdesk.models.scoring import JobKind, ModelScore


class Catalog:
    """Resolves providers, models, job kinds and role pools for one version of the settings."""

    def __init__(self, settings: Settings, plugins: ModelPlugins) -> None:
        self.settings = settings
        self._plugins = plugins

    def get_provider(self, name: str) -> ProviderEntry:
        """Return the provider called `name`, or raise `UsageError` if it is neither configured nor a preset."""
        presets = load_bundled_catalog().providers
        if name in self.settings.providers:
            return resolve_configured_provider(name, self.settings.providers[name])
        if name in presets:
            return resolve_preset(name)
        hint = format_suggestion(name, [*self.settings.providers, *presets])
        raise UsageError(f"There is no provider {name!r}{hint}: add [providers.{name}] to the settings.")

    def find_missing_variable(self, provider: str) -> str | None:
        """Return an unset environment variable that `provider` needs for its URL, key or headers, else None."""
        entry = self.get_provider(provider)
        variables = (entry.missing_url_variable, entry.key_env, *entry.header_variables.values())
        return next((variable for variable in variables if variable and not get_variable(variable)), None)

    def get_entry(self, route: Route) -> ModelEntry:
        """Return the catalog entry of `route`, with the overrides from `[models]` applied."""
        bundled_entry = load_bundled_catalog().models.get(f"{self.get_provider(route.provider).preset}/{route.model}")
        # An undescribed model is still usable, because providers add models every week.
        entry = self._plugins.models.get(route.name) or bundled_entry or ModelEntry()
        if model_settings := self.settings.models.get(route.name):
            overrides = model_settings.model_dump(exclude_none=True)
            overrides["tags"] = frozenset(overrides.get("tags", entry.tags))
            if model_settings.input_price is not None:
                entry = replace(entry, cached_price=None, cache_write_price=None)
            entry = replace(entry, **overrides)
        return entry

    def resolve_route(self, text: str) -> Route:
        """Parse `text` as a Route. Raise `UsageError` if its provider or reasoning effort is invalid."""
        try:
            route = Route.parse(text)
        except ValueError as error:
            raise UsageError(f"{error}{format_suggestion(text, self._list_model_names())}.") from None
        try:
            efforts = self.get_entry(route).efforts
        except UsageError as error:
            raise UsageError(f"{route}: {error}") from None
        if route.effort and efforts is not None and route.effort not in efforts:
            hint = f"use one of {', '.join(efforts)}" if efforts else "it has none"
            raise UsageError(f"{route.name} does not take the reasoning effort {route.effort!r}: {hint}.")
        return route

    @cached_property
    def provider_names(self) -> list[str]:
        """The providers that the settings name or, only if they name none, the presets whose key is set."""
        routes = [*self._list_role_routes(), *self.settings.models]
        configured_names = dict.fromkeys([*self.settings.providers, *(text.partition("/")[0] for text in routes)])
        return list(configured_names) or list(_get_presets_with_key())

    def get_models(self) -> dict[str, ModelEntry]:
        """Return every described model, or if there is none, those that [roles] names."""
        routes = map(self.resolve_route, self._list_model_names() or self._list_role_routes())
        return {route.name: self.get_effective_entry(route) for route in routes}

    def get_effective_entry(self, route: Route) -> ModelEntry:
        """Return the entry of `route`, marked as unavailable if a variable that its provider needs is not set."""
        entry = self.get_entry(route)
        return replace(entry, available=False) if self.find_missing_variable(route.provider) else entry

    def get_kinds(self) -> dict[str, JobKind]:
        """Return the built-in and plugin job kinds, by name."""
        return {kind.name: kind for kind in scoring.BUILTIN_JOB_KINDS} | self._plugins.kinds

    def get_kind(self, name: str) -> JobKind:
        """Return the job kind called `name`, ignoring case. Raise `UsageError` if there is none."""
        kinds = self.get_kinds()
        if kind := kinds.get(name.strip().lower()):
            return kind
        raise UsageError(f"There is no kind {name!r}{format_suggestion(name, kinds)}: use one of {', '.join(kinds)}.")

    def rank_models(self, kind_name: str, tallies: Mapping[tuple[str, str], FeedbackTally]) -> list[ModelScore]:
        """Score the models that qualify for `kind_name`, best first. Raise `UsageError` if none does."""
        kind, models = self.get_kind(kind_name), self.get_models()
        if scores := scoring.rank_models(models, kind, tallies):
            return scores
        if kind.required_tag and any(entry.available for entry in models.values()):
            raise UsageError(
                f"No available model has the tag {kind.required_tag!r}, which the kind {kind.name} needs:"
                " add it to a model's tags under [models]."
            )
        raise self._build_no_model_error()

    def get_pool(self, role: Role) -> tuple[Route, ...]:
        """Return the Routes of `role`. An empty result means that models are selected by score."""
        if role == "verify" and not self.settings.roles.verify:
            for route in self.get_escalation_chain():
                if not self.find_missing_variable(route.provider) and self.get_entry(route).available:
                    return (route,)
        if route_names := getattr(self.settings.roles, role) or self.settings.roles.patch:
            return tuple(dict.fromkeys(map(self.resolve_route, route_names)))
        return self._get_default_routes()[:1]

    def get_escalation_chain(self) -> tuple[Route, ...]:
        """Return the Routes that a Ticket escalates to, in order."""
        return tuple(map(self.resolve_route, self.settings.roles.escalate)) or self._get_default_routes()[1:]

    def list_routes(self) -> list[Route]:
        """Return the Routes of the escalation chain and of every pool, without duplicates."""
        escalation_routes = self.get_escalation_chain()
        pool_routes = [route for role in get_args(Role) for route in self.get_pool(role)]
        return list(dict.fromkeys([*escalation_routes, *pool_routes]))

    def _get_default_routes(self) -> tuple[Route, ...]:
        """Return the cheap and the strong Route of the first preset with a key, if no model is configured."""
        if self.settings.roles.patch or self.settings.models or self.settings.providers:
            return ()
        for name, preset in _get_presets_with_key().items():
            return self.resolve_route(f"{name}/{preset.cheap}"), self.resolve_route(f"{name}/{preset.strong}")
        return ()

    def _list_role_routes(self) -> list[str]:
        return [text for _, pool in self.settings.roles for text in pool]

    def _list_model_names(self) -> list[str]:
        """Return the names of the bundled, plugin and configured models of the providers in use."""
        presets = {provider: self.get_provider(provider).preset for provider in self.provider_names}
        bundled_names = [
            f"{provider}/{bundled_route.model}"
            for bundled_route in map(Route.parse, load_bundled_catalog().models)
            for provider, preset in presets.items()
            if bundled_route.provider == preset
        ]
        plugin_names = [name for name in self._plugins.models if name.partition("/")[0] in self.provider_names]
        return sorted({*bundled_names, *plugin_names, *self.settings.models})

    def _build_no_model_error(self) -> UsageError:
        """Build the error that explains why no model is available."""
        if not self.provider_names:
            variables = ", ".join(str(preset.key_env) for preset in _get_presets_with_default_models().values())
            return UsageError(f"No model key is set: set one of {variables}, or run `frontdesk init`.")
        if missing_variables := [
            variable for name in self.provider_names if (variable := self.find_missing_variable(name))
        ]:
            return UsageError(f"No model is available: {'; '.join(map(describe_missing_variable, missing_variables))}.")
        return UsageError(
            'No model is available: name one in the settings, under [roles], as patch = ["provider/model"].'
        )


def _get_presets_with_default_models() -> dict[str, ProviderEntry]:
    return {
        name: preset for name, preset in load_bundled_catalog().providers.items() if preset.cheap and preset.key_env
    }


def _get_presets_with_key() -> dict[str, ProviderEntry]:
    # A cloud sign-in alone selects no provider, because many machines have one for other purposes.
    return {name: preset for name, preset in _get_presets_with_default_models().items() if get_variable(preset.key_env)}
