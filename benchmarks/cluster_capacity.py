"""Measures the cost of a step in a cluster, and extrapolates it to 1,000 Workers."""

import math
import re
import threading
from collections import Counter
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import psutil

from benchmarks.figures import Figure, run_benchmark
from frontdesk.store.postgres import compute_lock_key
from tests.support.cluster import TIMEOUT_SECONDS, ClusterHarness
from tests.support.servers import PostgresServer, TemporalServer

WORKER_COUNT, STEP_SECONDS, STEPS_PER_TICKET, SLOTS_PER_NODE = 1_000, 10, 50, 50
ROUND_TRIP_SECONDS = 0.0002
MAX_BACKGROUND_LOAD_PERCENT = 15
"""Above this load, the time under the lock is dominated by CPU scheduling delay, so it is not reported."""
_LOG_LINE_PATTERN = re.compile(
    r"(?m)^([\d.]+) (\d+) LOG: +duration: [\d.]+ ms +(?:statement|execute [^:]+): (.*(?:\n\t.*)*)"
)
_LOGGING_SETTINGS = {"log_min_duration_statement": "0", "log_parameter_max_length": "0", "log_line_prefix": "%n %p "}


def list_process_tree(pid):
    return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]


def get_cpu_seconds(pid):
    total = 0
    for process in list_process_tree(pid):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def sum_lock_usage(log):
    """Sum the writes, statements and seconds under the writers' lock, from the timestamps in PostgreSQL's `log`."""
    cost, grant_times = Counter(), {}
    for timestamp, session, statement in _LOG_LINE_PATTERN.findall(log):
        if f"pg_advisory_xact_lock({compute_lock_key('writer')})" in statement:
            grant_times[session] = float(timestamp)
        elif session in grant_times:
            cost.update(statements=1)
            if re.search(r"\b(COMMIT|ROLLBACK)\b", statement):
                cost.update(writes=1, lock=float(timestamp) - grant_times.pop(session))
    return cost


def run_ticket(cluster):
    """Run one Ticket alone and return its costs per step, including its start, Proof and push."""
    node_pid = cluster.nodes["node"].pid
    desk_pid = cluster.desks[0].process.pid
    log_file = cluster.postgres.directory / "log"

    def get_cpu_usage():
        return Counter(node=get_cpu_seconds(node_pid), desk=get_cpu_seconds(desk_pid))

    initial_cpu, log_offset, ended_count = get_cpu_usage(), len(log_file.read_text()), cluster.count_ended_tickets()
    cluster.post_message(f"t{ended_count}")
    cluster.wait_until_idle(ended_count + 1)
    cost = get_cpu_usage() + sum_lock_usage(log_file.read_text()[log_offset:])
    cost.subtract(initial_cpu)
    return {name: value / cluster.steps for name, value in cost.items()}


def measure_stored_bytes(cluster):
    """Return the size of the tables, excluding the reusable space of deleted rows."""
    cluster.postgres.execute_sql(cluster.url, "VACUUM FULL")
    query = "SELECT sum(pg_total_relation_size(relid))::bigint FROM pg_stat_user_tables"
    return cluster.postgres.execute_sql(cluster.url, query)[0][0]


def measure_worker_memory(cluster, count):
    """Return the bytes of an idle node, and the bytes that each of `count` waiting Workers adds."""
    node_pid, waiting, release = cluster.nodes["node"].pid, [], threading.Event()
    idle_bytes = sum(process.memory_full_info().pss for process in list_process_tree(node_pid))

    def block_after_first_step(step_count):
        if step_count:
            waiting.append(step_count)
            release.wait(TIMEOUT_SECONDS)

    cluster.before_model_reply = block_after_first_step
    for index in range(count):
        cluster.post_message(f"memory{index}")
    cluster.wait_until(lambda: len(waiting) >= count)
    busy_bytes = sum(process.memory_full_info().pss for process in list_process_tree(node_pid))
    release.set()
    return idle_bytes, (busy_bytes - idle_bytes) / count


