"""Compares the CPU time of short commands with that of the previous release."""

import sys

from benchmarks.contest.agents import RELEASE_COMMIT, ReleasedFrontdeskAgent
from benchmarks.contest.comparison import Row, build_comparison_figure
from benchmarks.contest.rounds import collect_median_readings
from benchmarks.figures import run_benchmark

METHOD = (
    f"Version 0.2.0 is commit {RELEASE_COMMIT}. Each version is installed in an environment of its own with compiled "
    "bytecode, and has a home with one proved Ticket. Output goes to a file. The versions take turns five times, and "
    "each turn is the median of three runs."
)
ROWS = (
    *(Row(command, f"CPU of `{command}`", "ms", "1/2") for command in ("--help", "tickets", "show")),
    Row("libraries", "Floor of `tickets`: Python importing pydantic, SQLAlchemy and Typer", "ms"),
)


def measure_figures(options):
    if not ReleasedFrontdeskAgent.is_in_history():
        print(f"Skipped: the git history does not contain commit {RELEASE_COMMIT}.", file=sys.stderr)
        return []
    readings = collect_median_readings(("commands",), options.quick)
    return [build_comparison_figure(row, readings, METHOD) for row in ROWS]


if __name__ == "__main__":
    run_benchmark(measure_figures)
