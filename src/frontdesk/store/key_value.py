"""A key-value store for small values, partitioned by scope."""

import json
from enum import Enum, StrEnum, auto
from functools import cache
from typing import NewType, Self

from msgspec import Struct
from sqlalchemy import bindparam, select, text

from frontdesk.core.secrets import REDACTED, redact_structure
from frontdesk.core.stages import ENDED_STAGES
from frontdesk.store.database import Store
from frontdesk.store.schema.tickets import facts, tickets
from frontdesk.store.transaction import Transaction, mark_small_query
from frontdesk.utils.redaction import redact

_SCOPE_CONDITION = facts.c.scope == bindparam("scope")
_KEY_CONDITION = _SCOPE_CONDITION & (facts.c.key == bindparam("key"))
_SELECT_VALUE = select(facts.c.value).where(_KEY_CONDITION)
_SELECT_SCOPE = select(facts.c.key, facts.c.value).where(_SCOPE_CONDITION)
_DELETE = facts.delete().where(_KEY_CONDITION)
# Both databases accept this syntax. SQLAlchemy's construct for it is specific to a dialect.
_UPSERT = text(
    "INSERT INTO facts (scope, key, at, value) VALUES (:scope, :key, :at, :value)"
    " ON CONFLICT (scope, key) DO UPDATE SET at = excluded.at, value = excluded.value"
).bindparams(*(bindparam(column.name, type_=column.type) for column in facts.c))

QualifiedScope = NewType("QualifiedScope", str)
"""The scope of a single Source or Ticket, as returned by `Scope.qualify`."""


class Retention(Enum):
    """When `delete_expired_entries` deletes an entry."""

    UNTIL_DELETED = auto()
    """Never. The code that writes the entry replaces or deletes it."""
    CACHE = auto()
    """When it was written before the cutoff."""
    TICKET = auto()
    """When every Ticket that its qualifier, or else its key, names ended before the cutoff."""


class Scope(StrEnum):
    """Every scope, with its retention. The values are stored and must not change."""

    retention: Retention

    def __new__(cls, value: str, retention: Retention = Retention.UNTIL_DELETED) -> Self:
        member = str.__new__(cls, value)
        member._value_, member.retention = value, retention
        return member

    CHECK_CACHE = "checks", Retention.CACHE
    """Check results by tree."""
    ADMIN_TOKENS = "admin tokens"
    """The digests of the tokens that may change the settings."""
    ASSUMED_COST = "assumed cost", Retention.CACHE
    LISTED_PRICES = "prices", Retention.CACHE
    """Flat prices from genai-prices, which is slow to load."""
    RATE_LIMIT_NOTICES = "flood", Retention.CACHE

    APPROVAL_DIFFS = "diffs", Retention.TICKET
    """The diffs to approve, which are stored because the Engine does not run git."""
    BRANCH_MOVED = "branch_moved", Retention.TICKET
    BUDGET_KEYS = "budget_keys", Retention.TICKET
    """The idempotency keys of budget increases, qualified by Ticket id."""
    CI_RERUNS = "reruns", Retention.TICKET
    """A CI failure during its rerun, in case the forge rejects the rerun."""
    DISPATCH_TIMES = "handed_out", Retention.TICKET
    LIVE_OUTPUT = "output", Retention.TICKET
    """Qualified by Ticket id."""
    NODE_WAIT_NOTICES = "told_of_wait", Retention.TICKET
    OVERLAP_NOTICES = "overlaps", Retention.TICKET
    PROPOSED_RULE_COUNTS = "rule_counts", Retention.TICKET
    PULL_REQUEST_TEMPLATES = "templates", Retention.TICKET
    UNREAD_MESSAGES = "unheard", Retention.TICKET
    URGENT_TICKETS = "urgent", Retention.TICKET
    """The queued Tickets that may use the slot reserved for responses to people."""

    CLOCK = "clock"
    CLUSTER = "cluster"
    DRAIN_REQUESTS = "drain"
    LEFT_GROUPS = "left groups"
    """Qualified by Ticket id. It never expires, because a resumed Ticket must not regain a revoked Mandate."""
    PENDING_CALLS = "pending calls"
    POOL_ROUND_ROBIN = "turns"
    POOL_SLOTS = "places"
    PROPOSED_RULES = "proposed_rules"
    """Ticket ids by a digest of the rule. They never expire, so a declined rule is not proposed again."""
    REPORT_CURSORS = "reports"
    ROUTE_COOLDOWNS = "cooling"
    SETUP_LEASES = "setup_leases"
    SETUP_RECORDS = "setup_records"
    """The newest results of the setup agent, by repository."""
    SOURCE = "source"
    """A Source's `desk.facts`, qualified by its name."""
    SPAN_CURSORS = "spans"
    TRACKED_ISSUES = "issues"
    """Deleted when the Ticket is merged, since a Ticket in any other stage can be resumed."""
    UNLISTED_SENDERS = "unlisted"

    def qualify(self, qualifier: str | int) -> QualifiedScope:
        """Return this scope for the Source name or Ticket id `qualifier`."""
        return QualifiedScope(f"{self}:{qualifier}")


