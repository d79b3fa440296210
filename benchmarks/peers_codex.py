"""Compares Frontdesk with Codex CLI, a native agent that also has a sandbox and a saved record."""

from benchmarks.contest.comparison import Row, build_comparison_figure
from benchmarks.contest.rounds import collect_median_readings
from benchmarks.figures import run_benchmark

METHOD = (
    "Codex CLI 0.182.0 is its native binary without the Node.js launcher, as `codex exec --sandbox workspace-write`, "
    "with analytics, update checks, plugins and the login shell off. Both agents use the Responses API, and each step "
    "is `cd . && cat FILE` of 3 KB in a repository of 200 files. The model, the namespace and the meters are those of "
    "the previous section. Codex works in the user's directory; Frontdesk also fetches into its mirror, makes a "
    "checkout and inspects it afterwards. The running desk is `frontdesk serve`: after one warm-up request, ten "
    "requests come by webhook, one after another, and a rule accepts them. Its figure is the mean CPU from a POST "
    "until 0.3 s after the final reply, without the later removal of the checkout, against Codex's one-step run. The "
    "floors are Python alone, and Python importing asyncio, aiohttp, msgspec, pydantic, SQLAlchemy and Typer. The "
    "agents take turns. Only the first run has an empty home directory, and every figure is a median of five."
)
ROWS = (
    Row("run", "CPU of a one-step run", "s", "1.0"),
    Row("first run", "CPU of a first run, in an empty home directory", "s"),
    Row("served run", "CPU of the same request at a running desk", "s", "0.5"),
    Row("step", "CPU per step, over 100 steps", "ms", "0.125"),
    Row("memory", "Memory after 100 steps", "MB", "0.40"),
    Row("interpreter", "Floor of a run: the interpreter", "s"),
    Row("libraries", "Floor of a run: the interpreter and the libraries' imports", "s"),
    Row("library memory", "Floor of memory: the interpreter and the libraries' imports", "MB"),
)


def measure_figures(options):
    readings = collect_median_readings(("native_startup", "native_steps"), options.quick)
    return [build_comparison_figure(row, readings, METHOD) for row in ROWS]


if __name__ == "__main__":
    run_benchmark(measure_figures)
