"""Mixed load from every Source on a real `serve`, with kills, provider outages and slow forges."""

import asyncio
import itertools
import json
import os
import random
import re
import signal
import sys
import time
from asyncio import to_thread
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress
from functools import partial
from statistics import median
from typing import NamedTuple
from unittest.mock import patch

import psutil

from benchmarks.desks import compute_p95, create_temporary_home
from benchmarks.figures import Figure, format_machine_load, run_benchmark
from benchmarks.soak_users import SimulatedUsers, count_read_follow_ups, list_job_tickets
from frontdesk.app.admin import tokens
from frontdesk.app.service.desk import open_desk
from frontdesk.app.terminal_chat import TerminalChat
from frontdesk.core.acts import Reply, RowState
from frontdesk.core.triggers import UNDECIDED_STATES
from frontdesk.runtime.runtime import open_runtime
from frontdesk.sources.chat.backfill import CHECKPOINT_KEY
from frontdesk.store import key_value, outbox, tickets, triggers
from frontdesk.store.database import Store
from frontdesk.testing.model import ScriptedModel, ScriptedTurn, is_verifier_request, make_finish_turn, make_tool_turn
from tests.support.cli import write_settings
from tests.support.desk import (
    ReplyReceiver,
    ServerProcess,
    build_accept_all_turn,
    build_webhook_settings,
    parse_router_input,
)
from tests.support.feishu import FakeFeishu
from tests.support.forge import TOKEN
from tests.support.gitea import create_calculator_repo, run_gitea_server
from tests.support.github import FakeGitHub
from tests.support.gitlab import FakeGitLab
from tests.support.repos import CALCULATOR_FILES, make_repo, run_git
from tests.support.slack import FakeSlack
from tests.support.verified_requests import (
    PARALLEL_MARKER,
    ScenarioCoverage,
    build_verifier_turn,
    count_phase_faults,
    find_correction_turn,
    measure_coverage,
)
from tests.support.waiting import async_wait_until

SECONDS_PER_REQUEST = 8
TIMEOUT_SECONDS = 180
MODEL_LATENCY_SECONDS = 1
"""The latency for the Verifier and for parallel Workers, so that some random kills interrupt them."""
CHECK_COMMAND = "cat test_job-* 2>/dev/null | sh -e"
SETTINGS = """
[desk]
keep_workspaces_days = 0.0003

[sources.clock]
type = "schedule"
repo = "shop"
jobs.notes = { cron = "* * * * *", text = "job-0- write the notes" }
"""
GAUGES = {"Memory": "MiB", "Open files": "", "Threads": "", "Processes": "", "Workspaces and temporary files": "MiB"}


class FaultInjector:
    """Injects faults in the first half of the run, so that the last server process lives long enough to show leaks."""

    def __init__(self, desk, rng):
        self.desk, self.rng = desk, rng
        self.counts, self.start_durations = Counter(), []
        self.active_until = {"outages": 0, "slowdowns": 0}

    def respond_to_request(self, body):
        """Return the model's next turn. Stateless, because any request may be interrupted and sent again."""
        if time.monotonic() < self.active_until["outages"]:
            return ScriptedTurn("The provider is down.", status_code=503)
        if router_input := parse_router_input(body):
            return build_accept_all_turn(router_input)
        if is_verifier_request(body):
            time.sleep(MODEL_LATENCY_SECONDS)
            return build_verifier_turn(body)
        if "What was written?" in json.dumps(body["messages"][-2:]):
            return make_finish_turn("The notes.")
        if correction_turn := find_correction_turn(body):
            return correction_turn
        if PARALLEL_MARKER in json.dumps(body["messages"]):
            time.sleep(2 * MODEL_LATENCY_SECONDS)
        previous_message, last_message = body["messages"][-2:]
        if (
            last_message["role"] == "tool"
            and previous_message.get("tool_calls")
            and "written" in str(last_message["content"])
        ):
            return make_finish_turn("Wrote the notes.")
        job = re.search(r"job-\d+-", json.dumps(body["messages"]))[0]
        command = f"date +%s%N >> {job}notes && echo 'test -s {job}notes' > test_{job}notes && echo written"
        return make_tool_turn("shell", command=command)

    def delay_request(self, handler, *request):
        """Call `handler`, after a random delay if a slowdown is active."""
        if time.monotonic() < self.active_until["slowdowns"]:
            time.sleep(self.rng.uniform(0.5, 3))
        return handler(*request)

    async def start_desk(self):
        started_at = time.monotonic()
        await asyncio.wait_for(to_thread(self.desk.start), TIMEOUT_SECONDS)
        self.start_durations.append(time.monotonic() - started_at)

    async def kill_repeatedly(self, deadline):
        while time.monotonic() < deadline:
            await asyncio.sleep(self.rng.uniform(1, 40))
            await to_thread(self.desk.stop, signal.SIGKILL)
            self.counts["kills"] += 1
            await self.start_desk()

    async def inject_repeatedly(self, kind, deadline):
        """Activate the fault `kind` at random intervals until `deadline`."""
        while time.monotonic() < deadline:
            self.active_until[kind] = time.monotonic() + self.rng.uniform(3, 20)
            self.counts[kind] += 1
            await asyncio.sleep(self.rng.uniform(30, 90))


