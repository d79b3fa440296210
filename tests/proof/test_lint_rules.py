"""Splitting lint commands, parsing the output of linters, and matching findings with the base."""

import json
import random

import pytest

from frontdesk.proof.lint.configuration import list_added_suppressions
from frontdesk.proof.lint.evaluation import select_lint_commands
from frontdesk.proof.lint.matching import FindingMatcher
from frontdesk.proof.lint.output import ParsedFinding, PathResolver, find_crash, iter_failed_hooks, parse_findings
from frontdesk.proof.lint.steps import list_lint_steps

FILES = {"a.py", "my file.py", "web/b.js", "web/c.ts", "m.go", "crates/m/src/lib.rs"}
SCRIPTS = {"lint": "eslint . && npm run types", "types": "tsc --noEmit", "loop": "npm run loop"}
CONTENTS = {"web/package.json": json.dumps({"scripts": SCRIPTS}), "ci/lint.sh": "#!/bin/sh\nset -e\nflake8\nmypy .\n"}


async def read_file(path):
    return CONTENTS[path].encode() if path in CONTENTS else None


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (
            "ruff check . && mypy; flake8\n# comment\npylint \\\n  src",
            ["ruff check .", "mypy", "flake8", "pylint   src"],
        ),
        ("grep 'a && b' x && echo \"$(a; b)\"", ["grep 'a && b' x", 'echo "$(a; b)"']),
        ("(cd web && npm run lint) && mypy", ["eslint .", "tsc --noEmit", "mypy"]),
        ("./ci/lint.sh", ["flake8", "mypy ."]),
        ("cd web && npm run loop", ["npm run loop"]),
        ("cd web && a || b", ["cd web && a || b"]),
        ("for x in a b; do lint $x; done", ["for x in a b; do lint $x; done"]),
    ],
)
async def test_lint_command_is_split_into_independent_steps(command, expected):
    assert [step.text for step in await list_lint_steps(command, read_file)] == expected


async def test_directory_change_applies_only_inside_its_subshell():
    steps = await list_lint_steps("(cd web && a && b) && c", read_file)
    assert [(step.directory, "cd web" in step.script) for step in steps] == [("web", True), ("web", True), (".", False)]


def test_lint_table_selects_commands_by_changed_path():
    assert select_lint_commands(["api/a.py", "README.md"], {"api/**": "ruff", "web/**": "eslint", "*.md": ""}) == [
        "ruff"
    ]


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (
            "F401 [*] `os` imported but unused\n --> a.py:1:8\n  |\n1 | import os\n  |\n\nFound 1 error.",
            [("a.py", 1, "F401 [*] `os` imported but unused")],
        ),
        (
            "a.py:3: error: Missing return statement  [return]\na.py:3: note: See the docs\nFound 1 error in 1 file",
            [("a.py", 3, "error: Missing return statement [return]")],
        ),
        ("./my file.py:3:14: W291 trailing whitespace", [("my file.py", 3, "W291 trailing whitespace")]),
        (
            "\n/checkout/web/b.js\n  2:1  warning  'foo' is not defined    no-undef\n\n✖ 1 problem",
            [("web/b.js", 2, "warning 'foo' is not defined no-undef")],
        ),
        ("c.ts(1,7): error TS2322: Type 'number'.\n  Detail.", [("web/c.ts", 1, "error TS2322: Type 'number'.")]),
        ("[warn] web/b.js\n[warn] Code style issues found in the above file.", [("web/b.js", 0, "[warn]")]),
        ("# m\n./m.go:3:23: fmt.Printf has a wrong type", [("m.go", 3, "fmt.Printf has a wrong type")]),
        (
            "error: unused variable: `y`\n --> src/lib.rs:1:22\nnote: defined here\n --> src/lib.rs:9:1",
            [("crates/m/src/lib.rs", 1, "error: unused variable: `y`")],
        ),
        ("Started at 12:30:45 today\nhttp://localhost:8080 refused", []),
    ],
    ids=["ruff", "mypy", "flake8", "eslint", "tsc", "prettier", "go vet", "clippy", "no finding"],
)
def test_linter_output_is_parsed_into_findings(output, expected):
    assert parse_findings(output, PathResolver(FILES)) == [ParsedFinding(*fields) for fields in expected]


@pytest.mark.parametrize(
    "output",
    [
        "a.py:1: error: Invalid syntax  [syntax]\nFound 1 error in 1 file (errors prevented further checking)",
        "tsconfig.json(2,3): error TS5023: Unknown compiler option 'x'.",
        "a.py:1:1: F401 unused\nsh: 1: mypy: not found",
    ],
)
def test_crash_is_detected_when_output_also_has_findings(output):
    assert find_crash(output)


def test_pre_commit_output_is_split_by_failed_hook():
    output = "a......Passed\nb......Failed\n- hook id: b\n- exit code: 1\n\nbad\nc...(no files to check)Skipped\n"
    assert [(hook_id, text.split()[-1]) for hook_id, text in iter_failed_hooks(output)] == [("b", "bad")]


def list_new_locations(base_lines, commit_lines, renames=frozendict()):
    """Return the new findings of a linter that reports each line with "bad", and its number in the message."""

    def run_linter(files):
        return [
            ParsedFinding(path, number, f"bad on line {number}")
            for path, lines in files.items()
            for number, line in enumerate(lines, 1)
            if "bad" in line
        ]

    matcher = FindingMatcher(base_lines, commit_lines, renames)
    return [(item.path, item.line) for item in matcher.list_new_findings(*map(run_linter, (base_lines, commit_lines)))]


@pytest.mark.parametrize(
    ("commit_lines", "expected"),
    [
        ({"a": ["new", "x", "bad 1", "y", "z"]}, []),
        ({"a": ["x", "bad 1 edited", "y", "z"]}, []),
        ({"a": ["x", "y", "z"], "b": ["w", "  bad 1"]}, []),
        ({"a": ["x", "bad 1", "y", "z", "bad 1"]}, [("a", 5)]),
        ({"a": ["x", "bad 1", "y", "z"], "b": ["x", "bad 1"]}, [("b", 2)]),
        ({"a": ["x", "y", "z", "bad 2"]}, [("a", 4)]),
    ],
    ids=["shifted", "edited", "moved to another file", "copied", "copied to another file", "one fixed and one added"],
)
def test_finding_is_new_only_without_counterpart_on_base(commit_lines, expected):
    assert list_new_locations({"a": ["x", "bad 1", "y", "z"]}, commit_lines) == expected


def test_edited_finding_is_not_new_when_its_file_is_renamed():
    assert list_new_locations({"a": ["x", "bad 1"]}, {"b": ["x", "bad 2"]}, {"a": "b"}) == []


def test_new_finding_count_equals_inserted_count_for_random_insertions():
    generator = random.Random(1)
    for _ in range(300):
        base, inserted = (generator.choices(["bad", "bad 2", "x", "y"], k=count) for count in (12, 4))
        lines = list(base)
        for line in inserted:
            lines.insert(generator.randint(0, len(lines)), line)
        assert len(list_new_locations({"a": base}, {"a": lines})) == sum("bad" in line for line in inserted)


def test_suppression_is_listed_only_when_added():
    old = "import os  # noqa"
    assert list_added_suppressions({"a": [old]}, {"a": ["", old], "b": ["/* eslint-disable */"]}) == ["b:1"]
