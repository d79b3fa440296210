"""A temporary home whose scripted Worker runs the shell command in each request."""

import json
import os
import re
from contextlib import contextmanager
from dataclasses import dataclass
from unittest.mock import patch

from benchmarks.desks import create_temporary_home
from benchmarks.sizes.commands import time_command
from frontdesk.core.home import Home
from frontdesk.testing.model import ScriptedModel, make_finish_turn, make_tool_turn
from tests.support.cli import run_frontdesk_json, write_settings
from tests.support.desk import build_accept_all_turn, parse_router_input
from tests.support.repos import make_repo, run_git
from tests.support.turns import get_text_since_last_reply

_BASE_SETTINGS = '[worker]\nbackground_after = 240\n[models."local/small"]\ncontext_window = 200_000\n'


def choose_turn(body):
    """Run the command between `RUN` and `END` in a new message, then finish. Give up after a failed Proof."""
    if router_input := parse_router_input(body):
        return build_accept_all_turn(router_input)
    match = re.search(r"RUN (.*?) END", get_text_since_last_reply(body))
    if match:
        return make_tool_turn("shell", command=match[1])
    calls = [call["function"]["name"] for message in body["messages"] for call in message.get("tool_calls") or ()]
    return make_finish_turn(status="ok" if calls[-1:] == ["shell"] else "failed")


@dataclass
class ScriptedDesk:
    """A home, and the model that its settings route to."""

    home: Home
    model: ScriptedModel
    ticket_count: int = 0

    def configure(self, tables):
        write_settings(self.home, self.model, _BASE_SETTINGS + tables)

    def create_repository(self, files, **settings):
        """Create and configure the repository `shop` with `files`, and return its directory."""
        repo = make_repo(self.home.root.parent / "shop", {".gitignore": "__pycache__/\n"} | files)
        run_git(repo, "config", "gc.auto", "0")
        values = {"url": str(repo), "setup": "", "lint": ""} | settings
        self.configure("[repos.shop]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in values.items()))
        return repo

    def time_run(self, shell_command, expected_verdict, *options):
        """Time a `run` whose Worker executes `shell_command`, and assert that its Proof has `expected_verdict`."""
        self.model.requests.clear()
        self.model.verifier_requests.clear()
        arguments = ("run", f"RUN {shell_command} END", "--repo", "shop", *options)
        usage = time_command(self.home, *arguments, expected_exit_code=int(expected_verdict == "failed"))
        self.ticket_count += 1
        report = run_frontdesk_json("show", self.ticket_count)
        assert usage.hit_limit or report["proof"]["verdict"] == expected_verdict, report["proof"]["reason"]
        return usage

    def get_largest_request_bytes(self):
        """Return the size of the largest model request since the start of the last `time_run`."""
        return max(len(json.dumps(body)) for body in (*self.model.requests, *self.model.verifier_requests))


@contextmanager
def open_scripted_desk():
    with (
        create_temporary_home() as home,
        ScriptedModel(choose_turn) as model,
        patch.dict(os.environ, FRONTDESK_HOME=str(home.root), GIT_CONFIG_GLOBAL=os.devnull),
    ):
        yield ScriptedDesk(home, model)