class GaugeSample(NamedTuple):
    """A sample of the server's resources, in the order of `GAUGES`."""

    memory_mib: float
    open_file_count: int
    thread_count: int
    process_count: int
    disk_mib: float


class SoakServices(NamedTuple):
    store: Store
    request_functions: list
    """A `SimulatedUsers` method for each Source."""
    fake_forges: list
    gitea: object


class SoakResult(NamedTuple):
    faults: Counter
    ticket_count: int
    injector: FaultInjector
    samples: list[GaugeSample]
    request_durations: list[float]
    core_fraction: float
    coverage: ScenarioCoverage


def measure_disk_mib(*paths):
    """Return the disk usage of `paths`, in MiB."""
    total = sum(path.stat().st_blocks for path in paths if path.is_file())
    for directory, _, names in itertools.chain.from_iterable(map(os.walk, paths)):
        for name in names:
            with suppress(OSError):
                total += os.lstat(f"{directory}/{name}").st_blocks
    return total / 2048  # `st_blocks` counts 512-byte blocks.


def list_server_processes(desk):
    """Return the server's descendants, and orphans of killed servers, which name the home in their command line."""
    home_processes = [
        process
        for process in psutil.process_iter(["cmdline"])
        if str(desk.home.root) in " ".join(process.info["cmdline"] or ())
    ]
    return {*psutil.Process(desk.process.pid).children(recursive=True), *home_processes}


def sample_gauges(desk):
    process, home = psutil.Process(desk.process.pid), desk.home
    disk_mib = measure_disk_mib(home.workspaces_directory, home.root.parent / "tmp")
    return GaugeSample(
        process.memory_info().rss / 2**20,
        process.num_fds(),
        process.num_threads(),
        len(list_server_processes(desk)),
        disk_mib,
    )


async def start_services(stack, home, injector):
    """Start every service, write the settings, and return the `SoakServices`."""
    directory = home.root.parent
    model = stack.enter_context(ScriptedModel(injector.respond_to_request, record_requests=False))
    model.set_verifier_script(injector.respond_to_request)
    receiver = stack.enter_context(ReplyReceiver())
    gitea = create_calculator_repo(stack.enter_context(run_gitea_server(directory / "gitea")), directory)
    fake_forges = [
        stack.enter_context(fake_class(directory / fake_class.kind)) for fake_class in (FakeGitHub, FakeGitLab)
    ]
    chats = [await stack.enter_async_context(fake_class()) for fake_class in (FakeSlack, FakeFeishu)]
    (directory / "tmp").mkdir()
    environment = {"GITEA_TOKEN": gitea.server.tokens["frontdesk"], "TMPDIR": str(directory / "tmp")}
    tables = [
        build_webhook_settings(
            receiver, make_repo(directory / "shop", CALCULATOR_FILES), CHECK_COMMAND, extra_toml='repo = "shop"'
        ),
        SETTINGS,
    ]
    for forge in fake_forges:
        environment[forge.token_env] = TOKEN
        forge.handle_api_request, forge.handle_git_request = (
            partial(injector.delay_request, handler) for handler in (forge.handle_api_request, forge.handle_git_request)
        )
    for forge in (*fake_forges, gitea):
        tables.append(re.sub("poll_seconds = .*", "poll_seconds = 5", forge.build_settings(forge.kind)))
        tables.append(f'[repos.{forge.kind}]\nurl = "{forge.url}"\nsetup = ""\ncheck = "{CHECK_COMMAND}"')
    for chat in chats:
        environment |= chat.environment
        tables.append(f'[sources.{chat.type}]\ntype = "{chat.type}"\nbase_url = "{chat.base_url}"')
        tables.append(f'allow = ["{chat.ALICE}"]\nrepo = "shop"')
    stack.enter_context(patch.dict(os.environ, environment))
    write_settings(home, model, "\n".join(tables))
    runtime = await stack.enter_async_context(open_runtime(home=home))
    terminal = TerminalChat(await stack.enter_async_context(open_desk(runtime)), "shop")
    token = await tokens.issue_token(runtime, tokens.TokenOwner("alice"))
    users = SimulatedUsers(injector.desk, receiver, token, terminal, injector.rng)
    request_functions = [users.request_by_webhook, users.request_by_api, users.request_in_terminal]
    request_functions += [partial(users.request_in_group_chat, chat) for chat in chats]
    request_functions += [partial(users.request_on_forge, forge) for forge in (*fake_forges, gitea)]
    return SoakServices(runtime.store, request_functions, fake_forges, gitea)


