"""Names the toolchain, service or git-ignored file whose absence makes a command fail, and the fix."""

import asyncio
import posixpath
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from shlex import join, quote
from typing import Literal

from msgspec import Struct

from frontdesk.core.ports.sandbox import SANDBOX_CHECKOUT_PATH, Sandbox

MISSING_PROGRAM_FIX = "Install it in `setup`, or on this machine."
_TIMEOUT_SECONDS = 20
_MAX_CANDIDATE_COUNT = 20
_MAX_ENV_FILE_CHARACTERS = 1 << 20
_TOOLCHAIN_BY_PROGRAM = frozendict(
    {
        program: toolchain
        for toolchain, programs in {
            "Go": "go",
            "Rust": "cargo rustc",
            "Node.js": "node npm npx",
            "Python": "python3",
            "a JDK": "java javac",
            "a C compiler": "cc gcc clang",
            "a C++ compiler": "c++ g++ clang++",
            "make": "make",
            "Ruby": "ruby gem",
            "PHP": "php",
            "the .NET SDK": "dotnet",
            "Elixir": "mix elixir",
            "Swift": "swift",
        }.items()
        for program in programs.split()
    }
)
_PROGRAM_NOT_FOUND = re.compile(r"([\w+.-]{1,40})['’]?: (?:(?:command )?not found|No such file or directory)$", re.M)
_CONNECTION_FAILURE = re.compile(r"(?i)connection refused|ECONNREFUSED|(?:could not|can't|cannot) connect to")
# Only well-known ports count: a refusal on any other may come from the project's own server, which a change can fix.
_SERVICE_BY_PORT = frozendict(
    {
        "5432": "PostgreSQL",
        "3306": "MySQL",
        "6379": "Redis",
        "27017": "MongoDB",
        "5672": "RabbitMQ",
        "9092": "Kafka",
        "9200": "Elasticsearch",
        "11211": "memcached",
    }
)
_SERVICE_PORT = re.compile(rf"(?<!line )(?<![\d])({'|'.join(_SERVICE_BY_PORT)})(?!\d)")
_SERVICE_SOCKET = re.compile(r"\.s\.PGSQL\.(5432)\"? ?(?:failed|\?)")
_MISSING_FILE = re.compile(
    r"No such file or directory: '([^'\n]+)'|ENOENT[^'\n]{0,80}'([^'\n]+)'|cannot open ([\w./-]+)"
    r"|(?<![\w./-])([\w./-]+)['’]?: (?:[Nn]o such file or directory|not found)|Cannot find module '(\.[^'\n]+)'"
)
_MISSING_MODULE = re.compile(r"No module named '([\w.]+)'")
_UNSET_VARIABLE = re.compile(
    r"KeyError: '([A-Z][A-Z0-9_]{2,})'|\b([A-Z][A-Z0-9_]{2,})['\"`]? (?:environment variable|(?:is )?not (?:set|found))"
    r"|environment variable:? ['\"`]?([A-Z][A-Z0-9_]{2,})"
)
_ENV_FILE = ".env"
_ENV_TEMPLATES = (".env.example", ".env.sample", ".env.template", ".env.dist")
_CONFIGURATION_FILE = re.compile(
    r"(?i)(^|/)(\.env[^/]*|[^/]*\.(env|pem|key)|([^/]*[._-])?(local|secrets?|credentials?)([._-][^/]*)?"
    r"|(config|settings|database)\.(json|ya?ml|toml|ini))$"
)
_GENERATED_DIRECTORY = re.compile(r"(^|/)(\.?venv|node_modules|target|build|dist|out|output|te?mp|coverage|\.git)/")


class Prerequisite(Struct, frozen=True):
    """Something that a command needs, and that no change to the repository's code can provide."""

    kind: Literal["toolchain", "service", "file"]
    name: str
    """The program, the service's port, or the file's path in the checkout."""

    @property
    def needs_person(self) -> bool:
        """Whether no `setup` command or service can provide it either."""
        return self.kind == "toolchain" or (self.kind == "file" and bool(_CONFIGURATION_FILE.search(self.name)))

    def format_problem(self) -> str:
        match self.kind:
            case "toolchain":
                return f"{self.name} is missing"
            case "service":
                return f"{_SERVICE_BY_PORT[self.name]} is not running on port {self.name}"
            case "file":
                return f"{self.name} is missing, because git ignores it"

    def format_fix(self) -> str:
        match self.kind:
            case "toolchain":
                toolchain = _TOOLCHAIN_BY_PROGRAM[self.name]
                return f"Install {toolchain} on this machine, or provide it with `toolchains` or `image`."
            case "service":
                return "A sandbox cannot reach this machine's servers: add a command that starts it to `services`."
            case "file":
                return f"Add `copy_files = [\"{self.name}\"]` to the repository's entry in the desk's settings."

    def format_message(self) -> str:
        return f"{self.format_problem()}. {self.format_fix()}"


