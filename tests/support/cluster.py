"""A test cluster of real `serve` and `node` processes, each with its own home directory."""

import json
import os
import re
import signal
import subprocess
from collections import Counter
from contextlib import ExitStack, closing, suppress
from http.client import HTTPException

from frontdesk.core.acts import Reply, RowState
from frontdesk.core.events.execution import AttemptRetried, OutcomeRecorded
from frontdesk.core.home import Home
from frontdesk.core.stages import ENDED_STAGES
from frontdesk.store import events, outbox, tickets
from frontdesk.store.database import Store
from frontdesk.store.postgres import PostgresBackend
from frontdesk.testing.model import ScriptedModel, make_finish_turn, make_tool_turn
from tests.support.cli import FRONTDESK_COMMAND, write_settings
from tests.support.desk import ReplyReceiver, ServerProcess, build_webhook_settings
from tests.support.repos import CALCULATOR_FILES, make_repo, run_git
from tests.support.servers import PASSWORD, PASSWORD_ENV, build_cluster_table
from tests.support.verified_requests import OBJECTION_PREFIX, list_proofs, list_tool_results
from tests.support.waiting import wait_until

TIMEOUT_SECONDS = 120


def count_completed_steps(body):
    """Count the successful `write` results in the model request `body`."""
    return sum("Wrote " in result for result in list_tool_results(body))


def parse_thread(body):
    """Return the Thread that the request in the model request `body` names."""
    return re.search(r"write the steps of (\w+)", str(body["messages"]))[1]


