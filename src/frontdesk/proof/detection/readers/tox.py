"""Resolves tox environments to their dependencies and commands. tox itself would remove the runner adapters."""

import re
from collections.abc import Iterator
from contextlib import suppress
from copy import replace
from itertools import islice
from shlex import quote
from typing import Any
lazy import configparser

lazy import bracex

from frontdesk.proof.detection.project import ProjectFiles, as_dict, as_list, as_text, list_strings
from frontdesk.proof.detection.readers.shell import parse_lines
from frontdesk.proof.detection.steps import UNRESOLVED, Step, list_option_values, unquote
from frontdesk.proof.detection.tools import LINT_TASK, count_special_words

_PYTHON_FACTOR = re.compile(r"(?:py)?3\.?(\d+)")
_TEST_ENVIRONMENT = re.compile(r"(^|-)(py|python|(py)?3[\d.]*|(py|unit)?tests?|unit)(-|$)")
_CONDITION = re.compile(r"([\w!{][\w.,!{} -]*):\s+(.*)")
_SUBSTITUTIONS = frozendict(
    {"toxinidir": ".", "toxroot": ".", "envpython": "python", "envtmpdir": "/tmp", "/": "/", ":": ":"}
)
_MAX_ENVIRONMENTS = 200
_MAX_VALUE_CHARACTERS = 20_000

type _Sections = dict[str, dict[str, str]]


def expand_tox(step: Step, files: ProjectFiles) -> Iterator[Step]:
    """Yield the steps of the environments that `step` names, or else of one test environment and the linters."""
    file_name, sections = _read_sections(files)
    if not sections:
        return
    arguments = [re.sub(r"^-e(?=\w)", "-e=", argument) for argument in step.arguments]
    names = list_option_values(arguments, "-e") or unquote(step.env.get("TOXENV", "")).split(",")
    listed_names = _expand_names(sections.get("tox", {}).get("envlist", ""))
    default_name = _select_test_environment(listed_names)
    if not any(names):
        section_names = [name.removeprefix("testenv:") for name in sections]
        names = [default_name, *filter(LINT_TASK.fullmatch, dict.fromkeys(listed_names + section_names))]
    for name in names[:20]:
        # A bare interpreter lacks the factors that select dependencies, such as `django52`.
        is_interpreter = "$" in name or name == "py" or _PYTHON_FACTOR.fullmatch(name)
        name = default_name if is_interpreter else name
        yield from _expand_environment(sections, name, replace(step.enter_task(file_name, name), scope=f"tox:{name}"))


def _expand_environment(sections: _Sections, name: str, context: Step) -> Iterator[Step]:
    def read_lines(key: str) -> list[str]:
        value = sections.get(f"testenv:{name}", {}).get(key, sections.get("testenv", {}).get(key, ""))
        return _resolve_value(sections, name, value)

    def read_names(key: str) -> list[str]:
        return re.findall(r"[\w.-]+", " ".join(read_lines(key)))

    for line in read_lines("deps"):
        yield context.build_install_step(*(line.split() if line.startswith("-") else [line]))
    for group in read_names("dependencygroups"):
        yield context.build_install_step("--group", group)
    if read_names("skipinstall") not in (["true"], ["True"]):
        yield context.build_install_step(f".[{','.join(read_names('extras'))}]")
    assignments = (line.partition("=") for line in read_lines("setenv"))
    context = context.with_env({key.strip(): quote(value.strip()) for key, _, value in assignments})
    context = context.with_directory("".join(read_lines("changedir")).replace("/tmp", "."))
    yield from parse_lines([line.lstrip("-! ") for line in read_lines("commandspre") + read_lines("commands")], context)


def _select_test_environment(names: list[str]) -> str:
    """Return the first ordinary test environment for the newest Python."""

    def get_rank(name: str) -> tuple[int, int]:
        versions = [int(match[1]) for factor in name.split("-") if (match := _PYTHON_FACTOR.fullmatch(factor))]
        return count_special_words(name), -max(versions, default=0)

    candidates = [name for name in names if _TEST_ENVIRONMENT.search(name) and not LINT_TASK.search(name)]
    return min(candidates, key=get_rank, default="py")


