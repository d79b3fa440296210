"""Provides the adapters to a sandbox: a read-only mount of their code, and the scripts that surround one run."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path
from shlex import quote

from frontdesk.proof.runners.report import Selection
from frontdesk.proof.runners.selection import build_selection_files

_INJECTED_DIRECTORY = Path(__file__).with_name("injected")
_SANDBOX_DIRECTORY = "/sandbox/adapters"
"""The injected shell scripts have this path too."""


@cache
def prepare_adapter_mounts() -> Mapping[str, Path]:
    """Return the `SandboxSpec.package_mounts` that `run_with_adapters` requires."""
    # A sandbox cannot write bytecode to the mount. Like an import, `get_code` caches it for this version of Python.
    for path in _INJECTED_DIRECTORY.glob("python/**/*.py"):
        with suppress(OSError):
            SourceFileLoader(path.stem, str(path)).get_code(path.stem)
    return frozendict({_SANDBOX_DIRECTORY: _INJECTED_DIRECTORY})


def build_activation_script(
    run_directory: str, selection: Selection | None, coverage_lines: Mapping[str, Collection[int]]
) -> str:
    """Return a POSIX AND-list that creates `run_directory` and exports the variables that activate the adapters."""
    files = {} if selection is None else build_selection_files(selection)
    if coverage_lines:
        # Not JSON: every Python process reads this at startup, before it is safe to import `json`.
        files["coverage.tsv"] = "".join(
            f"{','.join(map(str, sorted(lines)))}\t{path}\n"
            for path, lines in coverage_lines.items()
            if lines and path.isprintable()
        )
    return " && ".join(
        [
            f". {_SANDBOX_DIRECTORY}/shell/activate.sh",
            f"activate_adapters {run_directory}",
            *(f"printf %s {quote(content)} > {run_directory}/{name}" for name, content in files.items()),
        ]
    )


def build_collection_script(run_directory: str) -> str:
    """Return a POSIX script that prints the adapters' output in `run_directory`."""
    return f"run_directory={run_directory}; . {_SANDBOX_DIRECTORY}/shell/collect.sh"
