"""Installs and runs the example plugin from the docs."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cli import FRONTDESK_COMMAND, write_settings
from tests.support.waiting import wait_until

DOCS_PAGE = Path(__file__).parents[2] / "docs/source-plugins.md"


@pytest.fixture
def package(tmp_path, monkeypatch):
    package_directory = tmp_path / "package"
    metadata = package_directory / "frontdesk_directory-1.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: frontdesk-directory\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[frontdesk.sources]\ndirectory = frontdesk_directory:DirectorySource\n")
    source, tests = re.findall(r"```python\n(.*?)```", DOCS_PAGE.read_text(), re.DOTALL)
    (package_directory / "frontdesk_directory.py").write_text(source)
    (package_directory / "test_directory.py").write_text(tests)
    monkeypatch.setenv("PYTHONPATH", str(package_directory))
    return package_directory


def test_example_plugin_passes_contract_outside_project(package):
    result = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=package, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_server_loads_example_plugin_and_replies_through_it(package, home, model, tmp_path):
    inbox, replies = tmp_path / "inbox", tmp_path / "replies"
    inbox.mkdir()
    replies.mkdir()
    (inbox / "1.json").write_text(json.dumps({"id": "1", "subject": "Hello", "author": "alice", "text": "/status"}))
    table = f'[sources.mail]\ntype = "directory"\ninbox = "{inbox}"\nreplies = "{replies}"\nallow = ["alice"]'
    write_settings(home, model, table)
    with subprocess.Popen([*FRONTDESK_COMMAND, "serve", "--port", "0"], stdout=subprocess.DEVNULL) as server:
        try:
            reply_json = wait_until(lambda: "".join(file.read_text() for file in replies.iterdir()))
        finally:
            server.terminate()
    assert json.loads(reply_json) == {"subject": "Hello", "text": "No Ticket is open.", "document": ""}
