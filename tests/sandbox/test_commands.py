"""Running, stopping and capturing the output of commands in a sandbox."""

import asyncio
import os
import sys
import time
import tracemalloc
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from frontdesk.core.errors import InfrastructureError
from frontdesk.core.ports.sandbox import SANDBOX_CHECKOUT_PATH
from frontdesk.sandbox.output import MAX_OUTPUT_FILE_BYTES, ExitCodeParser, OutputCapture
from tests.support.sandboxes import get_command_output, has_nonzero_exit, has_zero_exit
from tests.support.waiting import async_wait_until


async def test_run_returns_exit_code_stdout_and_stderr(sandbox_harness):
    async with sandbox_harness.open() as sandbox:
        result = await sandbox.run("pwd; echo \"it's\" >&2; printf '工单'; exit 3", timeout_seconds=30)
        assert (result.exit_code, result.output.head, result.termination_reason) == (
            3,
            f"{SANDBOX_CHECKOUT_PATH}\nit's\n工单",
            "",
        )
        assert await sandbox.read_file(result.output.file_path, max_bytes=100) == result.output.head.encode()


async def test_command_does_not_affect_the_next_command(sandbox_harness):
    async with sandbox_harness.open() as sandbox:
        signals = ("kill 0", "kill -9 -1; kill -9 1")
        for command in (
            "cd /; export KEPT=1",
            "echo 'open",
            "}; exit",
            "exec >&-",
            "seq 99999 > /proc/1/fd/1",
            *signals,
        ):
            await sandbox.run(command, timeout_seconds=30)
            assert await get_command_output(sandbox, "echo $PWD$KEPT") == SANDBOX_CHECKOUT_PATH


async def test_simple_command_behaves_like_a_shell_script(sandbox_harness):
    async with sandbox_harness.open() as sandbox:
        await get_command_output(
            sandbox,
            "mkdir -p ~/.local/bin; cd ~/.local/bin; "
            "echo 'echo $# $LANG' > exec_command; cp exec_command args; chmod +x *",
        )
        for command in (
            "args a  'b; c' \"d 'e'\" --f=g ''",
            "args $HOME ~ * # h",
            "exec_command",  # Also the name of a shell function in the sandbox.
            "echo -e 'a\\tb'",
            "cd /nowhere",
            "ls /nowhere",
            "no-such-program a",
            "args 'open",
            "printenv LANG LC_ALL PWD",
        ):
            # A line break makes it a script.
            plain, script = [await sandbox.run(text, timeout_seconds=30) for text in (command, command + "\n")]
            assert (plain.exit_code, plain.output.head) == (script.exit_code, script.output.head), command


async def test_run_reports_error_when_command_has_nul(sandbox_harness):
    async with sandbox_harness.open() as sandbox:
        assert "NUL" in (await sandbox.run("echo \0", timeout_seconds=30)).output.head


async def test_run_reports_error_when_command_is_too_long(sandbox_harness):
    async with sandbox_harness.open() as sandbox:
        assert "Write it to a file" in (await sandbox.run("#" * 200_000, timeout_seconds=30)).output.head


async def test_interactive_commands_do_not_hang(sandbox_harness):
    sandbox_harness.create_checkout("git", {"a": "1"})
    async with sandbox_harness.open("git") as sandbox:
        assert "Start" in await get_command_output(sandbox, "git --paginate log")
        await get_command_output(sandbox, "git -c user.name=A -c user.email=a@example.invalid commit --amend")
        assert await has_nonzero_exit(sandbox, "read answer")
        assert await has_nonzero_exit(sandbox, "read answer < /dev/tty")


async def test_command_can_trap_sigint(sandbox_harness):
    async with sandbox_harness.open() as sandbox:
        assert await get_command_output(sandbox, "sh -c 'trap \"echo caught\" INT; kill -INT $$'") == "caught"


async def test_run_returns_when_a_daemon_holds_the_output_open(sandbox_harness):
    async with sandbox_harness.open() as sandbox:
        daemon = "(while :; do echo tick; echo >> /tmp/ticks; sleep 0.02; done) & echo started"
        assert "started" in await get_command_output(sandbox, daemon)
        await async_wait_until(lambda: has_zero_exit(sandbox, "[ $(wc -l < /tmp/ticks) -gt 20 ]"))


