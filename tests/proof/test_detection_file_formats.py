"""Detection reads files in the encodings and line endings that editors write, and names malformed ones."""

import pytest

from frontdesk.core.settings.repos import RepoSettings
from frontdesk.proof.detected_settings import fill_detected_settings
from frontdesk.proof.detection import detect_commands, list_detection_inputs

PROJECT = {"pyproject.toml": b"[project]\nname = 'shop'\n", "tests/unit/test_a.py": b"def test_a(): pass\n"}
WORKFLOW_PATH = ".github/workflows/ci.yml"
FILES = {
    WORKFLOW_PATH: "on: push\njobs:\n  test:\n    steps:\n      - run: pytest tests/unit\n",
    ".gitlab-ci.yml": "spec:\n  inputs: {}\n---\ntest:\n  script:\n    - pytest tests/unit\n",
    ".devcontainer.json": '{\n  "postCreateCommand": "pip install freezegun"\n}\n',
    "tox.ini": "[testenv]\ncommands = pytest tests/unit\n",
    "Makefile": "test:\n\tpytest tests/unit\n",
    ".python-version": "3.12\n",
    ".nvmrc": "lts/iron\n",
}


def detect_with_file(path, content):
    files = PROJECT | {path: content}
    return detect_commands(files, files)


@pytest.mark.parametrize(("encoding", "line_ending"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")])
@pytest.mark.parametrize("path", FILES)
def test_detection_is_unchanged_when_encoding_or_line_ending_differs(path, encoding, line_ending):
    expected = detect_with_file(path, FILES[path].encode())
    assert expected != detect_commands(PROJECT, PROJECT) and not expected.malformed_paths
    assert detect_with_file(path, FILES[path].replace("\n", line_ending).encode(encoding)) == expected


@pytest.mark.parametrize("path", [WORKFLOW_PATH, ".gitlab-ci.yml", ".devcontainer.json", "tox.ini"])
def test_summary_names_file_when_it_is_malformed(path):
    files = PROJECT | {path: f"```\n{FILES[path]}```\n".encode()}
    detected = fill_detected_settings(RepoSettings(url="https://example.com/shop.git"), files, files)
    assert detected.summary.startswith(f"{path} is malformed")


@pytest.mark.parametrize(
    ("path", "standard_path"),
    [
        (".github/workflows/ci.YML", WORKFLOW_PATH),
        (".github/Workflows/CI.Yaml", WORKFLOW_PATH),
        (".GitLab-CI.YML", ".gitlab-ci.yml"),
    ],
)
def test_ci_file_is_read_when_its_letter_case_differs(path, standard_path):
    content = FILES[standard_path].encode()
    detected = detect_with_file(path, content)
    assert path in list_detection_inputs(PROJECT | {path: content})
    assert (detected.check, detected.origins["check"]) == (detect_with_file(standard_path, content).check, path)
