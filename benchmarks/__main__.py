"""Runs the benchmarks and, with --write, updates their figures in docs/benchmarks.md."""

import compileall
import os
import platform
import re
import sys
import traceback
from collections import defaultdict
from importlib import import_module
from pathlib import Path

from benchmarks.figures import HEADINGS, BenchmarkOptions, Figure, build_argument_parser, print_figures

BENCHMARK_DIRECTORY = Path(__file__).parent
DOCS_PAGE = BENCHMARK_DIRECTORY.parent / "docs/benchmarks.md"


def list_benchmarks():
    """Return the names of the modules that define `measure_figures`."""
    return sorted(
        file.stem for file in BENCHMARK_DIRECTORY.glob("[a-z]*.py") if "\ndef measure_figures(" in file.read_text()
    )


def format_methods(figures):
    """Format the method descriptions. One that at most half of `figures` share is listed under the first of them."""
    names = defaultdict(list)
    for figure in figures:
        names[figure.method].append(figure.name)
    common_methods = [method for method, figure_names in names.items() if 2 * len(figure_names) > len(figures)]
    specific_methods = "\n".join(
        f"- *{figure_names[0]}.* {method}"
        for method, figure_names in names.items()
        if method and method not in common_methods
    )
    return "\n\n".join(filter(None, [*common_methods, specific_methods]))


def format_section(name, figures: list[Figure], headings):
    """Format `figures` as a Markdown table, followed by their methods and the machine's description."""
    verdicts = {True: "met", False: "**missed**", None: ""}
    rows = [headings, ["---"] * 4]
    for figure in figures:
        target = ": ".join(filter(None, (figure.target, verdicts[figure.is_met])))
        rows.append([figure.name, figure.value, figure.peer, target])
    columns = [index for index in range(4) if any(row[index] for row in rows[2:])]
    table = "\n".join("| " + " | ".join(row[index].replace("|", r"\|") for index in columns) + " |" for row in rows)
    machine = f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, Python {platform.python_version()}"
    return f"{table}\n\n{format_methods(figures)}\n\nMeasured by `./dev bench {name}` on {machine}."


def write_section(name, figures, headings):
    """Replace the text between the two HTML comments that delimit the benchmark `name` in the docs."""
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    page = DOCS_PAGE.read_text()
    if start not in page:
        page += f"\n## {name.replace('_', ' ').capitalize()}\n\n{start}\n{end}\n"
    text = f"{start}\n{format_section(name, figures, headings)}\n{end}"
    DOCS_PAGE.write_text(re.sub(f"{start}.*{end}", lambda _: text, page, flags=re.DOTALL))


def main():
    argument_parser = build_argument_parser(__doc__)
    argument_parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(list_benchmarks())}"
    )
    argument_parser.add_argument("--write", action="store_true", help="update docs/benchmarks.md")
    arguments = argument_parser.parse_args()
    if unknown_names := set(arguments.names) - set(list_benchmarks()):
        argument_parser.error(f"there is no benchmark {', '.join(unknown_names)}")
    if arguments.quick and arguments.write:
        argument_parser.error("--write cannot be combined with --quick, whose figures are not representative")
    # With PYTHONDONTWRITEBYTECODE set, every timed subprocess would otherwise compile the package again.
    compileall.compile_dir(BENCHMARK_DIRECTORY.parent / "src", quiet=1)
    failed_names = []
    for name in arguments.names or list_benchmarks():
        print(f"\n# {name}", flush=True)
        try:
            benchmark = import_module(f"benchmarks.{name}")
            figures = benchmark.measure_figures(BenchmarkOptions(arguments.quick, arguments.data_directory))
        except Exception:
            traceback.print_exc()
            failed_names.append(name)
            continue
        print_figures(figures)
        if arguments.write and figures:
            write_section(
                name, [figure for figure in figures if not figure.is_minor], getattr(benchmark, "HEADINGS", HEADINGS)
            )
    sys.exit(f"Failed benchmarks: {', '.join(failed_names)}" if failed_names else 0)


main()