async def test_stop_kills_only_its_own_process_tree(sandbox_harness):
    async with sandbox_harness.open() as sandbox:
        await sandbox.start_command("sleep 300")
        tree = await sandbox.start_command(
            "trap '' TERM; (env -i setsid sleep 300 &); sleep 300 & echo waiting; sleep 300"
        )
        await async_wait_until(lambda: has_zero_exit(sandbox, "[ $(cat /proc/[0-9]*/comm | grep -c sleep) -ge 4 ]"))
        start_time = time.monotonic()
        await tree.stop()
        assert time.monotonic() - start_time < (5 if sandbox_harness.settings["image"] else 1)
        assert (await tree.wait()).output.head == "waiting\n"
        await async_wait_until(lambda: has_zero_exit(sandbox, "[ $(cat /proc/[0-9]*/comm | grep -c sleep) = 1 ]"))


async def test_timeout_kills_child_processes(sandbox_harness):
    async with sandbox_harness.open() as sandbox:
        result = await sandbox.run("setsid sleep 300 & sleep 300", timeout_seconds=0.2)
        assert result.exit_code and "time limit of 0.2 s" in result.termination_reason
        assert await get_command_output(sandbox, "cat /proc/[0-9]*/cmdline | grep -ac 'sleep.30[0]' || true") == "0"


@pytest.mark.parametrize("delay", [0, 0.001, 0.1])
async def test_run_leaves_no_process_when_cancelled(sandbox_harness, delay):
    async with sandbox_harness.open() as sandbox:
        running = asyncio.create_task(sandbox.run("sleep 300", timeout_seconds=300))
        await asyncio.sleep(delay)
        running.cancel()
        await asyncio.wait([running])
        assert (
            await get_command_output(sandbox, "sleep 0.05; cat /proc/[0-9]*/cmdline | grep -ac 'sleep.30[0]' || true")
            == "0"
        )


async def test_open_can_be_cancelled_at_any_point(bubblewrap_harness):
    async def keep_sandbox_open():
        async with bubblewrap_harness.open(network=["pypi.example"]):
            await asyncio.Event().wait()

    for loop_iterations in range(0, 120, 3):
        open_task = asyncio.create_task(keep_sandbox_open())
        for _ in range(loop_iterations):
            await asyncio.sleep(0)
            time.sleep(0.0003)
        open_task.cancel()
        await asyncio.wait([open_task], timeout=20)
        assert open_task.cancelled()


def is_sleep_running_on_host(seconds):
    def read_command_line(process):
        try:
            return (process / "cmdline").read_bytes()
        except OSError:
            return b""

    return any(f"sleep\0{seconds}\0".encode() in read_command_line(process) for process in Path("/proc").glob("[0-9]*"))


async def test_close_kills_every_process(sandbox_harness):
    seconds = 7_000_000 + os.getpid()
    async with sandbox_harness.open() as sandbox:
        running = await sandbox.start_command(f"setsid sleep {seconds} & wait")
        await async_wait_until(lambda: is_sleep_running_on_host(seconds), 30)
    assert not is_sleep_running_on_host(seconds)
    assert (await running.wait()).exit_code
    with pytest.raises(InfrastructureError, match="ended"):
        await sandbox.run("true", timeout_seconds=30)


DESK_SCRIPT = """
import asyncio, pathlib, sys
from frontdesk.core.home import Home
from frontdesk.core.ports.sandbox import SandboxSpec
from frontdesk.core.settings.sandbox import SandboxSettings
from frontdesk.sandbox.provider import LocalSandboxProvider
async def main(directory, image, seconds):
    spec = SandboxSpec(directory / "checkout", directory / "state", SandboxSettings(image=image or None))
    async with LocalSandboxProvider(Home(directory)).open(spec) as sandbox:
        await sandbox.run(f"setsid sleep {seconds} & wait", timeout_seconds=100)
asyncio.run(main(pathlib.Path(sys.argv[1]), *sys.argv[2:]))
"""


async def test_sandbox_processes_exit_when_desk_is_killed(sandbox_harness):
    seconds = 8_000_000 + os.getpid()
    arguments = (sandbox_harness.checkout.parent, sandbox_harness.settings["image"] or "", str(seconds))
    desk = await asyncio.create_subprocess_exec(sys.executable, "-c", DESK_SCRIPT, *arguments)
    await async_wait_until(lambda: is_sleep_running_on_host(seconds), 30)
    desk.kill()
    await desk.wait()
    await async_wait_until(lambda: not is_sleep_running_on_host(seconds), 30)


