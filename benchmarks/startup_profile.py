"""Shows where the CPU time and the memory of short commands go."""

from benchmarks.contest.profiles import PARTS
from benchmarks.contest.rounds import collect_median_readings
from benchmarks.figures import Figure, run_benchmark

HEADINGS = ("Part", "CPU of a one-step `run`", "CPU of `tickets`", "Resident memory of that `run`")
METHOD = (
    "Each module's import is timed with its thread's CPU clock, and charged with the growth of RSS, without the "
    "modules that it imports. Medians of five runs."
)


def measure_figures(options):
    readings = collect_median_readings(("profile",), options.quick)

    def format_reading(command, part, unit):
        (value,) = readings[f"{command}: {part}: {unit}"].values()
        return f"{value:.0f} {unit}" if round(value) else ""

    return [
        Figure(
            part,
            format_reading("run", part, "ms"),
            METHOD,
            format_reading("tickets", part, "ms"),
            format_reading("run", part, "MB"),
        )
        for part in PARTS
    ]


if __name__ == "__main__":
    run_benchmark(measure_figures)
