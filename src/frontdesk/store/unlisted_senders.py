"""The unlisted senders who have addressed the desk."""

from collections.abc import Collection

from sqlalchemy import func, select

from frontdesk.core.triggers import Trigger, TriggerState
from frontdesk.store import key_value
from frontdesk.store.key_value import Scope
from frontdesk.store.schema import messages, tickets
from frontdesk.store.transaction import Transaction
from frontdesk.store.triggers import decode_trigger, get_state_topic

_trigger_columns = messages.triggers.c
_fact_columns = tickets.facts.c


def record_unlisted_sender(tx: Transaction, source: str, sender: str) -> bool:
    """Record `sender` as an unlisted sender on `source`, and return True if it was not yet recorded."""
    key = f"{source}:{sender}"
    is_new = key_value.get(tx, Scope.UNLISTED_SENDERS, key) is None
    if is_new:
        key_value.put(tx, Scope.UNLISTED_SENDERS, key, "")
    return is_new


def readmit_trigger(tx: Transaction, trigger_id: int, state: TriggerState, gate_reason: str) -> None:
    """Make a Trigger an explicit request in `state`, if it is still dropped because its sender was unlisted."""
    is_rejected = (_trigger_columns.standing == "unlisted") & (_trigger_columns.state == TriggerState.DROPPED.value)
    values = {"standing": "listed", "strength": "explicit", "gate": gate_reason, "state": state.value, "reason": ""}
    tx.db.execute(messages.triggers.update().where(_trigger_columns.id == trigger_id, is_rejected).values(values))
    tx.notify_topics(get_state_topic(state))


def list_rejected_triggers(tx: Transaction, sources: Collection[str], since: float) -> list[Trigger]:
    """Return each unlisted sender's last message to the desk after `since`, per Source and chat, newest first."""
    latest_by_sender: dict[tuple[str, str, str], tuple[int, Trigger]] = {}
    for source in sources:
        # Filtering by the recorded senders avoids scanning all other messages.
        recorded_senders = select(func.substr(_fact_columns.key, len(source) + 2)).where(
            _fact_columns.scope == Scope.UNLISTED_SENDERS.value,
            _fact_columns.key.startswith(f"{source}:", autoescape=True),
        )
        conditions = (
            _trigger_columns.source == source,
            _trigger_columns.sender.in_(recorded_senders),
            _trigger_columns.at > since,
        )
        query = select(_trigger_columns.id, _trigger_columns.body).where(
            *conditions, _trigger_columns.standing == "unlisted", _trigger_columns.body.is_not(None)
        )
        for trigger_id, body in tx.db.execute(query).yield_per(500):
            trigger = decode_trigger(body)
            key = (source, trigger.channel, trigger.sender.id)
            if trigger.addressed and (key not in latest_by_sender or trigger_id > latest_by_sender[key][0]):
                latest_by_sender[key] = (trigger_id, trigger)
    return [trigger for _, trigger in sorted(latest_by_sender.values(), reverse=True)]