type ScopeName = Scope | QualifiedScope


@mark_small_query
def get(tx: Transaction, scope: ScopeName, key: str) -> str | None:
    value: bytes | None = tx.db.scalar(_SELECT_VALUE, {"scope": str(scope), "key": key})
    return None if value is None else value.decode()


def get_all(tx: Transaction, scope: ScopeName) -> dict[str, str]:
    return {key: value.decode() for key, value in tx.db.execute(_SELECT_SCOPE, {"scope": str(scope)})}


def put(tx: Transaction, scope: ScopeName, key: str, value: str | None) -> None:
    """Store the redacted `value` under `key` in `scope`, or delete `key` if `value` is None."""
    if value is None:
        tx.db.execute(_DELETE, {"scope": str(scope), "key": key})
    else:
        tx.db.execute(_UPSERT, {"scope": str(scope), "key": key, "at": tx.now, "value": _redact_value(value).encode()})


def delete_expired_entries(tx: Transaction, cutoff: float) -> None:
    """Delete the entries that have expired at the timestamp `cutoff`, according to their scope's `Retention`."""
    cache_scopes = [scope.value for scope in Scope if scope.retention is Retention.CACHE]
    tx.db.execute(facts.delete().where(facts.c.scope.in_(cache_scopes), facts.c.at < cutoff))

    @cache
    def is_ticket_expired(ticket_id: str) -> bool:
        is_expired = tickets.c.stage.in_(ENDED_STAGES) & (tickets.c.updated_at < cutoff)
        return ticket_id.isdecimal() and bool(tx.db.scalar(select(is_expired).where(tickets.c.id == int(ticket_id))))

    ticket_scopes = {scope.value for scope in Scope if scope.retention is Retention.TICKET}
    expired_entries = []
    for scope, key in tx.db.execute(select(facts.c.scope, facts.c.key)).all():
        base_scope, _, qualifier = scope.partition(":")
        # The key of an overlap is a pair of Ticket ids, such as "3+7".
        if base_scope in ticket_scopes and all(map(is_ticket_expired, (qualifier or key).split("+"))):
            expired_entries.append({"scope": scope, "key": key})
    if expired_entries:
        tx.db.execute(_DELETE, expired_entries)


def _redact_value(value: str) -> str:
    """Redact `value`. If it is JSON, only its strings change, so that it still parses."""
    redacted = redact(value)
    if redacted in (value, REDACTED):
        return redacted
    try:
        document = json.loads(value)
    except ValueError, RecursionError:
        return redacted
    return json.dumps(redact_structure(document), ensure_ascii=False)


class DatabaseKeyValueStore(Struct, frozen=True):
    """The `KeyValueStore` of one `scope`."""

    store: Store
    scope: ScopeName

    async def get(self, key: str) -> str | None:
        return await self.store.read(get, self.scope, key)

    async def put(self, key: str, value: str | None) -> None:
        await self.store.write(put, self.scope, key, value)
