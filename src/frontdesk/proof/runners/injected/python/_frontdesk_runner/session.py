# mypy: ignore-errors
"""Report ownership, test selection and record output, shared by the Python adapters."""

import json
import os
import re
import time
from functools import lru_cache

from . import CHECKOUT_PREFIX, RUN_DIRECTORY, line_coverage

OWNER_VARIABLE = "FRONTDESK_RUNNER_OWNER"
_MAX_MESSAGE_CHARACTERS = 2000
_MAX_FRAME_COUNT = 100
_OBJECT_ADDRESS = re.compile(r"(?<= at 0x)[0-9a-fA-F]+")
_encode_string = json.encoder.encode_basestring
_is_claimed = False


def is_nested_run():
    """Return whether this process, or an ancestor, is already running tests."""
    return _is_claimed or bool(os.environ.get(OWNER_VARIABLE))


def is_child_of_owner():
    return not _is_claimed and os.environ.get(OWNER_VARIABLE) == str(os.getppid())


def claim_ownership():
    """Make runners that start later, in this process or its descendants, count as nested."""
    global _is_claimed
    _is_claimed = True
    os.environ.setdefault(OWNER_VARIABLE, str(os.getpid()))


def release_ownership():
    global _is_claimed
    _is_claimed = False
    os.environ.pop(OWNER_VARIABLE, None)


@lru_cache(maxsize=None)
def get_relative_path(path):
    """Return the absolute `path` relative to the checkout, or unchanged if it is outside."""
    path = os.path.normpath(str(path))
    return path[len(CHECKOUT_PREFIX) :] if path.startswith(CHECKOUT_PREFIX) else path


def normalize_name(name):
    """Remove object addresses, which differ between runs, from the parameters in `name`."""
    return _OBJECT_ADDRESS.sub("", name) if " at 0x" in name else name


def build_subtest_id(case_id, description):
    return case_id[0], case_id[1], f"{case_id[2]} [subtest {normalize_name(description)[:200]}]"


def format_stack_trace(error, traceback):
    """Return the innermost frames of `traceback` as Python prints them, without reading any source file."""
    locations = []
    while traceback is not None:
        locations.append((traceback.tb_frame.f_code.co_filename, traceback.tb_lineno))
        traceback = traceback.tb_next
    if isinstance(error, SyntaxError):
        locations.append((error.filename, error.lineno))
    return "".join(f'File "{path}", line {line}\n' for path, line in locations[-_MAX_FRAME_COUNT:])


class CaseFilter:
    """The tests that selection.json names or, with `is_inverted`, all other tests."""

    def __init__(self, cases_by_file, is_inverted):
        self._is_inverted = is_inverted
        self._cases_by_file = {file: cases and set(map(tuple, cases)) for file, cases in cases_by_file.items()}

    def has_file(self, file):
        """Return whether `file` may have a selected test."""
        return self._cases_by_file.get(file, ()) is not None if self._is_inverted else file in self._cases_by_file

    def is_covered_by(self, case_ids):
        """Return whether `case_ids` has every selected test. The selection must name no whole file."""
        selected = {(file, *case) for file, cases in self._cases_by_file.items() for case in cases}
        return selected.issubset(case_ids)

    def has_case(self, case_id):
        cases = self._cases_by_file.get(case_id[0], ())
        return (cases is None or tuple(case_id[1:]) in cases) != self._is_inverted


def load_selection():
    """Return the `CaseFilter`, or None if every test is to run."""
    try:
        with open(RUN_DIRECTORY + "/selection.json", encoding="utf-8") as file:
            return CaseFilter(json.load(file), os.path.exists(RUN_DIRECTORY + "/selection-is-inverted"))
    except OSError:
        return None


class ReportWriter:
    """Writes the records of one run, unbuffered so that they survive `os._exit` and SIGKILL."""

    def __init__(self, runner):
        self._pid = os.getpid()
        # The names sort by start time, which keeps the order of duplicate tests stable.
        path = f"{RUN_DIRECTORY}/output/{int(time.time() * 1e6)}-{self._pid}.jsonl"
        try:
            self._file = open(path, "ab", buffering=0)
        except FileNotFoundError:  # The command emptied /tmp. Its tests must still run, and the report is incomplete.
            self._file = open(os.devnull, "ab", buffering=0)
        self._get_pid = os.getpid
        self._write_record(f'"type":"start","runner":"{runner}"')
        line_coverage.declare_unloaded_files()

    def write_case(self, case_id, outcome, message="", seconds=0.0, stack_trace=""):
        # For a quick test, a general JSON encoder would take longer than the test.
        file, suite, name = map(_encode_string, case_id)
        self._write_record(
            f'"type":"case","file":{file},"suite":{suite},"name":{name},"outcome":"{outcome}",'
            f'"message":{_encode_string(message[:_MAX_MESSAGE_CHARACTERS])},"seconds":{seconds:.4f}'
            + (f',"stack_trace":{_encode_string(stack_trace)}' if stack_trace else "")
        )

    def finish_report(self, is_complete):
        self._write_record('"type":"end","is_complete":' + ("true" if is_complete else "false"))
        try:
            self._file.close()
        except OSError:
            pass

    def _write_record(self, json_members):
        if self._get_pid() != self._pid:  # A child that a test forked.
            return
        try:
            self._file.write(f"{{{json_members}}}\n".encode("utf-8", "replace"))
        except (OSError, ValueError):  # A test closed the descriptor. The report stays incomplete.
            pass
