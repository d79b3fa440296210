"""Parses the text output of linters, and the diff of the files that they rewrote, into findings."""

import posixpath
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from msgspec import Struct

from frontdesk.core.ports.sandbox import SANDBOX_CHECKOUT_PATH
from frontdesk.utils.text import format_single_line

_MAX_LINE_CHARACTERS = 1000
_MAX_MESSAGE_CHARACTERS = 300
_PATH = r"(?P<path>[^\s:][^:]*?)"
# flake8, mypy, pylint, pyright, go vet and ruff's concise format; tsc; shellcheck; rustfmt.
_LOCATED_LINES = tuple(
    re.compile(pattern)
    for pattern in (
        rf"(?:vet: )?{_PATH}:(?P<line>\d+)(?::\d+)*(?::| - | )\s*(?P<message>.+)",
        rf"{_PATH}\((?P<line>\d+),\d+\): (?P<message>.+)",
        rf"(?P<message>In) {_PATH} line (?P<line>\d+):",
        rf"(?P<message>Diff in) {_PATH}(?::| at line )(?P<line>\d+):",
    )
)
_ARROW_LINE = re.compile(rf"(?:-->|┌─) {_PATH}:(?P<line>\d+):\d+")
_STYLISH_LINE = re.compile(r"(?P<line>\d+):\d+\s+(?P<message>(?:error|warning|✖|⚠)\s.+)")
_FILE_LINE = re.compile(
    rf"(?P<label>\[warn\] |[Ww]ould reformat:? |ERROR: )?{_PATH}(?:(?:: | (?=Imports ))(?P<message>.+))?"
)
_CRASH = re.compile(
    r"(?m)^(?:Traceback \(most recent call last\)|Oops! Something went wrong|ruff failed|\[error\] "
    r"|An (?:unexpected )?error has occurred|make.*Error 12[67]\b|\S*sh: .*: (?:command )?not found$"
    r"|.*errors prevented further checking|.*\berror TS(?:5\d{3}|18003):).*"
)
_HOOK_RESULT = re.compile(r"(?m)^.*\.{3}(?:\(no files to check\))?(Passed|Failed|Skipped)$")
_HOOK_ID = re.compile(r"(?m)^- hook id: (\S+)$")
_HUNK_HEADER = re.compile(r"@@ -(\d+)(?:,(\d+))? ")


class ParsedFinding(Struct, frozen=True, array_like=True):
    """A message of a linter. `line` is 0 if it concerns the whole file."""

    path: str
    line: int
    message: str


@dataclass
class PathResolver:
    """Maps the paths that a linter prints in `directory` to paths of `files`, which are relative to the root."""

    files: Collection[str]
    directory: str = "."
    _cache: dict[str, str | None] = field(default_factory=dict)

    def resolve_path(self, text: str, *, match_suffix: bool = False) -> str | None:
        """Return the file that `text` names. With `match_suffix`, it may be relative to any one directory."""
        for directory in (self.directory, "."):
            path = posixpath.normpath(posixpath.join(SANDBOX_CHECKOUT_PATH, directory, text))
            if (path := path.removeprefix(f"{SANDBOX_CHECKOUT_PATH}/")) in self.files:
                return path
        if not match_suffix:
            return None
        if text not in self._cache:
            suffix = f"/{posixpath.normpath(text)}"
            matches = [path for path in self.files if path.endswith(suffix)]
            self._cache[text] = matches[0] if len(matches) == 1 else None
        return self._cache[text]


def parse_findings(output: str, resolver: PathResolver) -> list[ParsedFinding]:
    """Return the findings in `output`. Source excerpts, notes and summaries are skipped."""
    findings = []
    lines = [line[:_MAX_LINE_CHARACTERS].strip() for line in output.split("\n")]
    heading_path = None
    for index, line in enumerate(lines):
        previous_line = lines[index - 1] if index else ""
        if match := _ARROW_LINE.fullmatch(line):
            if not previous_line.startswith(("note:", "help:")):
                findings += _build_findings(match, previous_line, resolver)
        elif heading_path and (match := _STYLISH_LINE.fullmatch(line)):
            findings.append(ParsedFinding(heading_path, int(match["line"][:9]), _format_message(match["message"])))
        elif match := next(filter(None, (pattern.fullmatch(line) for pattern in _LOCATED_LINES)), None):
            if not match["message"].startswith("note:"):
                findings += _build_findings(match, match["message"], resolver)
        elif (match := _FILE_LINE.fullmatch(line)) and (path := resolver.resolve_path(match["path"])):
            next_line = lines[index + 1] if index + 1 < len(lines) else ""
            message = match["message"] or match["label"] or "listed by the linter"
            if _STYLISH_LINE.fullmatch(next_line):
                heading_path = path
            elif not message.startswith("note:"):
                findings.append(ParsedFinding(path, 0, _format_message(message)))
    return findings


def parse_rewrites(patch: str, command: str) -> list[ParsedFinding]:
    """Return a finding for each line that `command` changed, given the output of `git diff -U0` as `patch`."""
    findings = []
    message = _format_message(f"`{command}` rewrites this line")
    for section in re.split(r"(?m)^diff --git ", patch)[1:]:
        if header := re.search(r'(?m)^--- "?a/(.*?)"?\t?$', section):
            for hunk in filter(None, map(_HUNK_HEADER.match, section.split("\n"))):
                start, count = int(hunk[1]), max(int(hunk[2] or 1), 1)
                findings += [ParsedFinding(header[1], line, message) for line in range(start, start + count)]
    return findings


def find_crash(output: str) -> str:
    """Return the line of `output` that shows that a linter stopped before it checked everything, if any."""
    match = _CRASH.search(output)
    return _format_message(match[0]) if match else ""


def iter_failed_hooks(output: str) -> Iterator[tuple[str, str]]:
    """Yield the id and the output of each failed hook, if `output` is from pre-commit."""
    parts = _HOOK_RESULT.split(output)
    for result, section in zip(parts[1::2], parts[2::2], strict=True):
        if result == "Failed" and (match := _HOOK_ID.search(section)):
            yield match[1], section[match.end() :]


def _build_findings(match: re.Match[str], message: str, resolver: PathResolver) -> list[ParsedFinding]:
    """Return the finding at the location in `match`, or none if that is not a file."""
    text = match["path"]
    is_file_name = bool(re.fullmatch(r"[\w./@\[\]+-]+\.[A-Za-z]\w*", text))
    path = resolver.resolve_path(text, match_suffix=is_file_name) or (text if is_file_name else None)
    return [ParsedFinding(path, int(match["line"][:9]), _format_message(message))] if path else []


def _format_message(text: str) -> str:
    return format_single_line(text, _MAX_MESSAGE_CHARACTERS)
