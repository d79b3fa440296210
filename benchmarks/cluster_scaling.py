"""Measures Tickets per minute on one node and on four, when Workers mostly wait for their model."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.figures import Figure, run_benchmark
from frontdesk.store import tickets
from tests.support.cluster import ClusterHarness
from tests.support.servers import PostgresServer, TemporalServer

SLOTS_PER_NODE, STEPS_PER_TICKET = 2, 4


def measure_tickets_per_minute(postgres, temporal, node_count, round_count, latency_seconds):
    request_count = node_count * SLOTS_PER_NODE * round_count
    with (
        TemporaryDirectory() as directory,
        ClusterHarness(
            Path(directory), postgres, temporal, steps=STEPS_PER_TICKET, workers=100, lost_after=30
        ) as cluster,
    ):
        cluster.before_model_reply = lambda step_count: time.sleep(latency_seconds)
        cluster.start_desk()
        cluster.start_nodes(*(f"node{index}" for index in range(node_count)), slots=SLOTS_PER_NODE)
        started_at = time.time()
        for index in range(request_count):
            cluster.post_message(f"t{index}")
        cluster.wait_until_idle(request_count, 900)
        assert not cluster.count_violations(request_count), cluster.count_violations(request_count)
        ended_at = max(ticket.updated_at for ticket in cluster.read_store(tickets.list_tickets))
        return 60 * request_count / (ended_at - started_at)


def measure_figures(options):
    round_count, latency_seconds = (1, 0.5) if options.quick else (3, 4)
    with PostgresServer(durable=True) as postgres, TemporalServer() as temporal:
        one_node_rate, four_node_rate = (
            measure_tickets_per_minute(postgres, temporal, node_count, round_count, latency_seconds)
            for node_count in (1, 4)
        )
    method = (
        f"Each node has {SLOTS_PER_NODE} slots and gets {SLOTS_PER_NODE * round_count} Tickets of"
        f" {STEPS_PER_TICKET + 1} model calls, timed from the first webhook to the last push. The scripted model takes"
        f" {latency_seconds:g} s a call, and the Verifier answers at once. The nodes, the desk, PostgreSQL and Temporal"
        " share one machine's cores, and no network lies between them."
    )
    return [
        Figure("Tickets a minute, one node", f"{one_node_rate:.1f}", method),
        Figure("Tickets a minute, four nodes", f"{four_node_rate:.1f}", method),
        Figure(
            "Four nodes against one",
            f"{four_node_rate / one_node_rate:.2f} times",
            method,
            target="3.5 times",
            is_met=four_node_rate / one_node_rate >= 3.5,
        ),
    ]


if __name__ == "__main__":
    run_benchmark(measure_figures)
