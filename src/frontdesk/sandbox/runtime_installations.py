"""Finds the host's installations of Python, Node.js and Go, and resolves version managers' shims."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from frontdesk.core.toolchains import RuntimeName

PROGRAM_NAMES: frozendict[RuntimeName, str] = frozendict({"python": "python3", "node": "node", "go": "go"})
_VERSION_ARGUMENTS = frozendict({"python3": "--version", "node": "--version", "go": "version"})
_LOCATION_ARGUMENTS = frozendict(
    {
        "python3": ("-ISc", "import sys; print(sys.executable)"),
        "node": ("-p", "process.execPath"),
        "go": ("env", "GOROOT"),
    }
)
# Each entry has a manager's variable, its default directory under HOME and the glob of its installations.
_MANAGER_DIRECTORIES = (
    ("PYENV_ROOT", ".pyenv", "versions/*"),
    ("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python", "cpython-*"),
    ("NVM_DIR", ".nvm", "versions/node/*"),
    ("FNM_DIR", ".local/share/fnm", "node-versions/*/installation"),
    ("VOLTA_HOME", ".volta", "tools/image/node/*"),
    ("ASDF_DATA_DIR", ".asdf", "installs/*/*"),
    ("MISE_DATA_DIR", ".local/share/mise", "installs/*/*"),
)
_PROBE_TIMEOUT_SECONDS = 20


def find_default_program(name: str) -> Path | None:
    """Return the first program `name` on PATH outside virtual environments."""
    directories = [entry for entry in os.get_exec_path() if entry.startswith("/") and not _is_venv(Path(entry))]
    program = shutil.which(name, path=os.pathsep.join(directories))
    return Path(program) if program else None


def is_shim(program: Path) -> bool:
    """Return whether `program` is a script or a link to a version manager, as opposed to the runtime itself."""
    with suppress(OSError), program.open("rb") as file:
        return file.read(2) == b"#!" or not program.resolve().name.startswith((program.name.rstrip("3"), "pypy"))
    return False


def resolve_shim(program: Path) -> Path | None:
    """Return the runtime that `program` starts, or None if it starts none."""
    if not is_shim(program):
        return program
    location = Path(_run_probe(program, *_LOCATION_ARGUMENTS[program.name]))
    runtime = (location / "bin" if program.name == "go" else location.parent) / program.name
    return runtime if runtime.is_absolute() and os.access(runtime, os.X_OK) else None


def list_installed_programs(name: str) -> Iterator[Path]:
    """Yield the program `name` of each installation on PATH, of a version manager or in a conda environment."""
    directories = [Path(entry) for entry in os.get_exec_path() if entry.startswith("/")]
    for variable, default, pattern in _MANAGER_DIRECTORIES:
        root = Path(os.environ.get(variable) or Path.home() / default).absolute()
        directories += sorted(root.glob(f"{pattern}/bin"))
    with suppress(OSError):
        directories += [
            Path(line, "bin") for line in (Path.home() / ".conda/environments.txt").read_text().splitlines()
        ]
    for directory in directories:
        program = directory / name
        if directory.is_absolute() and os.access(program, os.X_OK) and not _is_venv(directory) and not is_shim(program):
            yield program


def read_version(program: Path) -> tuple[int, ...]:
    """Return the version of the runtime `program`, or an empty tuple if it does not run."""
    match = re.search(r"(\d+)\.(\d+)(?:\.(\d+))?", _run_probe(program, _VERSION_ARGUMENTS[program.name]))
    return tuple(int(part or 0) for part in match.groups()) if match else ()


def _is_venv(bin_directory: Path) -> bool:
    return os.access(bin_directory.parent / "pyvenv.cfg", os.R_OK)


def _run_probe(program: Path, *arguments: str) -> str:
    try:
        return _run_cached(program, program.stat().st_mtime_ns, arguments)
    except OSError, subprocess.SubprocessError:
        return ""


@lru_cache
def _run_cached(program: Path, _mtime_ns: int, arguments: tuple[str, ...]) -> str:
    # A shim reads version files in the working directory, so it must never run in a repository.
    return subprocess.run(
        [program, *arguments],
        cwd="/",
        input="",
        capture_output=True,
        text=True,
        errors="replace",
        timeout=_PROBE_TIMEOUT_SECONDS,
        check=True,
    ).stdout.strip()
