"""The result type and the command line that all benchmarks share."""

import argparse
import os
from dataclasses import dataclass
from pathlib import Path

IMAGE_DIRECTORY = Path(__file__).parents[1] / "docs/img"
HEADINGS = ("Figure", "Frontdesk", "Peer", "Target")
"""The column headings for name, value, peer and target. A benchmark module may define its own."""


@dataclass(frozen=True)
class Figure:
    """A measured value and its target: a row of a results table."""

    name: str
    value: str
    """The measured value, with its unit."""
    method: str
    """How it was measured, including what is scripted or simulated."""
    peer: str = ""
    """The peer's name and its value in the same run."""
    target: str = ""
    is_met: bool | None = None
    is_minor: bool = False
    """Whether the figure is only printed, and omitted from the docs."""


@dataclass(frozen=True)
class BenchmarkOptions:
    """The command-line options that are passed to a benchmark's `measure_figures`."""

    quick: bool = False
    data_directory: Path | None = None
    """The directory of public data sets. A benchmark that needs one returns no figure without it."""


def build_argument_parser(description=None):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="use small sizes, as a smoke test")
    parser.add_argument(
        "--data", type=Path, dest="data_directory", metavar="DIR", help="the directory of public data sets"
    )
    return parser


def format_machine_load():
    """Return a sentence with the 15-minute load average, for the method of a benchmark that may run under load."""
    return f"The machine's load average was {os.getloadavg()[2]:.1f}, which includes other programs."


def print_figures(figures):
    for figure in figures:
        verdict = {True: "met", False: "MISSED", None: ""}[figure.is_met]
        details = "; ".join(part for part in (figure.peer, figure.target, verdict) if part)
        print(f"{figure.name}: {figure.value}" + (f" ({details})" if details else ""), flush=True)


def run_benchmark(measure_figures):
    """Parse the command line, call `measure_figures` and print its figures. Each benchmark's entry point."""
    arguments = build_argument_parser().parse_args()
    print_figures(measure_figures(BenchmarkOptions(arguments.quick, arguments.data_directory)))
