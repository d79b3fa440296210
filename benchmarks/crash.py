"""Kills a real `serve` at random times, and counts what was lost, duplicated or reordered."""

from benchmarks.desks import create_temporary_home
from benchmarks.figures import Figure, run_benchmark
from tests.support.crash_scenario import run_crash_scenario


def measure_figures(options):
    kill_count = 8 if options.quick else 200
    with create_temporary_home() as home:
        faults, resent_reply_count, coverage = run_crash_scenario(home, kill_count)
    coverage.assert_complete()
    fault_summary = ", ".join(f"{count} {kind}" for kind, count in faults.items() if count)
    method = (
        f"`serve` gets SIGKILL {kill_count} times, with a new request and two follow-ups each time. 80% of the kills"
        " come 5 ms to 2 s after it is ready, 10% up to 1 s after a model call of the Verifier, and 10% up"
        " to 1 s after one for a Ticket with parallel attempts."
        " Git, the sandbox and HTTP are real; the model is scripted. The receiver shows a reply"
        f" once per Idempotency-Key, and {resent_reply_count} replies were sent again under the same key."
        f"\n\n{coverage.format_summary()}"
    )
    name = f"Triggers, Tickets and replies lost, duplicated or out of order in {kill_count} kills"
    return [Figure(name, fault_summary or "0", method, target="0", is_met=not fault_summary)]


if __name__ == "__main__":
    run_benchmark(measure_figures)
