"""Runs three nodes and two desk processes while each component in turn is killed, frozen or restarted."""

from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.figures import Figure, run_benchmark
from tests.support.chaos_scenario import run_chaos_scenario
from tests.support.servers import PostgresServer, TemporalServer


def measure_figures(options):
    with TemporaryDirectory() as directory, PostgresServer(durable=True) as postgres, TemporalServer() as temporal:
        faults, ticket_count, takeover_count, coverage = run_chaos_scenario(
            Path(directory), postgres, temporal, 10 if options.quick else 60
        )
    coverage.assert_complete()
    fault_summary = ", ".join(f"{count} {kind}" for kind, count in faults.items())
    method = (
        "Three nodes and two desk processes run on one machine, in separate directories. One node gets SIGKILL and"
        " one is frozen and resumed, three times each: under a Worker, under parallel attempts and under the Verifier."
        " While Tickets run, a desk process gets SIGKILL, PostgreSQL is stopped without a"
        " shutdown, and Temporal gets SIGKILL; both servers are started again. The model is scripted, and its Workers"
        f" never commit, so a lost edit fails the Proof. A Ticket was taken over {takeover_count} times."
        f"\n\n{coverage.format_summary()}"
    )
    name = f"Of {ticket_count} Tickets, those that did not end once, with one branch and their replies in order"
    return [Figure(name, fault_summary or "0", method, target="0", is_met=not fault_summary)]


if __name__ == "__main__":
    run_benchmark(measure_figures)
