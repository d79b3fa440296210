"""Times Proof, diffs, reviews and search on inputs of the usual size and of ten times that size."""

from dataclasses import dataclass

from benchmarks.figures import Figure, run_benchmark
from benchmarks.sizes import diffs, history, proofs
from benchmarks.sizes.costs import ResourceUsage

HEADINGS = ("Case", "Large input", "A tenth of it", "Target")
MAX_GROWTH_FACTOR = 10
MIN_REPORTED_SECONDS = 0.5
CASE_GROUPS = (
    proofs.measure_suite,
    proofs.measure_lint,
    proofs.measure_attempts,
    diffs.measure_diff,
    diffs.measure_forge_review,
    history.measure_history,
)


@dataclass(frozen=True)
class Sizes:
    """The dimensions of one benchmark run."""

    tests: int
    findings: int
    attempts: int
    files: int
    comments: int
    tickets: int


QUICK = Sizes(tests=500, findings=50, attempts=1, files=50, comments=5, tickets=50)
USUAL = Sizes(tests=5_000, findings=500, attempts=1, files=500, comments=50, tickets=500)
LARGE = Sizes(tests=50_000, findings=5_000, attempts=8, files=5_000, comments=500, tickets=5_000)


def measure_cases(sizes):
    """Return each case's `ResourceUsage` or size in bytes, by name template."""
    return {name: value for measure_group in CASE_GROUPS for name, value in measure_group(sizes)}


def format_value(value):
    return str(value) if isinstance(value, ResourceUsage) else f"{value / 1000:,.0f} KB"


def compute_growth_factor(small, large):
    """Return the larger of the growth in CPU time and in memory."""
    return max(large.cpu_seconds / max(small.cpu_seconds, 0.1), large.memory_mib / small.memory_mib)


def measure_figures(options):
    small_sizes, large_sizes = (QUICK, USUAL) if options.quick else (USUAL, LARGE)
    small, large = measure_cases(small_sizes), measure_cases(large_sizes)
    method = (
        "A cell gives wall time, CPU time and the memory of the largest process, or the wall time alone of a request to"
        " a running server. Each case ran once, through the real CLI, server or MCP client, with a scripted Worker and"
        " Verifier and a fake GitHub. The tests are unittest methods with one assertion each, and the linter is ruff."
        " After a failed Proof, the Worker gives up. The small input of `--attempts` is"
        f" {small_sizes.attempts}. Stored is the growth of the database. Cases under {MIN_REPORTED_SECONDS} s are"
        " printed and not listed."
    )
    factors = {
        name.format_map(vars(large_sizes)): compute_growth_factor(small[name], usage)
        for name, usage in large.items()
        if isinstance(usage, ResourceUsage) and usage.memory_mib and name != proofs.BARE_SUITE_CASE
    }
    worst_name = max(factors, key=factors.get)
    growth = Figure(
        "The largest growth in CPU time or memory",
        f"{factors[worst_name]:.1f} times ({worst_name})",
        method,
        target=f"at most {MAX_GROWTH_FACTOR} times",
        is_met=factors[worst_name] <= MAX_GROWTH_FACTOR,
    )
    return [growth] + [
        Figure(
            name.format_map(vars(large_sizes)),
            format_value(value),
            method,
            format_value(small[name]),
            is_minor=isinstance(value, ResourceUsage) and value.seconds < MIN_REPORTED_SECONDS,
        )
        for name, value in large.items()
    ]


if __name__ == "__main__":
    run_benchmark(measure_figures)
