"""Admits a Trigger that the Gate dropped, after its sender has been allowed."""

from frontdesk.core.errors import InvalidTransitionError
from frontdesk.core.triggers import Person, TriggerState
from frontdesk.engine import gate
from frontdesk.engine.context import EngineContext
from frontdesk.engine.inbound.acceptance import require_complete_text
from frontdesk.store import triggers, unlisted_senders
from frontdesk.store.transaction import Transaction


def readmit_trigger(tx: Transaction, context: EngineContext, trigger_id: int, person: Person) -> None:
    """Pass the Trigger to the rules as if its sender had been listed. A repeated call changes nothing.

    Raises `InvalidTransitionError` if it would not be an explicit request, or if its text is incomplete.
    """
    trigger = require_complete_text(trigger_id, triggers.get(tx, trigger_id).trigger)
    decision = gate.evaluate_gate(context.settings, trigger)
    if decision.strength != "explicit":
        raise InvalidTransitionError(f"Trigger {trigger_id} is not a request to the desk. {decision.reason}")
    state = TriggerState.RECEIVED if context.can_enrich(trigger.thread.source) else TriggerState.PENDING
    unlisted_senders.readmit_trigger(tx, trigger_id, state, f"{person} allowed the sender and admitted this message.")
