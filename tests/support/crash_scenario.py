"""A scenario that kills a real `serve` at random times and counts lost, duplicated and reordered work."""

import json
import random
import signal
import threading
import time
from collections import Counter, deque
from contextlib import closing, suppress
from http.client import HTTPException
from typing import NamedTuple
from uuid import uuid4

from frontdesk.core.acts import Reply, RowState
from frontdesk.core.events.execution import OutcomeRecorded
from frontdesk.core.events.worker import InboxMessageRead
from frontdesk.core.stages import OPEN_STAGES
from frontdesk.core.triggers import UNDECIDED_STATES
from frontdesk.store import events, outbox, tickets, triggers
from frontdesk.store.database import Store
from frontdesk.store.sqlite import SqliteBackend
from frontdesk.testing.model import ScriptedModel, is_verifier_request, make_finish_turn, make_tool_turn
from tests.support.cli import write_settings
from tests.support.desk import (
    ReplyReceiver,
    ServerProcess,
    build_accept_all_turn,
    build_webhook_settings,
    parse_router_input,
)
from tests.support.repos import CALCULATOR_FILES, make_repo, run_git
from tests.support.verified_requests import (
    PARALLEL_MARKER,
    RequestKind,
    ScenarioCoverage,
    build_verifier_turn,
    count_phase_faults,
    find_correction_turn,
    list_tool_results,
    measure_coverage,
)
from tests.support.waiting import wait_until

FOLLOW_UPS = ["first follow-up", "second follow-up"]
_KILL_PHASES = (None, "candidate", None, "verifier", *[None] * 6)
"""The phase that each kill waits for, in turn. None waits for no phase."""
_PHASE_TIMEOUT_SECONDS = 120


class CrashResult(NamedTuple):
    faults: Counter
    """The count of each kind of fault."""
    resent_reply_count: int
    """The number of replies that were sent again under the same idempotency key."""
    coverage: ScenarioCoverage


class _KillTimer(threading.Thread):
    """Kills `desk` `delay_seconds` after the start, or after the first model request in `phase` if that is given."""

    def __init__(self, desk, phase, delay_seconds):
        super().__init__()
        self._desk, self._phase, self._delay_seconds = desk, phase, delay_seconds
        self._phase_reached = threading.Event()

    def run(self):
        if self._phase:
            self._phase_reached.wait(_PHASE_TIMEOUT_SECONDS)
        time.sleep(self._delay_seconds)
        self._desk.stop(signal.SIGKILL)

    def observe_request(self, body):
        """Start the delay if `body` is in the phase. With no delay, block the reply until the kill."""
        if self.is_alive() and self._phase and self._phase == _classify_phase(body):
            self._phase_reached.set()
            if not self._delay_seconds:
                self.join()


def _classify_phase(body):
    """Return the phase of the model request `body`, or None if it has none or its agent has run no tool yet."""
    if not list_tool_results(body):
        return None
    if is_verifier_request(body):
        return "verifier"
    return "candidate" if PARALLEL_MARKER in json.dumps(body["messages"]) else None


def _create_kill_timer(desk, run_index, rng):
    phase = _KILL_PHASES[run_index % len(_KILL_PHASES)]
    if phase is None:
        # The delay is log-uniform, because Intake takes milliseconds and a Ticket takes a second.
        return _KillTimer(desk, None, 10 ** rng.uniform(-2.3, 0.3))
    # The first kill in each phase has no delay, so that a short run also interrupts both.
    return _KillTimer(desk, phase, 10 ** rng.uniform(-2.3, 0) if run_index >= len(_KILL_PHASES) else 0)


def respond_to_request(body):
    """Route, write a file, then finish. Stateless, because any request may be interrupted and sent again."""
    if router_input := parse_router_input(body):
        return build_accept_all_turn(router_input)
    if is_verifier_request(body):
        return build_verifier_turn(body)
    if correction_turn := find_correction_turn(body):
        return correction_turn
    previous_message, last_message = body["messages"][-2:]
    has_written = last_message["role"] == "tool" and previous_message["tool_calls"][0]["function"]["name"] == "write"
    if has_written and "interrupted" not in str(last_message["content"]).lower():
        return make_finish_turn("Wrote the notes.")
    # Identical candidates would share one Proof.
    suffix = uuid4().hex if PARALLEL_MARKER in json.dumps(body["messages"]) else ""
    return make_tool_turn("write", path="NOTES", content=f"notes{suffix}\n")


