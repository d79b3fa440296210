"""Adds users and groups to a Source's `allow` list, resolving names to ids."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any, Literal, cast

from msgspec import Struct
from tomlkit import TOMLDocument

from frontdesk.app.settings.history import SettingsAuthor
from frontdesk.app.settings.toml_edits import edit_toml
from frontdesk.app.settings.writer import edit_settings
from frontdesk.core.errors import InvalidTransitionError, UsageError, format_suggestion
from frontdesk.core.ports.sources import SourceContext
from frontdesk.core.settings import Settings
from frontdesk.core.triggers import Person, Trigger, TriggerState
from frontdesk.engine.gate import UNLISTED_REASON, evaluate_gate, get_admission_policy
from frontdesk.runtime.storage import StorageContext
from frontdesk.sources.registry import load_source_class
from frontdesk.store import triggers, unlisted_senders
from frontdesk.store.triggers import TriggerRow
from frontdesk.utils.text import format_single_line
lazy from frontdesk.app.service.desk import Desk
lazy from frontdesk.engine.inbound.readmission import readmit_trigger
lazy from frontdesk.sources.chat.source import ChatSource

_MAX_CANDIDATES = 200


class AllowlistCandidate(Struct, frozen=True):
    """A user or group that can be added to an `allow` list."""

    source: str
    id: str
    name: str = ""
    chat: str = ""
    """Set only if that chat has its own `allow` list."""
    said: str = ""
    """The start of the sender's latest message. The name is a key of `allow --json`."""


def list_unlisted_senders(storage: StorageContext, source: str | None) -> list[AllowlistCandidate]:
    """Return the senders who recently addressed the desk and are still unlisted, newest first."""
    settings = storage.settings
    since = time.time() - settings.desk.keep_noise_days * 86_400
    candidates: dict[tuple[str, str, str], AllowlistCandidate] = {}
    for trigger in storage.store.read_blocking(
        unlisted_senders.list_rejected_triggers, _select_source_names(settings, source), since
    ):
        candidate = _build_candidate(settings, trigger)
        policy = get_admission_policy(settings, candidate.source, candidate.chat)
        if policy.classify_sender(trigger.sender) == "unlisted":
            candidates.setdefault((candidate.source, candidate.chat, candidate.id), candidate)
    return list(candidates.values())[:_MAX_CANDIDATES]


async def fetch_chat_groups(settings: Settings, source: str | None) -> list[AllowlistCandidate]:
    """Fetch the groups of the chat Source `source`, or of every chat Source if it is None."""
    candidates = []
    for name in _select_source_names(settings, source):
        source_class = load_source_class(settings.sources[name].type)
        if issubclass(source_class, ChatSource):
            # Listing groups does not use the SourceContext.
            chat_source = source_class(name, settings.sources[name], cast(SourceContext, None))
            try:
                candidates += [
                    AllowlistCandidate(name, entry, title) for entry, title in (await chat_source.groups()).items()
                ]
            finally:
                await chat_source.close()
    return candidates


def resolve_candidates(
    settings: Settings, candidates: Sequence[AllowlistCandidate], name_or_id: str, source: str | None
) -> list[AllowlistCandidate]:
    """Return the `candidates` that match `name_or_id`.

    If none matches and `source` is set, the value is used as an id. Raises `UsageError` if it is ambiguous or unknown.
    """
    normalized_name = name_or_id.casefold().lstrip("@#")
    id_matches = [candidate for candidate in candidates if candidate.id.casefold() == normalized_name]
    matches = id_matches or [
        candidate for candidate in candidates if candidate.name.casefold().lstrip("@#") == normalized_name
    ]
    if len({(candidate.source, candidate.id) for candidate in matches}) > 1:
        choices = ", ".join(f"{candidate.id} on {candidate.source}" for candidate in matches)
        raise UsageError(f"{name_or_id!r} could be {choices}. Give the id, with --source.")
    if matches:
        return matches
    if source and name_or_id.strip():
        return [AllowlistCandidate(_select_source_names(settings, source)[0], name_or_id.strip())]
    hint = format_suggestion(name_or_id, (candidate.name.lower() for candidate in candidates))
    raise UsageError(f"The list holds no {name_or_id!r}{hint}. To allow an id as it is, add --source NAME.")


def get_allow_action(settings: Settings, row: TriggerRow) -> Literal["allow", "admit"] | None:
    """Return what `allow_trigger_sender` can still do for `row`, if the Gate dropped it for its sender."""
    if row.state is not TriggerState.DROPPED or row.gate != UNLISTED_REASON or row.trigger is None:
        return None
    if row.source not in settings.sources:
        return None
    decision = evaluate_gate(settings, row.trigger)
    return "allow" if decision.sender_class == "unlisted" else "admit" if decision.strength == "explicit" else None


async def allow_trigger_sender(desk: Desk, author: SettingsAuthor, trigger_id: int, *, should_admit: bool) -> None:
    """Allow the sender of a Trigger that the Gate dropped. With `should_admit`, also pass it to the rules."""
    runtime = desk.runtime
    row = await runtime.store.read(triggers.get, trigger_id)
    if row.trigger is None or row.source not in runtime.settings.sources:
        raise InvalidTransitionError(f"Trigger {trigger_id} has no stored sender, or its Source has no `allow` list.")
    if should_admit and not row.trigger.addressed:
        raise InvalidTransitionError(f"Trigger {trigger_id} does not address the desk, so it cannot be accepted.")
    if get_allow_action(runtime.settings, row) == "allow":
        await asyncio.to_thread(add_to_allowlist, runtime, author, [_build_candidate(runtime.settings, row.trigger)])
    if should_admit:
        await runtime.store.write(readmit_trigger, desk.get_engine_context(), trigger_id, Person(author.name))


def add_to_allowlist(storage: StorageContext, author: SettingsAuthor, candidates: Sequence[AllowlistCandidate]) -> None:
    """Add `candidates` to the settings file, each with its name as a comment."""

    def add_entries(document: TOMLDocument) -> None:
        for candidate in candidates:
            table: Any = document["sources"]
            table = table[candidate.source]["chats"][candidate.chat] if candidate.chat else table[candidate.source]
            if "allow" not in table:
                table["allow"] = []
            entries = table["allow"]
            if candidate.id.casefold() not in (entry.casefold() for entry in entries):
                entries.add_line(candidate.id, comment=format_single_line(candidate.name, 60) or None)
                entries.multiline(True)

    names = ", ".join(f"{candidate.id} on {candidate.source}" for candidate in candidates)
    edit_settings(
        storage, author, f"Allowed {format_single_line(names, 200)}", lambda text: edit_toml(text, add_entries)
    )


def _build_candidate(settings: Settings, trigger: Trigger) -> AllowlistCandidate:
    name, sender = trigger.thread.source, trigger.sender
    has_own_allowlist = settings.sources[name].get_chat_overrides(trigger.channel).allow is not None
    chat = trigger.channel if has_own_allowlist else ""
    return AllowlistCandidate(name, sender.id, sender.name, chat, format_single_line(trigger.text, 60))


def _select_source_names(settings: Settings, source: str | None) -> list[str]:
    if source is not None and source not in settings.sources:
        raise UsageError(f"The settings hold no Source {source!r}{format_suggestion(source, settings.sources)}.")
    return [source] if source else list(settings.sources)
