"""Translates a `Selection` into the filter files that the injected adapters read."""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection

from frontdesk.proof.runners.cargo_output import DOCTEST_SUITE_PREFIX
from frontdesk.proof.runners.report import SUBTEST_SEPARATOR, CaseId, Selection

CTEST_SUITE = "ctest"
_MAX_FILTER_CHARACTERS = 20_000
"""A longer filter could exceed a limit on arguments or patterns, so the runner gets none and runs more tests."""


def build_selection_files(selection: Selection) -> dict[str, str]:
    """Return the content of each filter file by name."""
    is_exact = not selection.files and all(case.name and case.duplicate_count == 1 for case in selection.cases)
    if selection.excluded_cases is not None:
        json_files = {"selection.json": _build_json_filter(selection.excluded_cases, ()), "selection-is-inverted": ""}
    else:
        json_files = {"selection.json": _build_json_filter(selection.cases, selection.files)}
        if is_exact and selection.limits_imports:
            json_files["selection-is-exact"] = ""
    return json_files | {
        "selection-go.tsv": _build_go_filter(selection),
        "selection-cargo.txt": _build_cargo_filter(selection),
        "selection-ctest.txt": _build_ctest_filter(selection),
    }


def _build_json_filter(cases: Collection[CaseId], files: Collection[str]) -> str:
    """Return a JSON object that maps each file to its `[suite, name]` pairs, or to null for all its tests."""
    whole_files = {*files, *(case.file for case in cases if not case.name)}
    cases_by_file = defaultdict(list)
    for case in cases:
        cases_by_file[case.file].append((case.suite, case.name.partition(SUBTEST_SEPARATOR)[0]))
    return json.dumps({**cases_by_file, **dict.fromkeys(whole_files)})


def _build_go_filter(selection: Selection) -> str:
    """Return lines of a package directory and its `-run` pattern, which is `all` for every test."""
    names_by_package = defaultdict(set)
    for case in selection.cases:
        names_by_package[case.file].add((case.suite or case.name).partition("/")[0])
    for path in selection.files:
        names_by_package[(posixpath.dirname(path) or ".") if path.endswith(".go") else path].add("")
    rows = []
    for package, names in names_by_package.items():
        pattern = f"^({'|'.join(sorted(names))})$"
        is_usable = all(map(str.isidentifier, names)) and len(pattern) <= _MAX_FILTER_CHARACTERS
        if package.isprintable():
            rows.append(f"{package}\t{pattern if is_usable else 'all'}\n")
    return "".join(rows)


def _build_cargo_filter(selection: Selection) -> str:
    """Return one libtest substring filter per line, or nothing if they cannot express `selection`."""
    has_doctest = any(case.suite.startswith(DOCTEST_SUITE_PREFIX) for case in selection.cases)
    names = sorted({case.name for case in selection.cases if case.file.endswith((".rs", "Cargo.toml"))})
    text = "".join(f"{name}\n" for name in names)
    has_only_paths = all(re.fullmatch(r"\w[\w:#]*", name) for name in names)
    return text if has_only_paths and not (selection.files or has_doctest or len(text) > _MAX_FILTER_CHARACTERS) else ""


def _build_ctest_filter(selection: Selection) -> str:
    """Return a pattern for `ctest -R`, or nothing if it cannot express `selection`."""
    names = sorted({re.sub(r"[^\w ]", ".", case.name) for case in selection.cases if case.suite == CTEST_SUITE})
    pattern = f"^({'|'.join(names)})$"
    return pattern if names and not selection.files and len(pattern) <= _MAX_FILTER_CHARACTERS else ""
