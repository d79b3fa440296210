"""The `frontdesk` command, run as a user runs it."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

FRONTDESK_COMMAND = [sys.executable, "-m", "frontdesk"]
FORK_SERVER_ENV = "FRONTDESK_TEST_FORK_SERVER"
"""Holds the socket path of a fork server, on which `run_frontdesk` then runs commands."""
_START_UP_VARIABLE_PREFIXES = ("PYTHON", "LC_", "TZ")
"""A forked process would ignore these variables, so a test that sets one gets a new interpreter."""
_FORK_CLIENT_COMMAND = [sys.executable, "-I", "-S", Path(__file__).with_name("fork_client.py")]


@contextmanager
def run_fork_server():
    """Start `fork_server.py` in the current environment, and yield its socket path."""
    with tempfile.TemporaryDirectory(prefix="frontdesk-fork-") as directory:
        command = [sys.executable, "-m", "tests.support.fork_server", socket_path := f"{directory}/socket"]
        # Python configures its standard streams at start-up, so they are pipes like those of a command.
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen(command, cwd=Path(__file__).parents[2], text=True, **pipes) as server:
            assert server.stdout.readline(), server.stderr.read()
            yield socket_path


def run_frontdesk(*arguments, cwd=None, input=None, timeout=120):
    """Run the CLI in a subprocess, assert that it prints no traceback, and return the completed process."""
    socket_path = os.environ.get(FORK_SERVER_ENV)
    if socket_path and not any(name.startswith(_START_UP_VARIABLE_PREFIXES) for name in os.environ):
        command = [*_FORK_CLIENT_COMMAND, socket_path, *map(str, arguments)]
    else:
        command = [*FRONTDESK_COMMAND, *map(str, arguments)]
    process = subprocess.run(command, cwd=cwd, input=input or "", capture_output=True, text=True, timeout=timeout)
    assert "Traceback" not in process.stderr, process.stderr
    return process


def run_frontdesk_json(*arguments, **options):
    """Return what a command prints with --json."""
    process = run_frontdesk(*arguments, "--json", **options)
    assert process.stdout, process.stderr
    return json.loads(process.stdout)


def write_settings(home, model, extra_tables="", *, top_level_keys="", roles=""):
    """Write settings that route the `patch` role to `model`, and return their path. `extra_tables` is appended."""
    home.settings_file.write_text(
        f'{top_level_keys}\n[providers.local]\napi = "openai"\nbase_url = "{model.url}"\n\n'
        f'[roles]\npatch = ["local/small"]\n{roles}\n{extra_tables}\n'
    )
    return home.settings_file
