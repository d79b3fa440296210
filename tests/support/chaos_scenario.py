"""A scenario in which nodes, a desk process, PostgreSQL and Temporal are killed, frozen or restarted in turn."""

import signal
import threading
import time
from typing import NamedTuple

from frontdesk.core.events.lifecycle import StageChanged
from frontdesk.store import events, tickets
from frontdesk.testing.model import is_verifier_request
from tests.support.cluster import TIMEOUT_SECONDS, ClusterHarness, count_completed_steps, parse_thread
from tests.support.verified_requests import (
    RequestKind,
    ScenarioCoverage,
    build_verifier_turn,
    count_phase_faults,
    find_correction_turn,
    list_tool_results,
    measure_coverage,
    select_request_kind,
)

NODES = ("killed", "frozen", "spared")
PHASES = ("worker", "candidate", "verifier")
ALL_NODE_FAULTS = tuple((node, phase) for phase in PHASES for node in ("killed", "frozen"))


class ChaosResult(NamedTuple):
    faults: dict
    """The count of each kind of violation that occurred."""
    ticket_count: int
    takeover_count: int
    """The number of times that a Ticket resumed after losing its node."""
    coverage: ScenarioCoverage


class _ChaosModel:
    """Scripts the Workers and the Verifier, and blocks the model calls of selected Threads in the middle of a phase."""

    def __init__(self, cluster):
        self._cluster = cluster
        self._unblocked = threading.Event()
        self.phases_by_thread = {}
        self.blocked_threads = set()
        cluster.model.set_script(self._respond_to_request)
        cluster.model.set_verifier_script(self._respond_to_request)

    def unblock_all(self):
        unblocked = self._unblocked
        self.phases_by_thread, self.blocked_threads, self._unblocked = {}, set(), threading.Event()
        unblocked.set()

    def _respond_to_request(self, body):
        unblocked, thread, is_verifier = self._unblocked, parse_thread(body), is_verifier_request(body)
        phase = self.phases_by_thread.get(thread)
        has_progress = list_tool_results(body) if is_verifier else count_completed_steps(body) >= 2
        if phase and has_progress and is_verifier == (phase == "verifier"):
            self.blocked_threads.add(thread)
            unblocked.wait(TIMEOUT_SECONDS)
        time.sleep(0.1)
        if is_verifier:
            return build_verifier_turn(body)
        return find_correction_turn(body) or self._cluster.build_model_reply(body)


def run_chaos_scenario(directory, postgres, temporal, request_count, node_faults=ALL_NODE_FAULTS):
    """Run at least `request_count` Tickets, injecting each fault while some are running. Return a `ChaosResult`.

    `node_faults` has pairs of a node's name and the phase of the Ticket that the node's fault interrupts.
    """
    with ClusterHarness(directory, postgres, temporal, steps=4, workers=6) as cluster:
        model = _ChaosModel(cluster)
        first_desk, _ = cluster.start_desk("desk1"), cluster.start_desk("desk2")
        cluster.start_nodes(*NODES, slots=2)
        posted_count, batch_size = 0, max(request_count // (len(node_faults) + len(PHASES)), 1)

        def post_requests(count, blocked_phase=None):
            nonlocal posted_count
            for _ in range(count):
                posted_count += 1
                thread, kind = f"t{posted_count}", select_request_kind(posted_count)
                if blocked_phase:
                    model.phases_by_thread[thread] = blocked_phase
                    kind = RequestKind(blocked_phase == "candidate", kind.has_objection or blocked_phase == "verifier")
                cluster.post_message(thread, kind.format_request(f"write the steps of {thread}", thread), posted_count)

        def pause_tickets_in_phase(phase, node=None):
            """Let half of a batch of Tickets end, then block the others in `phase`, at least one of them on `node`."""
            post_requests(batch_size // 2)
            cluster.wait_until(
                lambda: cluster.count_ended_tickets() >= posted_count - 2, TIMEOUT_SECONDS + 5 * batch_size
            )
            post_requests(batch_size - batch_size // 2, phase)
            while node and not _wait_for_node_thread(cluster, node, model.phases_by_thread.keys()):
                post_requests(1, phase)
            cluster.wait_until(lambda: _list_running_threads(cluster, node) & model.blocked_threads)

        for node, phase in node_faults:
            if cluster.nodes[node].poll() is not None:
                cluster.start_nodes(node, slots=2)
            pause_tickets_in_phase(phase, node)
            cluster.signal_node(node, signal.SIGKILL if node == "killed" else signal.SIGSTOP)
            model.unblock_all()
            cluster.wait_until(lambda node=node: not cluster.list_node_tickets(node))
            cluster.signal_node(node, signal.SIGCONT)

        pause_tickets_in_phase("worker")
        model.unblock_all()
        first_desk.stop(signal.SIGKILL)

        pause_tickets_in_phase("candidate")
        model.unblock_all()
        postgres.stop("immediate")
        time.sleep(2)
        postgres.start()

        pause_tickets_in_phase("verifier")
        model.unblock_all()
        temporal.stop()
        temporal.start()

        post_requests(max(request_count - posted_count, 0))
        cluster.wait_until_idle(posted_count, TIMEOUT_SECONDS + 5 * request_count)
        stage_changes = [
            stage_change
            for ticket in cluster.read_store(tickets.list_tickets)
            for stage_change in cluster.read_store(events.list_events, ticket.id, StageChanged)
        ]
        claim_count = sum("takes it" in stage_change.reason for stage_change in stage_changes)
        faults = cluster.count_violations(posted_count)
        for ticket in cluster.read_store(tickets.list_tickets):
            faults += cluster.read_store(count_phase_faults, ticket)
        return ChaosResult(faults, posted_count, claim_count - posted_count, cluster.read_store(measure_coverage))


def _list_running_threads(cluster, node):
    """Return the Threads of the Tickets that run on `node`, or on all nodes if it is None."""
    return {ticket.thread.key for name in ([node] if node else NODES) for ticket in cluster.list_node_tickets(name)}


def _wait_for_node_thread(cluster, node, threads):
    """Return whether `node` runs a Ticket of one of `threads` within three seconds."""
    deadline = time.monotonic() + 3
    cluster.wait_until(lambda: _list_running_threads(cluster, node) & threads or time.monotonic() > deadline)
    return bool(_list_running_threads(cluster, node) & threads)
