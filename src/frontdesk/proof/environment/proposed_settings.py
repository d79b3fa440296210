"""Applies the setup agent's settings to a base configuration. They replace detected values, never explicit ones."""

from copy import replace

from frontdesk.core.settings.repos import RepoSettings
from frontdesk.core.setup_proposals import PROPOSAL_KEYS, SETUP_AGENT_ORIGIN, ProposedSettings
from frontdesk.proof.base_settings import BaseConfiguration


def apply_proposed_settings(base: BaseConfiguration, settings: ProposedSettings) -> BaseConfiguration:
    """Return `base` with those of `settings` that are not explicit in it."""
    values = {key: settings[key] for key in PROPOSAL_KEYS if key in settings and key not in base.explicit_keys}
    if not values:
        return base
    parsed = RepoSettings(url=base.repo_settings.url, **values)
    update = {key: getattr(parsed, key) for key in values}
    commands = [f"{key}: `{value}`" for key, value in values.items() if value and isinstance(value, str)]
    commands += [f"service: `{service['command']}`" for service in values.get("services", ())]
    return replace(
        base,
        repo_settings=base.repo_settings.model_copy(update=update),
        detection_summary=f"Commands from {SETUP_AGENT_ORIGIN}: {', '.join(commands)}.",
        proposed_keys=frozenset(key for key, value in update.items() if value != getattr(base.repo_settings, key)),
    )