def measure_figures(options):
    steps, count = (10, 1) if options.quick else (STEPS_PER_TICKET, 7)
    load = psutil.cpu_percent(interval=1)
    with (
        TemporaryDirectory() as directory,
        PostgresServer(durable=True, **_LOGGING_SETTINGS) as postgres,
        TemporalServer() as temporal,
        ClusterHarness(Path(directory), postgres, temporal, steps=steps, workers=20, lost_after=30) as cluster,
    ):
        cluster.start_desk()
        cluster.start_nodes("node", slots=20)
        run_ticket(cluster)  # Warm-up: imports, and statements that are compiled once.
        initial_bytes = measure_stored_bytes(cluster)
        runs = [run_ticket(cluster) for _ in range(count)]
        bytes_per_step = (measure_stored_bytes(cluster) - initial_bytes) / count / steps
        assert not cluster.count_violations(1 + count), cluster.count_violations(1 + count)
        idle_bytes, worker_bytes = measure_worker_memory(cluster, 4 if options.quick else 20)
    load = max(load, psutil.cpu_percent(interval=1))

    step = {name: fmean(run[name] for run in runs) for name in runs[0]}
    lock_times_ms = sorted(1e3 * run["lock"] for run in runs)
    steps_per_second, nodes = WORKER_COUNT / STEP_SECONDS, math.ceil(WORKER_COUNT / SLOTS_PER_NODE)
    networked_lock_seconds = step["lock"] + step["statements"] * ROUND_TRIP_SECONDS
    method = (
        f"The mean step of {count} Tickets of {steps} steps, run one after another on one node, with their start,"
        " Proof, one Verifier call and push. Each step writes one small file in a tiny repository, and the model is"
        " scripted. PostgreSQL"
        " is on loopback with fsync, and every hold of the writers' lock is timed in its statement log. The estimates"
        f" assume a step every {STEP_SECONDS} s and {SLOTS_PER_NODE} slots a node. They leave out builds and tests,"
        " and that a busy node commits several writes at once. They are arithmetic: no run had that many Workers."
    )
    lock_figures = {
        "Time under that lock per step": (
            f"{1e3 * step['lock']:.1f} ms (Tickets: {lock_times_ms[0]:.1f} to {lock_times_ms[-1]:.1f})"
        ),
        f"Estimate, {WORKER_COUNT:,} Workers: use of the writers' lock": f"{steps_per_second * step['lock']:.0%}",
        f"The same, if the network adds {1e3 * ROUND_TRIP_SECONDS:g} ms a statement": (
            f"{steps_per_second * networked_lock_seconds:.0%}"
        ),
        "Estimate: Workers that fill the writers' lock, on loopback": f"{round(STEP_SECONDS / step['lock'], -2):,.0f}",
    }
    if load > MAX_BACKGROUND_LOAD_PERCENT:
        lock_figures = {"Time under that lock per step": f"not measured: other work kept the machine {load:.0f}% busy"}
    figures = {
        "Transactions and statements under the writers' lock per step": (
            f"{step['writes']:.1f} and {step['statements']:.0f}"
        ),
        **lock_figures,
        "CPU per step: node with its git, and desk": f"{1e3 * step['node']:.0f} ms and {1e3 * step['desk']:.1f} ms",
        "Database growth per step": f"{bytes_per_step / 1e3:.1f} kB",
        "Memory of a node, and of each Worker": f"{idle_bytes / 1e6:.0f} MB + {worker_bytes / 1e6:.1f} MB",
        f"Estimate, {WORKER_COUNT:,} Workers: cores of all nodes": f"{steps_per_second * step['node']:.1f}",
        f"Estimate, {WORKER_COUNT:,} Workers: cores of a desk process": f"{steps_per_second * step['desk']:.2f}",
        f"Estimate, {WORKER_COUNT:,} Workers: memory of {nodes} nodes": (
            f"{(nodes * idle_bytes + WORKER_COUNT * worker_bytes) / 1e9:.1f} GB"
        ),
        f"Estimate, {WORKER_COUNT:,} Workers: database growth": (
            f"{steps_per_second * bytes_per_step * 3600 / 1e9:.1f} GB an hour"
        ),
    }
    return [Figure(name, value, method) for name, value in figures.items()]


if __name__ == "__main__":
    run_benchmark(measure_figures)
