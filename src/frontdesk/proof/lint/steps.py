"""Splits a lint command into steps that run independently, so that a failing linter does not hide the next one."""

import posixpath
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from shlex import quote

from frontdesk.proof.manifests import get_nested_value, parse_manifest

FileReader = Callable[[str], Awaitable[bytes | None]]
"""Returns the content of a path in the linted commit, or None if there is no such file."""

_MAX_EXPANSION_DEPTH = 5
_TOKEN = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|`[^`]*`|\\.|(?<!\S)#[^\n]*|&&|\|\||.""", re.DOTALL)
_COMPOUND_SYNTAX = re.compile(r"(?m)(^|[;&|(])\s*(if|for|while|until|case|function|trap|exit|\{)\s|<<|\(\)")
_STATE_COMMAND = re.compile(r"""(cd|export|source|\.|set|unset|umask)\s|\w+=("[^"]*"|'[^']*'|\$\(.*\)|\S*)$""")
_CHANGE_DIRECTORY = re.compile(r"""cd\s+['"]?([^'"$]+)['"]?""")
_PACKAGE_SCRIPT = re.compile(r"(npm|pnpm|yarn|bun)(?: -s| --silent)?(?: run| run-script)?(?: -s| --silent)? ([\w:.-]+)")
_SHELL_SCRIPT = re.compile(r"(?:(?:ba)?sh +)?([\w.-]*(?:/[\w.-]+)+|[\w.-]+\.sh)")
_MAKE_COMMAND = re.compile(r"make\s[^|;&\n]*")
_WRAPPER = re.compile(
    r"(^[-@+]*|\s)(make|tox|nox|just|task|hatch|poe|turbo|nx|lerna|run-s|npm-run-all"
    r"|(ba)?sh|\S+\.sh|(npm|pnpm|yarn|bun) run)(\s|$)"
    r"|&&"
)
# A formatter's check mode names only files, so one that is unformatted on the base would hide new lines.
# Its write mode gives a finding per line.
_FORMATTER_REWRITES = frozendict(
    {
        r"\bprettier\b": (r" (--check|-c|--list-different|-l)(?!\S)", " --write"),
        r"\b(black|isort|ruff format|cargo( \+\S+)? fmt)\b": (r" (--check(-only)?|--diff)(?!\S)", ""),
        r"\bgofmt\b": (r" -[ld](?!\S)", " -w"),
    }
)


@dataclass(frozen=True)
class LintStep:
    """One command of a lint command."""

    text: str
    """The command as the repository wrote it."""
    script: str
    """The shell script that runs it, including the preceding `cd` and `export` commands."""
    directory: str
    failure_pattern: str = ""
    """A regular expression for output that means failure, where `script` suppresses the exit code."""

    @property
    def is_make(self) -> bool:
        return bool(_MAKE_COMMAND.fullmatch(self.text))


def is_wrapper_command(command: str) -> bool:
    """Return whether `command` may run several linters and stop at the first that fails."""
    return bool(_WRAPPER.search(command))


async def list_lint_steps(
    command: str, read_file: FileReader, prefix: tuple[str, ...] = (), directory: str = ".", depth: int = 0
) -> list[LintStep]:
    """Split `command`, and the package scripts and plain shell scripts that it runs, into steps.

    `prefix` holds the commands that set the shell's state for each step, and `directory` is where they lead.
    """
    steps = []
    for text in split_command_list(command):
        if _STATE_COMMAND.match(text) and not re.search(r"&&|[|;\n]", text):
            prefix += (text,)
            if match := _CHANGE_DIRECTORY.fullmatch(text):
                directory = posixpath.normpath(posixpath.join(directory, match[1]))
            continue
        expansion = await _expand_command(text, read_file, directory) if depth < _MAX_EXPANSION_DEPTH else None
        if expansion:
            steps += await list_lint_steps(expansion, read_file, prefix, directory, depth + 1)
        else:
            script, failure_pattern = _adapt_command(text)
            steps.append(LintStep(text, " && ".join([*prefix, f"{{ {script}\n}}"]), directory, failure_pattern))
    return steps


def split_command_list(command: str) -> list[str]:
    """Split `command` at each top-level `&&`, `;` and newline. Control flow keeps it in one piece."""
    if _COMPOUND_SYNTAX.search(command):
        return [command.strip()]
    parts, depth = [""], 0
    for token in _TOKEN.findall(command):
        depth += (token in "({") - (token in ")}")
        is_continued = token == "\n" and parts[-1].rstrip().endswith("|")
        if token == "||" and not depth and "&&" in command:
            return [command.strip()]
        if token in ("&&", ";", "\n") and not depth and not is_continued:
            parts.append("")
        elif token != "\\\n" and not (token.startswith("#") and not parts[-1][-1:].strip()):
            parts[-1] += token
    return [part.strip() for part in parts if part.strip()]


async def _expand_command(text: str, read_file: FileReader, directory: str) -> str | None:
    """Return the commands that `text` stands for, if it is a subshell, a package script or a plain shell script."""
    if (match := re.fullmatch(r"(?s)\((.*)\)", text)) and not re.search(r"\)\s*\|", text):
        return match[1]
    if match := _PACKAGE_SCRIPT.fullmatch(text):
        manifest_path = posixpath.normpath(f"{directory}/package.json")
        scripts = get_nested_value(parse_manifest(manifest_path, await read_file(manifest_path)), "scripts")
        bodies = [get_nested_value(scripts, f"{hook}{match[2]}") for hook in ("pre", "", "post")]
        body = "\n".join(body for body in bodies if isinstance(body, str))
        if not isinstance(bodies[1], str) or "npm_" in body:
            return None
        if match[1] == "yarn" and await read_file(".yarnrc.yml") is not None:
            # With Plug'n'Play there is no node_modules/.bin.
            parts = split_command_list(body)
            return "\n".join(
                part if _STATE_COMMAND.match(part) or part.startswith("yarn ") else f"yarn exec {quote(part)}"
                for part in parts
            )
        return f'export PATH="$PWD/node_modules/.bin:$PATH"\n{body}'
    if match := _SHELL_SCRIPT.fullmatch(text):
        content = await read_file(posixpath.normpath(f"{directory}/{match[1]}")) or b""
        script = content.decode(errors="replace")
        if re.match(r"#!.*\b(ba)?sh\b", script) and not re.search(r"\$|\[\[|\bsource\b|\|", script):
            body = re.sub(r"(?m)^set -.*", "", script)
            return None if _COMPOUND_SYNTAX.search(body) else body
    return None


def _adapt_command(text: str) -> tuple[str, str]:
    """Return a form of `text` that reports every finding, and its `LintStep.failure_pattern`."""
    if re.search(r"[|;&\n]", text):
        return text, ""
    if _MAKE_COMMAND.fullmatch(text):
        return f"make --ignore-errors{text[4:]}", r"(?m)^make.*Error \d+ \(ignored\)$"
    if re.search(r"\bclippy\b.* -- .*(-D ?|--deny[ =])warnings", text):
        # A denied lint stops the build before the targets that depend on the failing one.
        return f"{text} --cap-lints warn", r"(?m)^ *--> "
    for formatter, (option, replacement) in _FORMATTER_REWRITES.items():
        if match := re.search(formatter, text):
            return text[: match.end()] + re.sub(option, replacement, text[match.end() :]), ""
    return text, ""