def _resolve_value(sections: _Sections, environment: str, value: str) -> list[str]:
    """Return the lines of `value` that apply to `environment`, with substitutions made."""

    def get_reference(match: re.Match[str]) -> str:
        return sections.get(match[1], {}).get(_normalize_key(match[2]), "")

    def select_lines(text: str) -> str:
        lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.replace("\\\n", " ").splitlines())
        return "\n".join(filter(None, (_apply_condition(line, environment) for line in lines)))

    for _ in range(3):
        value = re.sub(r"\{\[([^]]+)\]([\w-]+)\}", get_reference, select_lines(value))[:_MAX_VALUE_CHARACTERS]
    value = select_lines(value)
    for _ in range(3):
        value = re.sub(r"\{([^{}]*)\}", _substitute, value)
    return [line.strip() for line in value.splitlines() if line.strip()]


def _apply_condition(line: str, environment: str) -> str:
    if not (match := _CONDITION.fullmatch(line)) or re.match(r"\{(posargs|env)|[\w.-]+ ", line):
        return line
    factors = environment.split("-")
    is_selected = any(
        all((factor.lstrip("!") in factors) != factor.startswith("!") for factor in alternative.split("-"))
        for alternative in _expand_names(match[1])
    )
    return match[2] if is_selected else ""


def _substitute(match: re.Match[str]) -> str:
    name, _, default = match[1].partition(":")
    if name in ("posargs", "env"):
        return default if name == "posargs" else default.partition(":")[2]
    return "" if name == "tty" else _SUBSTITUTIONS.get(_normalize_key(match[1]), UNRESOLVED)


def _expand_names(text: str) -> list[str]:
    """Expand a list such as `py{310-312}-django{42,52}, lint`."""
    text = re.sub(r"\{(\d+)-(\d+)\}", r"{\1..\2}", re.sub(r"[ \t]|#.*", "", text))
    names: list[str] = []
    for pattern in re.findall(r"(?:\{[^{}]*\}|[^,{}\n])+", text)[:_MAX_ENVIRONMENTS]:
        with suppress(bracex.ExpansionLimitException):
            names += islice(bracex.iexpand(re.sub(r"\{([\w-]*|\d+\.\d+)\}", r"\1", pattern)), _MAX_ENVIRONMENTS)
    return names


def _normalize_key(key: str) -> str:
    return key.replace("_", "").lower()


def _read_sections(files: ProjectFiles) -> tuple[str, _Sections]:
    """Return the name of tox's configuration file, and its content in the INI format's structure."""
    table = files.read_table("pyproject.toml", "tool", "tox")
    texts = {name: files.read_text(name) for name in ("tox.ini", "setup.cfg")}
    for file_name, text in (texts | {"pyproject.toml": as_text(table.get("legacy_tox_ini"))}).items():
        if "[testenv" in text:
            parser = configparser.ConfigParser(interpolation=None, strict=False)
            try:
                parser.read_string(text)
            except configparser.Error:
                files.malformed_paths.add(files.get_path(file_name))
                return file_name, {}
            return file_name, {
                name.replace("tox:tox", "tox"): {_normalize_key(key): value for key, value in parser[section].items()}
                for section in parser.sections()
                for name in _expand_names(section)
            }
    file_name, table = ("pyproject.toml", table) if table else ("tox.toml", files.read_manifest("tox.toml"))
    tables = {f"testenv:{name}": value for name, value in as_dict(table.get("env")).items()}
    tables |= {"tox": table, "testenv": table.get("env_run_base")} if table else {}
    return file_name, {
        name: {_normalize_key(key): _convert_toml_value(value) for key, value in as_dict(values).items()}
        for name, values in tables.items()
    }


def _convert_toml_value(value: Any) -> str:
    if isinstance(value, dict):
        return "\n".join(f"{name}={text}" for name, text in value.items() if isinstance(text, str))
    lines = []
    for item in as_list(value):
        if isinstance(item, list):
            words = [word for entry in item for word in list_strings(as_dict(entry).get("default", entry))]
            lines.append(" ".join(quote(word) if " " in word else word for word in words))
        elif not isinstance(item, dict):
            lines.append(str(item))
    return "\n".join(lines)
