"""Offline detection of secrets in the lines that a change adds, and in the text that describes it."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from threading import Lock, Thread

from platformdirs import user_cache_path
lazy from kingfisher_sdk import ScanInput, Scanner

from frontdesk.git.command import format_path
from frontdesk.proof.path_kinds import is_test_path
from frontdesk.utils.redaction import redact

# Loading the scanner's rules costs about 0.5 s, so it is skipped unless an added line has a URL with a password,
# a key header, or a long word that has a digit or is not an ordinary identifier.
_LONG_WORD = re.compile(r"[A-Za-z0-9+/_=.~-]{12,}")
_RANDOM_WORD = re.compile(r"\d|[A-Z]{10}|[a-z]{16}|[a-z][A-Z]{2}|[A-Z]{2}[a-z]")
_SECRET_MARKER = re.compile(r"://[^\s/:]*:[^\s@]+@|PRIVATE KEY")
# The scanner's rules are specific to providers. This covers a random literal assigned to a credential's name.
_ASSIGNMENT = re.compile(
    r"""(?im)(?:(?:api|access|secret|private|signing)[_-]?key|secret|token|passw(?:or)?d)["']?[ \t]*(?::=|=>|[:=])"""
    r"""[ \t]*["']?([A-Za-z0-9+/_-]{20,200}={0,2})(?:["']|[ \t]*$)"""
)
_PLACEHOLDER = re.compile(r"(?i)example|sample|dummy|fake|test|change|your|xxxx|1234|abcd")
_CHARACTER_CLASS_RUN = re.compile(r"[a-z]+|[A-Z]+|\d+")
_GENERIC_URL_RULE = "generic-credential-uri"
_REDACTION_MARKER = "[redacted]"
_scanner_lock = Lock()


@dataclass(frozen=True)
class SecretFinding:
    """A possible secret, and the rule that matched it."""

    rule: str
    line_number: int
    value: str = field(repr=False)
    """The secret, for comparison with earlier content only. It is never stored or displayed."""


def find_added_secrets(path: str, old_content: bytes, new_content: bytes) -> list[SecretFinding]:
    """Return the secrets in `new_content` that `old_content` does not have. This blocks, so call it in a thread."""
    old_text, new_text = decode_content(old_content), decode_content(new_content)
    old_lines, new_lines = set(old_text.split("\n")), new_text.split("\n")
    added_lines = {line_number: line for line_number, line in enumerate(new_lines, 1) if line not in old_lines}
    added_text = "\n".join(added_lines.values())
    findings = []
    if _may_contain_secret(added_text):
        findings += _run_scanner(path, new_text)
        if not is_test_path(path):
            findings += [
                SecretFinding("credential assignment", line_number, match[1])
                for line_number, line in added_lines.items()
                for match in _ASSIGNMENT.finditer(line)
                if _is_random(match[1])
            ]
    if redact(added_text) != added_text:
        findings += [
            SecretFinding("a secret of the desk", line_number, line)
            for line_number, line in added_lines.items()
            if redact(line) != line
        ]
    by_line = {finding.line_number: finding for finding in reversed(findings) if finding.value not in old_text}
    return [by_line[line_number] for line_number in sorted(by_line)]


def redact_detected_secrets(text: str) -> str:
    """Return `text` with every registered or detected secret replaced. This blocks, so call it in a thread."""
    text = redact(text)
    if not _may_contain_secret(text):
        return text
    values = {match[1] for match in _ASSIGNMENT.finditer(text) if _is_random(match[1])}
    lines = text.split("\n")
    for finding in _run_scanner("COMMIT_EDITMSG", text.encode(errors="replace").decode()):
        # The scanner reports an encoded secret in its decoded form, so its whole line is replaced.
        values.add(finding.value if finding.value in text else lines[finding.line_number - 1])
    for value in sorted(filter(None, values), key=len, reverse=True):
        text = text.replace(value, _REDACTION_MARKER)
    return text


def start_rule_compilation() -> None:
    """Compile the scanner's rules in a detached process, unless its cache has some.

    That takes about 5 s once per user, which the first commit with a possible secret would otherwise wait for.
    """
    cache_directory = Path(os.environ.get("KF_RULE_CACHE_DIR") or user_cache_path("kingfisher") / "rule-cache")
    if any(cache_directory.glob("*")):
        return
    devnull = subprocess.DEVNULL
    # -P keeps the working directory, which may be a user's repository, out of `sys.path`.
    command = [sys.executable, "-P", "-c", "import kingfisher_sdk; kingfisher_sdk.Scanner()"]
    process = subprocess.Popen(command, stdin=devnull, stdout=devnull, stderr=devnull, start_new_session=True)
    Thread(target=process.wait, daemon=True).start()


def decode_content(content: bytes) -> str:
    """Decode `content` for scanning. Dropping NUL bytes exposes the ASCII text in UTF-16 and UTF-32 files."""
    return content.replace(b"\0", b"").replace(b"\r\n", b"\n").decode(errors="replace")


def _may_contain_secret(text: str) -> bool:
    return bool(_SECRET_MARKER.search(text)) or any(_RANDOM_WORD.search(word[0]) for word in _LONG_WORD.finditer(text))


def _is_random(value: str) -> bool:
    """Distinguish generated values from identifiers, in which runs of one character class are long."""
    run_count = len(_CHARACTER_CLASS_RUN.findall(value))
    return any(map(str.isdigit, value)) and run_count >= len(value) / 3 and not _PLACEHOLDER.search(value)


def _run_scanner(path: str, text: str) -> list[SecretFinding]:
    with _scanner_lock:
        scanner = _load_scanner()
    return [
        SecretFinding(finding.rule_id.rpartition(".")[2], finding.location["line"], finding.secret)
        for finding in scanner.scan_input(ScanInput(path=format_path(path), data=text.encode()))
        if finding.visible
        and finding.confidence != "low"
        and not (finding.rule_id.endswith(_GENERIC_URL_RULE) and is_test_path(path))
    ]


@cache
def _load_scanner() -> Scanner:
    # A Scanner never uses the network: online validation is a separate class. With no detection policy it also
    # disregards inline ignore comments, which a Worker could add.
    return Scanner()
