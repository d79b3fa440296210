"""Resource limits and the startup of services."""

import asyncio
import shutil
from functools import partial

import pytest

from frontdesk.core.errors import InfrastructureError
from frontdesk.sandbox.init_shell import InitShell
from tests.support import programs
from tests.support.podman import use_podman
from tests.support.sandboxes import get_command_output, has_zero_exit
from tests.support.waiting import async_wait_until


@pytest.mark.parametrize(
    ("limit", "command", "expected_message"),
    [
        ({"max_memory_mb": 64}, "(head -c 400000000 /dev/zero; sleep 5) | tail", "memory limit of 64 MB"),
        ({"max_processes": 30}, "for i in $(seq 45); do sleep 60 & done; wait", "limit of 30 processes"),
        ({"max_processes": 30}, "for i in $(seq 300); do sleep 60 & done; wait", "limit of 30 processes"),
        (
            {"max_disk_mb": 5},
            "for i in $(seq 60); do head -c 4000000 /dev/zero > /tmp/$i; sleep 0.1; done; sleep 30",
            "disk limit",
        ),
    ],
)
async def test_exceeded_limit_kills_command_and_keeps_files(sandbox_harness, limit, command, expected_message):
    async with sandbox_harness.open(**limit) as sandbox:
        result = await sandbox.run(f"echo work > file; echo building; {command}", timeout_seconds=60)
        assert (
            result.exit_code
            and expected_message in result.termination_reason
            and result.output.head.startswith("building")
        )
        assert (await get_command_output(sandbox, "sleep 0.3; rm -f /tmp/[0-9]*; cat file")).endswith("work")


async def test_limit_is_enforced_when_command_starts_after_first_poll(bubblewrap_harness, monkeypatch):
    spawn_script = InitShell.spawn_script

    async def spawn_slowly(shell, script, **options):
        await asyncio.sleep(0.5 if "sleep 60" in script else 0)
        return await spawn_script(shell, script, **options)

    monkeypatch.setattr(InitShell, "spawn_script", spawn_slowly)
    async with bubblewrap_harness.open(max_processes=20) as sandbox:
        result = await sandbox.run("for i in $(seq 25); do sleep 60 & done; wait", timeout_seconds=20)
    assert "limit of 20 processes" in result.termination_reason


async def test_exceeded_limit_kills_background_processes_and_keeps_services(bubblewrap_harness):
    service = {"command": "exec sleep 500", "ready": "true"}
    async with bubblewrap_harness.open(max_processes=20, services=[service]) as sandbox:
        background_script = "until [ -e go ]; do sleep 0.02; done; for i in $(seq 25); do sleep 60 & done; wait"
        await get_command_output(sandbox, f"({background_script}) &")
        (bubblewrap_harness.checkout / "go").touch()
        # Polling with a command would make that command the one that exceeds the limit.
        await async_wait_until(lambda: sandbox._pending_notice)
        output = await get_command_output(sandbox, "grep -x sleep /proc/[0-9]*/comm | wc -l")
        assert "limit of 20 processes" in output and output.endswith("\n1")


async def test_services_are_awaited_in_order_and_start_fresh(sandbox_harness):
    services = [
        {"command": "mkdir /tmp/data && sleep 0.2 && touch /tmp/data/up && sleep 300", "ready": "test -e /tmp/data/up"},
        "cp /tmp/data/up /tmp/data/second",
    ]
    for _ in range(2):
        async with sandbox_harness.open(services=services) as sandbox:
            assert (
                await get_command_output(sandbox, "ls /tmp/data; touch /tmp/data/row; echo >> /tmp/mine")
                == "second\nup"
            )
            await async_wait_until(partial(has_zero_exit, sandbox, "grep -qx sleep /proc/[0-9]*/comm"))
    assert (sandbox_harness.directory / "first/state/tmp/mine").read_text() == "\n\n"


async def test_services_start_fresh_after_the_desk_was_killed_while_they_started(bubblewrap_harness):
    state, crashed = bubblewrap_harness.directory / "first/state", bubblewrap_harness.directory / "second/state"
    services = ["mkdir /tmp/data && until [ -e go ]; do sleep 0.02; done"]
    open_task = asyncio.create_task(bubblewrap_harness.open(services=services).__aenter__())
    await async_wait_until((state / "tmp/data").exists)
    shutil.copytree(state, crashed, ignore=shutil.ignore_patterns("own"))
    (crashed / "tmp/data/stale").touch()
    open_task.cancel()
    await asyncio.wait([open_task])
    bubblewrap_harness.create_checkout("second", {"go": ""})
    async with bubblewrap_harness.open("second", services=services) as sandbox:
        # /tmp also holds the mount points of toolchains that are installed under the host's /tmp.
        assert await get_command_output(sandbox, "ls -A /tmp/data") == ""


@pytest.mark.parametrize(
    ("service", "expected_message"),
    [
        ("echo sorry; exit 7", "ended with exit code 7"),
        ({"command": "echo sorry; sleep 300", "port": 5432, "timeout": 0.3}, "nothing listens on port 5432"),
        ({"command": "echo sorry; sleep 300", "ready": "false", "timeout": 0.3}, "`false` still fails"),
        ({"command": "echo sorry; sleep 300", "timeout": 0.3}, "give it a `ready` command"),
    ],
)
async def test_open_reports_service_output_when_service_is_never_ready(
    sandbox_harness, defer_timeouts, service, expected_message
):
    defer_timeouts("sorry\n", "echo sorry")
    with pytest.raises(InfrastructureError, match=expected_message) as raised:
        async with sandbox_harness.open(services=[service]):
            pytest.fail("The sandbox opened.")
    assert raised.value.output == "sorry\n"


async def test_two_sandboxes_serve_on_one_port(bubblewrap_harness):
    server = "/usr/bin/python3 -m http.server 8000 --bind 127.0.0.1"
    async with (
        bubblewrap_harness.open("a", services=[server]) as first,
        bubblewrap_harness.open("b", services=[{"command": server, "port": 8000}]) as second,
    ):
        await first.write_file("name", b"first")
        await second.write_file("name", b"second")
        assert [await get_command_output(sandbox, "curl -s localhost:8000/name") for sandbox in (first, second)] == [
            "first",
            "second",
        ]


@pytest.mark.services
@pytest.mark.parametrize("in_container", [False, True])
async def test_sandboxes_get_separate_postgresql_on_the_same_port(bubblewrap_harness, monkeypatch, in_container):
    settings = {
        "image": use_podman(monkeypatch, "git") if in_container else None,
        "toolchains": [str(programs.install_conda_packages("postgresql").parent)],
        "services": [{"command": "initdb -N -D /tmp/pg && postgres -D /tmp/pg", "ready": "pg_isready"}],
        "env": {"LANG": "C", "PGHOST": "127.0.0.1", "PGDATABASE": "postgres"},
    }
    query_template = "psql -qtAc 'create table t (n int); insert into t values ({}); select sum(n) from t'"
    for _ in range(2):
        async with (
            bubblewrap_harness.open("a", **settings) as first,
            bubblewrap_harness.open("b", **settings) as second,
        ):
            assert [
                await get_command_output(first, query_template.format(1)),
                await get_command_output(second, query_template.format(2)),
            ] == ["1", "2"]