async def test_large_output_is_bounded_in_memory_and_on_disk(sandbox_harness):
    async with sandbox_harness.open() as sandbox:
        tracemalloc.start()
        result = await sandbox.run(
            "echo first; head -c 1000000000 /dev/zero; echo last", timeout_seconds=170, max_output_bytes=100
        )
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert result.output.head.startswith("first\n") and result.output.tail.endswith("last\n")
        assert result.output.size_bytes == 1_000_000_011 and peak_bytes < 64 * 2**20
        assert int(await get_command_output(sandbox, f"wc -c < {result.output.file_path}")) == MAX_OUTPUT_FILE_BYTES


async def test_invalid_utf8_and_nul_in_output_are_replaced(sandbox_harness):
    async with sandbox_harness.open() as sandbox:
        assert await get_command_output(sandbox, r"printf 'a\377b\000c\000'") == "a\ufffdb\ufffdc\ufffd"


async def test_tmp_home_and_output_files_survive_a_restart(sandbox_harness):
    async with sandbox_harness.open() as sandbox:
        file = (await sandbox.run("echo 1 > /tmp/a; echo 2 > ~/b; echo 3", timeout_seconds=30)).output.file_path
    async with sandbox_harness.open() as sandbox:
        assert await get_command_output(sandbox, f"cat /tmp/a ~/b {file}") == "1\n2\n3"


async def test_connect_stdio_is_bidirectional_and_kills_program_on_exit(sandbox_harness):
    async with sandbox_harness.open() as sandbox:
        async with sandbox.connect_stdio('echo noise >&2; sleep 300 & echo "$A"; cat', env={"A": "b c"}) as (
            reader,
            writer,
        ):
            assert await reader.readline() == b"b c\n"
            writer.write(b"x" * 300_000 + b"\n")
            assert len(await reader.readline()) == 300_001
        assert await get_command_output(sandbox, "cat /proc/[0-9]*/cmdline | grep -ac 'sleep.30[0]' || true") == "0"


OUTPUT_FRAGMENTS = st.lists(st.sampled_from([b"\0", b"to", b"\0tok", b"1", b"\n", b"abcdefghijklmnop"])).map(b"".join)


@given(OUTPUT_FRAGMENTS, OUTPUT_FRAGMENTS, st.integers(0, 255), st.integers(1, 30))
def test_exit_code_parser_finds_code_for_any_chunk_size(before, after, code, size):
    stream, parser = before + b"\0token%03d" % code + after, ExitCodeParser("token")
    chunks = [stream[start : start + size] for start in range(0, len(stream), size)]
    assert b"".join(map(parser.strip_exit_marker, [*chunks, b""])) == before + after
    assert parser.exit_code == code


@given(st.lists(st.text("abc", max_size=30)), st.integers(2, 40))
def test_output_capture_keeps_head_and_tail(tmp_path_factory, chunks, max_bytes):
    capture, full_output = OutputCapture(tmp_path_factory.getbasetemp() / "1.log", max_bytes), "".join(chunks)
    for chunk in chunks:
        capture.append(chunk.encode())
    capture.close()
    output = capture.get_output()
    assert full_output.startswith(output.head) and full_output.endswith(output.tail)
    assert len(output.head + output.tail) == min(max_bytes, len(full_output))
    assert bool(output.tail) == (len(full_output) > max_bytes)


async def test_command_may_print_colors_but_its_output_has_no_escape_sequences(sandbox_harness):
    async with sandbox_harness.open() as sandbox:
        command = r"env | grep -E '^(NO_COLOR|TERM)='; printf '\033[31mred\033[0m'"
        output = (await sandbox.run(command, timeout_seconds=30)).output
        assert (output.head, await sandbox.read_file(output.file_path, max_bytes=100)) == ("red", b"red")


@pytest.mark.parametrize("chunk_size", [1, 2, 3, 7, 1_000])
def test_output_has_no_escape_sequences_when_they_span_chunks(tmp_path, chunk_size):
    data = "\x1b[1;38;5;9m工单\x1b(B\x1b[m \x1b]8;;file:///a\x1b\\link\x1b]8;;\x07\x1b7\x1b\nend\x1b[3".encode()
    with closing(OutputCapture(tmp_path / "1.log", 100)) as capture:
        for offset in range(0, len(data), chunk_size):
            capture.append(data[offset : offset + chunk_size])
        assert capture.get_output().head == "工单 link\nend"