def find_missing_toolchain(output: str) -> Prerequisite | None:
    """Return the compiler or runtime that the failed command with `output` could not start."""
    programs = (match[1] for match in _PROGRAM_NOT_FOUND.finditer(output))
    return next((Prerequisite("toolchain", program) for program in programs if program in _TOOLCHAIN_BY_PROGRAM), None)


def find_missing_service(output: str) -> Prerequisite | None:
    """Return the well-known service that refused a connection in `output`."""
    match = _SERVICE_SOCKET.search(output) or (_CONNECTION_FAILURE.search(output) and _SERVICE_PORT.search(output))
    return Prerequisite("service", match[1]) if match else None


def reports_missing_resource(message: str) -> bool:
    """Return whether a test's failure `message` is about a missing file, variable, program or connection."""
    patterns = (_MISSING_FILE, _MISSING_MODULE, _UNSET_VARIABLE, _CONNECTION_FAILURE)
    return any(pattern.search(message) for pattern in patterns)


async def find_missing_prerequisite(
    sandbox: Sandbox, output: str, tracked_paths: Collection[str], local_directory: Path | None
) -> Prerequisite | None:
    """Return what the command that failed in `sandbox` with `output` appears to lack.

    `local_directory` is the user's own checkout, if the repository is local. Files in it are only tested for existence
    and for the names of variables.
    """
    if prerequisite := find_missing_toolchain(output) or find_missing_service(output):
        return prerequisite
    candidates = await asyncio.to_thread(_list_candidate_paths, output, local_directory)
    variables = _list_matches(_UNSET_VARIABLE, output)
    if variables and await _is_declared_for_env_file(sandbox, variables, tracked_paths, local_directory):
        candidates.append(_ENV_FILE)
    if not (candidates := [path for path in candidates if path not in tracked_paths]):
        return None
    script = (
        f'for path in {join(candidates)}; do [ ! -e "$path" ] && '
        "git -c safe.directory='*' check-ignore -q -- \"$path\" 2>/dev/null && printf '%s\\n' \"$path\"; done"
    )
    ignored_paths = (await sandbox.run(script, timeout_seconds=_TIMEOUT_SECONDS)).output.head.splitlines()
    return next((Prerequisite("file", path) for path in candidates if path in ignored_paths), None)


def _list_matches(pattern: re.Pattern[str], output: str) -> list[str]:
    names = (next(filter(None, match.groups())) for match in pattern.finditer(output))
    return list(dict.fromkeys(names))[:_MAX_CANDIDATE_COUNT]


def _list_candidate_paths(output: str, local_directory: Path | None) -> list[str]:
    """List the missing paths in `output` that are inputs of the tests, as opposed to outputs of the code or a build."""
    modules = [f"{module.replace('.', '/')}.py" for module in _list_matches(_MISSING_MODULE, output)]
    paths = (
        posixpath.normpath(path.removeprefix(f"{SANDBOX_CHECKOUT_PATH}/"))
        for path in (*_list_matches(_MISSING_FILE, output), *modules)
    )
    return [
        path
        for path in paths
        if re.fullmatch(r"[\w .@+/-]{1,200}", path)
        and not (path.startswith(("/", "../")) or _GENERATED_DIRECTORY.search(path))
        and (_CONFIGURATION_FILE.search(path) or (local_directory and (local_directory / path).is_file()))
    ]


async def _is_declared_for_env_file(
    sandbox: Sandbox, variables: Collection[str], tracked_paths: Collection[str], local_directory: Path | None
) -> bool:
    """Return whether the user's `.env`, or a template of it in the repository, sets one of `variables`."""
    pattern = rf"^(export )?({'|'.join(variables)}) *="
    if local_directory and re.search(pattern, await asyncio.to_thread(_read_env_file, local_directory), re.MULTILINE):
        return True
    if not (templates := [path for path in _ENV_TEMPLATES if path in tracked_paths]):
        return False
    result = await sandbox.run(f"grep -Eq {quote(pattern)} {join(templates)}", timeout_seconds=_TIMEOUT_SECONDS)
    return result.exit_code == 0


def _read_env_file(directory: Path) -> str:
    with suppress(OSError):
        if (path := directory / _ENV_FILE).is_file():
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                return file.read(_MAX_ENV_FILE_CHARACTERS)
    return ""