class ClusterHarness:
    """Starts desks and nodes. Workers write one file per step and never commit, so a lost edit fails Proof."""

    def __init__(self, directory, postgres, temporal, *, steps=3, workers=3, repo="", **cluster):
        self.directory, self.postgres, self.temporal, self.steps = directory, postgres, temporal, steps
        self.url = postgres.create_database()
        self.repo = make_repo(directory / "shop", CALCULATOR_FILES)
        self.before_model_reply = lambda completed_steps: None
        """Called before each of the model's replies, with the number of steps that are done."""
        self.desks, self.nodes = [], {}
        self.settings_table = build_cluster_table(
            self.url, temporal and temporal.address, **{"lost_after": 6} | cluster
        )
        self._top_level_keys, self._repo_keys = f"workers = {workers}", repo
        self._stack = ExitStack()

    def __enter__(self):
        os.environ[PASSWORD_ENV] = PASSWORD
        self.model = self._stack.enter_context(ScriptedModel(self.build_model_reply, record_requests=False))
        self.receiver = self._stack.enter_context(ReplyReceiver())
        self.store = self._stack.enter_context(closing(Store(PostgresBackend(self.url, PASSWORD))))
        return self

    def __exit__(self, *_):
        for process in (*self.nodes.values(), *(desk.process for desk in self.desks)):
            process.kill()
            process.wait()
            if process.stdout:
                process.stdout.close()
        self._stack.close()

    def get_home(self, name):
        home = Home(self.directory / name / "home")
        if not home.root.exists():
            home.root.mkdir(parents=True)
            self.write_home_settings(home, self.settings_table)
        return home

    def write_home_settings(self, home, table):
        check = " && ".join(f"test -s step-{step}.*" for step in range(self.steps))
        tables = build_webhook_settings(self.receiver, self.repo, check).replace("\n", f"\n{self._repo_keys}\n", 1)
        write_settings(
            home, self.model, f'{tables}\n[[rules]]\nmatch = "^write"\n\n{table}', top_level_keys=self._top_level_keys
        )

    def start_desk(self, name="desk"):
        self.desks.append(desk := ServerProcess(self.get_home(name)))
        return desk.start()

    def start_nodes(self, *names, slots=3, options=()):
        """Start a node for each of `names`, without any Source's token, and wait until all are ready."""
        for name in names:
            home = self.get_home(name)
            command = [*FRONTDESK_COMMAND, "node", "--name", name, "--slots", str(slots), *options]
            with (home.root.parent / "node.log").open("w") as output:
                env = os.environ | {"FRONTDESK_HOME": str(home.root)}
                self.nodes[name] = subprocess.Popen(command, env=env, stdout=output, stderr=output)
        for name in names:
            wait_until(
                lambda name=name: "is ready" in self.read_log(name) or self.nodes[name].poll() is not None,
                TIMEOUT_SECONDS,
            )
            assert self.nodes[name].poll() is None, self.read_log(name)

    def read_log(self, name):
        return next((self.directory / name).glob("*.log")).read_text()

    def run_command(self, *arguments, home="laptop"):
        """Run the CLI in the home named `home`, which by default is neither a desk nor a node."""
        env = os.environ | {"FRONTDESK_HOME": str(self.get_home(home).root)}
        process = subprocess.run(
            [*FRONTDESK_COMMAND, *map(str, arguments)], env=env, capture_output=True, text=True, timeout=120
        )
        assert "Traceback" not in process.stderr, process.stderr
        return process

    def post_message(self, thread, text=None, first_desk_index=0):
        """Post a webhook, retrying on each desk in turn until one acknowledges it."""
        text = text or f"write the steps of {thread}"
        message = {"id": f"{thread} {text}", "thread": thread, "sender": "alice", "text": text, "addressed": True}

        def try_post_message():
            for offset in range(len(self.desks)):
                with suppress(OSError, HTTPException):
                    desk = self.desks[(first_desk_index + offset) % len(self.desks)]
                    if desk.send_request("/hooks/ops", json.dumps(message).encode())[0] == 202:
                        return True
            return False

        wait_until(try_post_message, TIMEOUT_SECONDS, interval_seconds=0.2)

    def read_store(self, query, *arguments):
        return self.store.read_blocking(query, *arguments)

    def wait_until(self, probe, timeout_seconds=TIMEOUT_SECONDS):
        return wait_until(probe, timeout_seconds, interval_seconds=0.1)

    def list_node_tickets(self, name):
        return [ticket for ticket in self.read_store(tickets.list_tickets) if f" {name} " in ticket.owner]

    def count_ended_tickets(self):
        return len(self.read_store(tickets.list_tickets, ENDED_STAGES))

    def wait_until_idle(self, request_count, timeout_seconds=TIMEOUT_SECONDS):
        unsent_states = [RowState.WAITING, RowState.SENDING]
        self.wait_until(
            lambda: (
                self.count_ended_tickets() >= request_count and not self.read_store(outbox.list_rows, unsent_states)
            ),
            timeout_seconds,
        )

    def signal_node(self, name, signal_number=signal.SIGKILL):
        self.nodes[name].send_signal(signal_number)

    def count_violations(self, request_count):
        """Count violations of the invariants: each Ticket ends once, with one branch and ordered replies."""
        all_tickets, violations = self.read_store(tickets.list_tickets), Counter()
        branch_listing = run_git(
            self.repo, "branch", "--list", "frontdesk/*", "--format=%(refname:short) %(objectname)"
        )
        branches = dict(map(str.split, branch_listing.splitlines()))
        rows = [
            row for row in reversed(self.read_store(outbox.list_rows, list(RowState))) if isinstance(row.act, Reply)
        ]
        violations["Tickets lost or doubled"] = abs(len(all_tickets) - request_count)
        violations["branches too many"] = len(branches.keys() - {ticket.branch for ticket in all_tickets})
        for ticket in all_tickets:
            violations["Tickets that did not end once"] += (
                len(self.read_store(events.list_events, ticket.id, OutcomeRecorded)) != 1
            )
            retries = self.read_store(events.list_events, ticket.id, AttemptRetried)
            # A parallel candidate fails its Proof without a retry, and an objection is a retry without a lost edit.
            violations["Tickets that lost an edit"] += (
                len(retries) > 1
                or not all(retry.feedback.startswith(OBJECTION_PREFIX) for retry in retries)
                or not all(proof.checks[0].exit_code == 0 for proof in self.read_store(list_proofs, ticket))
            )
            is_proved_and_pushed = ticket.verdict == "proved" and branches.get(ticket.branch) == ticket.commit
            violations["Tickets not proved and pushed"] += not is_proved_and_pushed
            keys = [key for key, reply in self.receiver.replies_by_key.items() if reply["ticket"] == ticket.id]
            texts = self.receiver.list_reply_texts(ticket.thread.key)
            expected_keys = [row.key for row in rows if row.ticket == ticket.id]
            reply_counts = [sum(phrase in text for text in texts) for phrase in ("has started", "is done")]
            violations["replies lost, doubled or out of order"] += keys != expected_keys or reply_counts != [1, 1]
        return +violations

    def build_model_reply(self, body):
        """Return the next turn. It depends only on `body`, because any request may be interrupted and resent."""
        completed_steps = count_completed_steps(body)
        self.before_model_reply(completed_steps)
        if completed_steps >= self.steps:
            return make_finish_turn("Wrote the steps.")
        thread = parse_thread(body)
        return make_tool_turn(
            "write", path=f"step-{completed_steps}.{thread}", content=f"Step {completed_steps} of a few.\n" * 20
        )