def count_faults(tx, requests, pull_count, repo):
    """Return the count of each kind of fault, and the number of Tickets."""
    faults, all_tickets = Counter(), tickets.list_tickets(tx)
    rows = outbox.list_rows(tx, list(RowState))
    replies = Counter(row.thread for row in rows if isinstance(row.act, Reply))
    branches = dict(map(str.split, run_git(repo, "branch", "--format=%(refname:short) %(objectname)").splitlines()))

    def record_fault(kind, is_fault, details):
        faults[kind] += bool(is_fault)
        if is_fault:
            print(f"{kind}: {details}", file=sys.stderr)

    for job, request in requests.items():
        job_tickets = list_job_tickets(tx, job)
        record_fault("Tickets lost or duplicated", len(job_tickets) != 1, job)
        if not request.done() or request.exception():
            record_fault("requests not completed", True, (job, request, job_tickets))
        elif list_replies := request.result()[0]:
            ticket, texts = job_tickets[0], list_replies()
            record_fault("follow-ups lost or duplicated", count_read_follow_ups(tx, ticket) != 1, ticket)
            record_fault("replies lost or duplicated", len(texts) != replies[ticket.thread], (ticket, texts))
    for ticket in all_tickets:
        pushed_commit = ticket.pushed if ticket.pull else branches.get(ticket.branch)
        is_done = ticket.stage in ("done", "merged") and ticket.verdict == "proved" and pushed_commit == ticket.commit
        record_fault("Tickets not proved and pushed", not is_done, ticket)
        for kind, count in count_phase_faults(tx, ticket, allows_outages=True).items():
            record_fault(kind, count, ticket)
    firings = [record for record in triggers.list_triggers(tx) if record.source == "clock"]
    record_fault(
        "schedules lost or duplicated", len(firings) != len(list_job_tickets(tx, "job-0-")) or not firings, firings
    )
    record_fault(
        "pull requests lost or duplicated", pull_count != sum(bool(ticket.pull) for ticket in all_tickets), pull_count
    )
    for row in rows:
        record_fault("Outbox rows not sent", row.state != RowState.SENT, row)
    return faults, len(all_tickets)


def has_chat_checkpoints(tx):
    return all(key_value.get(tx, f"source:{chat.type}", CHECKPOINT_KEY) for chat in (FakeSlack, FakeFeishu))


def is_idle(tx):
    return not (
        triggers.list_triggers(tx, UNDECIDED_STATES)
        or outbox.list_rows(tx, [RowState.WAITING, RowState.SENDING])
        or any(ticket.stage not in ("done", "merged", "failed") for ticket in tickets.list_tickets(tx))
    )