def run_crash_scenario(home, kill_count, seed=0):
    """Start and kill the server `kill_count` times, then let it finish its work. Return a `CrashResult`."""
    rng = random.Random(seed)
    repo = make_repo(home.root.parent / "shop", CALCULATOR_FILES)
    desk, unacknowledged = ServerProcess(home), deque()

    def post_unacknowledged():
        while unacknowledged:
            thread, text = unacknowledged[0]
            desk.post_message(thread, text, id=f"{thread} {text}")
            unacknowledged.popleft()

    def observe_and_respond(body):
        kill_timer.observe_request(body)
        return respond_to_request(body)

    with ScriptedModel(observe_and_respond, record_requests=False) as model, ReplyReceiver() as receiver:
        model.set_verifier_script(observe_and_respond)
        write_settings(home, model, build_webhook_settings(receiver, repo, "test -s NOTES"))
        for run_index in range(kill_count):
            is_parallel = _KILL_PHASES[run_index % len(_KILL_PHASES)] == "candidate"
            request = RequestKind(is_parallel, has_objection=run_index % 7 == 0).format_request("write the notes", "a")
            unacknowledged.extend((f"t{run_index}", text) for text in [request, *FOLLOW_UPS])
            kill_timer = _create_kill_timer(desk, run_index, rng)
            desk.start()
            kill_timer.start()
            try:
                with suppress(OSError, HTTPException):
                    post_unacknowledged()
            finally:
                kill_timer.join()
        with desk, closing(Store(SqliteBackend(home.database_file))) as store:
            post_unacknowledged()
            wait_until(lambda: store.read_blocking(_is_idle), 60 + 10 * kill_count, interval_seconds=0.2)
            faults = store.read_blocking(_count_faults, kill_count, receiver, repo)
            resent_reply_count = receiver.post_count - len(receiver.replies_by_key)
            return CrashResult(faults, resent_reply_count, store.read_blocking(measure_coverage))


def _is_idle(tx):
    active_tickets = [ticket for ticket in tickets.list_tickets(tx, OPEN_STAGES) if not ticket.need]
    return not (
        active_tickets
        or triggers.list_triggers(tx, UNDECIDED_STATES)
        or outbox.list_rows(tx, [RowState.WAITING, RowState.SENDING])
    )


def _count_faults(tx, request_count, receiver, repo):
    """Compare the store, the received replies and the pushed branches with what `request_count` requests imply."""
    faults = Counter({"Triggers lost or duplicated": abs(3 * request_count - len(triggers.list_triggers(tx)))})
    all_tickets = tickets.list_tickets(tx)
    ticket_counts_by_thread = Counter(ticket.thread.key for ticket in all_tickets)
    faults["Tickets lost or duplicated"] = sum(
        ticket_counts_by_thread[f"t{run_index}"] != 1 for run_index in range(request_count)
    )
    rows = [row for row in reversed(outbox.list_rows(tx, list(RowState))) if isinstance(row.act, Reply)]
    branches = dict(map(str.split, run_git(repo, "branch", "--format=%(refname:short) %(objectname)").splitlines()))
    for ticket in all_tickets:
        read_follow_ups = [
            event.note.text
            for event in events.list_events(tx, ticket.id, InboxMessageRead)
            if event.note.kind == "person"
        ]
        faults["follow-ups lost, duplicated or out of order"] += read_follow_ups != FOLLOW_UPS
        keys = [key for key, reply in receiver.replies_by_key.items() if reply["ticket"] == ticket.id]
        texts = receiver.list_reply_texts(ticket.thread.key)
        faults["replies lost, duplicated or out of order"] += (
            keys != [row.key for row in rows if row.ticket == ticket.id]
            or sum("has started" in text for text in texts) != 1
            or sum("is done" in text for text in texts) != len(events.list_events(tx, ticket.id, OutcomeRecorded))
        )
        faults.update(count_phase_faults(tx, ticket))
        is_pushed = ticket.commit and branches.get(ticket.branch) == ticket.commit
        faults["Tickets not proved and pushed"] += not (
            ticket.stage == "done" and ticket.verdict == "proved" and is_pushed
        )
    return faults
