"""Opens Tickets under a Mandate, and stops them when the Mandate is no longer valid."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from frontdesk.core.acts import Refused, TryLater
from frontdesk.core.branch_names import build_branch_name
from frontdesk.core.events.lifecycle import StageChanged
from frontdesk.core.mandates import Mandate
from frontdesk.core.settings import Settings
from frontdesk.core.stages import Transition
from frontdesk.core.tickets import Ticket
from frontdesk.engine import gate, pull_requests, replies, reply_templates
from frontdesk.engine.context import EngineContext
from frontdesk.store import key_value, subscriptions, tickets
from frontdesk.store.database import Store
from frontdesk.store.key_value import Scope
from frontdesk.store.transaction import Transaction
from frontdesk.utils.redaction import redact

log = logging.getLogger(__name__)
# No Source is notified when someone leaves a group, so memberships are polled.
_POLL_INTERVAL_SECONDS = 300


class _GroupKey(NamedTuple):
    source_name: str
    group: str
    repo_url: str


def open_ticket(tx: Transaction, settings: Settings, mandate: Mandate, trigger_id: int | None = None) -> Ticket:
    """Store `mandate` and its queued Ticket. To keep the server from starting it, start it in the same transaction."""
    repo = settings.resolve_repo_settings(mandate.repo, mandate.url)
    mandate = replace(mandate, repo_entries=settings.list_repo_entries(mandate.url))
    # A branch's name is public, so it must not contain text from a private chat.
    title = "change" if mandate.is_confidential(repo) else redact(mandate.title or mandate.text)
    ticket = tickets.create_ticket(
        tx,
        mandate,
        lambda ticket_id: pull_requests.get_adopted_branch(mandate) or build_branch_name(repo, ticket_id, title),
        trigger_id,
    )
    # A rule's Thread is the pull request of another Ticket, which must keep receiving its messages alone.
    if not mandate.rule:
        subscriptions.subscribe_ticket(tx, mandate.thread, ticket.id, private=mandate.private)
    return ticket


def is_mandate_valid(settings: Settings, mandate: Mandate) -> bool:
    """Return whether `settings` allow the sender of `mandate` to request work on its repository."""
    policy = gate.get_admission_policy(settings, mandate.thread.source, mandate.channel)
    repo_name = settings.find_repo_entry(mandate) or mandate.repo
    if policy.classify_sender(mandate.sender) == "unlisted":
        return False
    return gate.can_use_repo(settings, policy, mandate.sender, repo_name)


def get_effective_mandate(tx: Transaction, ticket_id: int) -> Mandate:
    """Return the Ticket's Mandate without the groups that its sender has since left."""
    mandate = tickets.get_mandate(tx, ticket_id)
    left_groups = key_value.get_all(tx, Scope.LEFT_GROUPS.qualify(ticket_id))
    return replace_sender_groups(mandate, [group for group in mandate.sender.groups if group not in left_groups])


def is_mandate_revoked(tx: Transaction, settings: Settings, ticket_id: int) -> bool:
    return not is_mandate_valid(settings, get_effective_mandate(tx, ticket_id))


def replace_sender_groups(mandate: Mandate, groups: Sequence[str]) -> Mandate:
    return replace(mandate, sender=replace(mandate.sender, groups=tuple(groups)))


def record_group_removal(tx: Transaction, settings: Settings, ticket_ids: Sequence[int], group: str) -> None:
    """Record that the senders of `ticket_ids` left `group`, and revoke the Mandates that depended on it."""
    for ticket_id in ticket_ids:
        key_value.put(tx, Scope.LEFT_GROUPS.qualify(ticket_id), group, "")
    revoke_invalid_mandates(tx, settings)


def revoke_invalid_mandates(tx: Transaction, settings: Settings) -> list[int]:
    """Stop the open Tickets whose Mandate is no longer valid, and return their ids."""
    revoked_ids = []
    for ticket_id in tickets.list_revocable_ticket_ids(tx):
        mandate = get_effective_mandate(tx, ticket_id)
        if not is_mandate_valid(settings, mandate):
            tickets.append(
                tx, ticket_id, StageChanged(Transition.STOP, f"The Mandate of {mandate.sender} was revoked.")
            )
            replies.enqueue_template_reply(tx, settings, ticket_id, reply_templates.REVOKED, person=mandate.sender)
            revoked_ids.append(ticket_id)
    return revoked_ids


async def run_membership_loop(store: Store, get_context: Callable[[], EngineContext]) -> None:
    """Check group memberships periodically until cancelled."""
    while True:
        await asyncio.sleep(_POLL_INTERVAL_SECONDS)
        await check_group_memberships(store, get_context)


async def check_group_memberships(store: Store, get_context: Callable[[], EngineContext]) -> None:
    """Stop the Tickets of senders who left a group on `allow`, as if they had been removed from `allow`."""
    senders_by_group = await store.read(_list_senders_by_group, get_context().settings)
    for (name, group, url), senders in senders_by_group.items():
        source = get_context().sources.get(name)
        if source is None or not source.settings.enabled:
            continue
        try:
            members = await source.members_among(set(senders.values()), group, url)
        except (TryLater, Refused) as error:
            log.warning("%s of the Source %s cannot be read, so its members' Tickets continue: %s", group, name, error)
            continue
        if ticket_ids := [ticket_id for ticket_id, sender in senders.items() if sender not in members]:
            await store.write(record_group_removal, get_context().settings, ticket_ids, group)


def _list_senders_by_group(tx: Transaction, settings: Settings) -> dict[_GroupKey, dict[int, str]]:
    """Return the sender ids, by group and Ticket id, of the open Tickets that only a group admits."""
    senders_by_group: defaultdict[_GroupKey, dict[int, str]] = defaultdict(dict)
    for ticket_id in tickets.list_revocable_ticket_ids(tx):
        if tickets.get(tx, ticket_id).sender.groups:
            mandate = get_effective_mandate(tx, ticket_id)
            if not is_mandate_valid(settings, replace_sender_groups(mandate, ())):
                for group in mandate.sender.groups:
                    group_key = _GroupKey(mandate.thread.source, group, mandate.url)
                    senders_by_group[group_key][ticket_id] = mandate.sender.id
    return senders_by_group