async def run_soak(home, seconds):
    """Send requests for `seconds`, wait for them to complete, and return a `SoakResult`."""
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(64))
    desk, rng = ServerProcess(home), random.Random(0)
    injector, requests, samples = FaultInjector(desk, rng), {}, []

    async def time_request(request):
        started_at = time.monotonic()
        return await request, time.monotonic() - started_at

    async with AsyncExitStack() as stack:
        store, request_functions, fake_forges, gitea = await start_services(stack, home, injector)
        await injector.start_desk()
        stack.callback(desk.stop)
        # A Source reads a chat's history only from its first connection on.
        await async_wait_until(lambda: store.read(has_chat_checkpoints), TIMEOUT_SECONDS, interval_seconds=0.5)
        await asyncio.sleep(5)
        deadline, injection_deadline = time.monotonic() + seconds, time.monotonic() + seconds * 0.5
        kill_task = asyncio.create_task(injector.kill_repeatedly(injection_deadline))
        injection_tasks = [
            asyncio.create_task(injector.inject_repeatedly(kind, injection_deadline)) for kind in injector.active_until
        ]
        for job_index, make_request in enumerate(itertools.cycle(request_functions), 1):
            if time.monotonic() > deadline:
                break
            requests[f"job-{job_index}-"] = asyncio.create_task(time_request(make_request(f"job-{job_index}-")))
            await asyncio.sleep(rng.uniform(0, 2 * SECONDS_PER_REQUEST))
            if kill_task.done():
                samples.append(await to_thread(sample_gauges, desk))
        await asyncio.gather(kill_task, *injection_tasks)
        process = psutil.Process(desk.process.pid)
        core_fraction = sum(process.cpu_times()[:4]) / (time.time() - process.create_time())
        await asyncio.wait(requests.values(), timeout=TIMEOUT_SECONDS)
        with suppress(TimeoutError):
            await async_wait_until(lambda: store.read(is_idle), 60, interval_seconds=0.5)
        await to_thread(desk.stop)
        pages = (gitea.call_api("alice", "GET", f"/pulls?state=all&page={page}") for page in itertools.count(1))
        gitea_pull_count = sum(map(len, itertools.takewhile(bool, pages)))
        pull_count = gitea_pull_count + sum(len(forge.list_pulls()) for forge in fake_forges)
        faults, ticket_count = await store.read(count_faults, requests, pull_count, home.root.parent / "shop")
        coverage = await store.read(measure_coverage)
        if traceback_count := desk.log_file.read_text().count("Traceback"):
            faults["tracebacks in the desk's log"] = traceback_count
        if +faults:
            print(desk.log_file.read_text()[-20_000:], file=sys.stderr)
    request_durations = [
        request.result()[1] for request in requests.values() if request.done() and not request.exception()
    ]
    return SoakResult(+faults, ticket_count, injector, samples, request_durations, core_fraction, coverage)


def measure_figures(options):
    minutes = 1 if options.quick else 20
    with create_temporary_home() as home:
        faults, ticket_count, injector, samples, request_durations, core_fraction, coverage = asyncio.run(
            run_soak(home, minutes * 60)
        )
        retained_kib = measure_disk_mib(*home.root.glob("frontdesk.db*"), home.mirrors_directory) * 1024 / ticket_count
    coverage.assert_complete(requires_interruptions=not options.quick)
    injection_counts = injector.counts
    method = (
        f"For {minutes} minutes a request comes every {SECONDS_PER_REQUEST} s on average, in turn from the webhook,"
        " the API, the terminal, Slack, Feishu, GitHub, GitLab and Gitea, and a schedule fires every minute. People"
        f" follow up, ask side questions and merge. The first half has {injection_counts['kills']} SIGKILLs, and"
        f" {injection_counts['outages']} provider outages and {injection_counts['slowdowns']} slowdowns of GitHub and"
        " GitLab of up to 20 s each. Git, the sandbox and Gitea are real, the other services are fakes, and the model"
        " is scripted. Gauges are medians of the second and the last quarter of the last server process's lifetime,"
        f" in which it used {core_fraction:.0%} of a core. Workspaces are kept for 26 s."
        f"\n\n{coverage.format_summary()} A model call takes {MODEL_LATENCY_SECONDS} s for the Verifier and"
        f" {2 * MODEL_LATENCY_SECONDS} s on a Ticket with parallel attempts. {format_machine_load()}"
    )
    fault_summary = ", ".join(f"{fault_count} {kind}" for kind, fault_count in faults.items())
    figures = [
        Figure(
            f"Lost, duplicated or unfinished, of {ticket_count} Tickets",
            fault_summary or "0",
            method,
            "",
            "0",
            not fault_summary,
        )
    ]
    quarter = max(len(samples) // 4, 1)
    for (name, unit), values in zip(GAUGES.items(), zip(*samples, strict=True), strict=False):
        early, late = median(values[quarter : 2 * quarter] or values), median(values[-quarter:])
        value = f"{early:.0f}, then {late:.0f} {unit}".strip()
        figures.append(Figure(name, value, method, target="within 5% + 3", is_met=late <= early * 1.05 + 3))
    return [
        *figures,
        Figure("Database and mirrors, which are kept", f"{retained_kib:.0f} KiB per Ticket", method),
        Figure(
            "A request, with its pauses",
            f"p95 {compute_p95(request_durations):.0f} s, max {max(request_durations):.0f} s",
            method,
        ),
        Figure("The slowest start of `serve`", f"{max(injector.start_durations):.1f} s", method),
    ]


if __name__ == "__main__":
    run_benchmark(measure_figures)
