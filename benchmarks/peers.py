"""Compares Frontdesk with mini-swe-agent and DeepSeek Harness: CPU, memory and billed input for the same work."""

from fractions import Fraction

lazy from matplotlib.figure import Figure as Plot

from benchmarks.contest.agents import DeepSeekHarnessAgent, FrontdeskAgent, MiniSweAgent
from benchmarks.contest.comparison import Row, build_comparison, build_comparison_figure, format_amount
from benchmarks.contest.rounds import collect_median_readings
from benchmarks.context_bill import PRICING_DESCRIPTION
from benchmarks.figures import IMAGE_DIRECTORY, Figure, run_benchmark

METHOD = (
    "Frontdesk, mini-swe-agent 2.4.6 and DeepSeek Harness 0.2.1rc2 (its default profile) each run from an environment "
    "of their own, with compiled bytecode and no telemetry, in a network namespace that has only loopback. Frontdesk "
    "is the real `frontdesk run`, with its sandbox and its durable log; mini-swe-agent has neither. A scripted model "
    "has each agent print one 3 KB file a step through its own shell tool, and checks that the file comes back. "
    "The command is `cat FILE`, which Frontdesk starts directly, or in one row `cd . && cat FILE`."
    "\n\n"
    "CPU is the usage of a cgroup that holds the agent's whole process tree, sandboxes included and the model not."
    " Memory is that tree's PSS while the model holds the last request: after 100 steps for one Worker, and after 30"
    " for fifty, which are one `frontdesk serve` with fifty sandboxes, or fifty threads of one mini-swe-agent"
    " process. A one-step run is one command and the call that ends the run. Streamed replies are Anthropic Messages"
    " for both agents, with no pause between chunks; other replies come in one write. Steps 100 and 1,000 are means"
    " of the hundred steps around them. Input is counted at four bytes a token, summary calls included."
    f" {PRICING_DESCRIPTION} The agents take turns. CPU per step and memory for one Worker are medians of seven runs."
    " The fifty Workers ran once, and the rest are medians of three."
)


ROUND_NAMES = ("steps", "shell_steps", "startup", "streaming", "long_run", "concurrent_workers")
ROWS = (
    Row("step", "CPU per step, over 100 steps", "ms", "1/2"),
    Row("shell step", "The same, with a command that needs a shell", "ms"),
    Row("streamed step", "CPU per step, streamed in 100 chunks", "ms", "1/4"),
    Row("run", "CPU of a one-step run that answers", "s", "1/3"),
    Row("proved run", "CPU of a one-step run that edits, with commit, Proof and Verifier", "s", "1/3"),
    Row("first run", "CPU of a first run, with no database or mirror yet", "s"),
    Row("memory", "Memory, one Worker", "MB", "1/2"),
    Row("concurrent memory", "Memory, fifty Workers", "MB", "1/2"),
    Row("bill", "Billed input, 150 steps", "tokens", "1/2"),
)


def draw_plot(readings):
    plot = Plot(figsize=(8.5, 4), layout="constrained")
    axes = plot.subplots()
    rows = [(row, *build_comparison(readings[row.reading])) for row in ROWS]
    for name, colour in ((MiniSweAgent.name, "#4c78a8"), (DeepSeekHarnessAgent.name, "#e39a45")):
        ratios = {
            index: frontdesk_value / peer_value
            for index, (_, frontdesk_value, peer_name, peer_value) in enumerate(rows)
            if peer_name == name
        }
        bars = axes.barh(list(ratios), list(ratios.values()), 0.6, color=colour, label=f"beside {name}")
        axes.bar_label(bars, fmt="%.2f", label_type="center", color="white", fontsize=8)
    targets = [(float(Fraction(row.max_ratio)), index) for index, row in enumerate(ROWS) if row.max_ratio]
    axes.scatter(*zip(*targets, strict=True), marker="|", s=260, color="black", zorder=3, label="target")
    axes.set_yticks(range(len(ROWS)), [row.name for row in ROWS], fontsize=9)
    axes.invert_yaxis()
    axes.set(xlim=(0, max(1, axes.get_xlim()[1])), xlabel="Frontdesk as a share of the peer (less is better)")
    axes.spines[["top", "right"]].set_visible(False)
    plot.legend(loc="outside lower center", ncols=3, fontsize=8, frameon=False, markerscale=0.6)
    plot.savefig(IMAGE_DIRECTORY / "peers.png", dpi=110)


def measure_figures(options):
    readings = collect_median_readings(ROUND_NAMES, options.quick)
    if not options.quick:
        draw_plot(readings)
    request_bytes, peer_name, peer_value = build_comparison(readings["request"])
    early, late = (readings[name][FrontdeskAgent.name] for name in ("early step", "late step"))
    growth = (
        f"{late / early:.2f} times that at step 100 ({format_amount(late, 'ms')} against {format_amount(early, 'ms')})"
    )
    peer_summary = f"{peer_name} {format_amount(peer_value, 'KB')}"
    return [
        Figure(
            "First request",
            format_amount(request_bytes, "KB"),
            METHOD,
            peer_summary,
            "at most 5 KB",
            request_bytes <= 5_000,
        ),
        *(build_comparison_figure(row, readings, METHOD) for row in ROWS),
        Figure("CPU per step at step 1,000", growth, METHOD, target="at most 2", is_met=late <= 2 * early),
    ]


if __name__ == "__main__":
    run_benchmark(measure_figures)
