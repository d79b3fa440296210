"""Decides who may request work, from the settings, the sender and whether the desk was addressed."""

from collections.abc import Iterable

from msgspec import Struct

from frontdesk.core.mandates import LOCAL_SOURCES
from frontdesk.core.settings import Settings
from frontdesk.core.settings.sources import InferredMode
from frontdesk.core.triggers import FORGE_EVENT_KINDS, Person, SenderClass, Trigger, TriggerStrength

UNLISTED_REASON = "The sender is on neither `allow` nor `bots`."


class AdmissionPolicy(Struct, frozen=True):
    """A Source's effective `allow`, `bots`, `watch` and `inferred` settings in one chat."""

    allow: tuple[str, ...] = ()
    bots: tuple[str, ...] = ()
    watch: str | None = None
    inferred_mode: InferredMode = "off"
    repo: str | None = None
    is_local: bool = False
    """Whether the Source is a terminal or the dashboard."""
    is_scheduled: bool = False

    def classify_sender(self, person: Person) -> SenderClass:
        if self.is_local or self.is_scheduled or is_on_allowlist(self.allow, person):
            return "listed"
        return "bot" if is_on_allowlist(self.bots, Person(person.id)) else "unlisted"


class GateDecision(Struct, frozen=True):
    """The Gate's result for a Trigger, with the reason that is shown to users."""

    strength: TriggerStrength
    reason: str
    sender_class: SenderClass


def get_admission_policy(settings: Settings, source: str, channel: str = "") -> AdmissionPolicy:
    """Return the policy of `source`, with the overrides for `channel` applied."""
    source_settings = settings.sources.get(source)
    if source_settings is None:
        return AdmissionPolicy(is_local=source in LOCAL_SOURCES)
    chat = source_settings.get_chat_overrides(channel)
    return AdmissionPolicy(
        allow=source_settings.get_allowlist(channel),
        bots=source_settings.get_allowed_bots(channel),
        watch=source_settings.watch if chat.watch is None else chat.watch,
        inferred_mode=chat.inferred or source_settings.inferred or settings.inferred,
        repo=chat.repo or source_settings.repo,
        is_local=source_settings.type in LOCAL_SOURCES,
        is_scheduled=source_settings.type == "schedule",
    )


def evaluate_policy(policy: AdmissionPolicy, trigger: Trigger) -> GateDecision:
    """Classify `trigger` under `policy` as explicit, inferred or dropped."""
    if trigger.kind in FORGE_EVENT_KINDS:
        return GateDecision("drop", "A forge event starts no work; it goes to the subscribed Tickets.", "own")
    if trigger.own:
        return GateDecision("drop", "The desk itself wrote it.", "own")
    sender_class = policy.classify_sender(trigger.sender)
    if sender_class == "unlisted":
        return GateDecision("drop", UNLISTED_REASON, sender_class)
    if policy.is_scheduled:
        return GateDecision("explicit", "The settings schedule it.", sender_class)
    if sender_class == "listed" and trigger.addressed:
        sender_description = "is at a terminal or the dashboard" if policy.is_local else "is on `allow`"
        return GateDecision("explicit", f"The sender {sender_description} and addressed the desk.", sender_class)
    if sender_class == "listed" and not policy.watch:
        return GateDecision("drop", "The desk was not addressed, and there is no `watch` rule.", sender_class)
    reason = (
        "The sender is on `bots`" if sender_class == "bot" else "The sender is on `allow` and there is a `watch` rule"
    )
    if policy.inferred_mode == "off":
        return GateDecision("drop", f"{reason}, but `inferred` is off.", sender_class)
    return GateDecision("inferred", f"{reason}.", sender_class)


def evaluate_gate(settings: Settings, trigger: Trigger) -> GateDecision:
    """Evaluate `trigger` under the policy of its Source and chat."""
    return evaluate_policy(get_admission_policy(settings, trigger.thread.source, trigger.channel), trigger)


def can_use_repo(settings: Settings, policy: AdmissionPolicy, person: Person, repo: str) -> bool:
    """Return whether the `allow` list of `repo` permits `person`, whom the Source has already admitted."""
    repo_settings = settings.repos.get(repo)
    return (
        policy.is_local
        or policy.is_scheduled
        or repo_settings is None
        or repo_settings.allow is None
        or is_on_allowlist(repo_settings.allow, person)
    )


def is_on_allowlist(entries: Iterable[str], person: Person) -> bool:
    """Return whether `entries` contains the id or a group of `person`, ignoring case."""
    names = {name.casefold() for name in (person.id, *person.groups)}
    return any(entry.casefold() in names for entry in entries)
