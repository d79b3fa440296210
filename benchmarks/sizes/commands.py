"""Times the CLI commands."""

import json
import subprocess

from benchmarks.sizes.costs import measure_with_limits
from tests.support.cli import FRONTDESK_COMMAND

# `sizes.inputs` says what each Ticket, Trigger and row is.
STANDALONE_COMMANDS = (
    "--help", "tickets", "tickets --json", "show 2", "show 4", "logs 3", "logs 4", "logs 4 --json", "diff 1", "diff 2",
    "trace 4", "replay 2", "why", "why e50", "accept", "allow", "outbox", "token add bob", "token list",
    "token revoke bob", "models list", "models preview jobs.json", "models dispatch jobs.json",
    "models feedback local/small coding --correct", "models stats", "models ranking", "eval router messages.jsonl",
    "gate event.json --source ops", "doctor", "doctor --repo wide", "backup", "ask 1 Why?", "ask 2 Why?",
    "init --yes --model own/small --base-url http://127.0.0.1:1/v1 --repo wide --config new.toml",
)  # fmt: skip
SERVER_COMMANDS = (
    "budget 4", "say 4 More.", "stop 4", "resume 4", "approve 5", "accept 100", "outbox --drop 1", "outbox --retry 1",
)  # fmt: skip


def time_command(home, *arguments, stdin_text="", cwd=None, expected_exit_code=0):
    """Run `frontdesk` with `arguments` and `stdin_text`, and return its `ResourceUsage`."""
    command = [*FRONTDESK_COMMAND, *map(str, arguments)]
    return time_process(command, cwd or home.root.parent, stdin_text, expected_exit_code)


def time_process(command, cwd, stdin_text="", expected_exit_code=0):
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    process = subprocess.Popen(command, cwd=cwd, text=True, **streams)
    with measure_with_limits(process) as usage:
        _, stderr = process.communicate(stdin_text)
    assert usage.hit_limit or process.returncode == expected_exit_code, (command, stderr[-2000:])
    return usage


def time_runs(home, sizes):
    for name, repo, shell_command in (
        ("`run` in a repository of {files:,} files", "wide", "echo more >> part0/file0.py"),
        ("`run` with a diff of {changed:,} files", "shop", f"seq {20 * sizes.changed} | split -l 20 -a 4"),
        ("`run` with {output:,} bytes of output", "shop", f"touch NOTES; yes some output | head -c {sizes.output}"),
    ):
        yield name, time_command(home, "run", f"RUN {shell_command} END", "--repo", repo)


def time_commands(home, command_lines):
    return {
        f"`{command_line.partition(' --yes')[0]}`": time_command(home, *command_line.split())
        for command_line in command_lines
    }


def write_input_files(directory, count):
    """Write the files that the commands read."""
    jobs = [{"id": f"job{index}", "kind": "fast", "prompt": "Why?"} for index in range(count)]
    (directory / "jobs.json").write_text(json.dumps(jobs))
    messages = [json.dumps({"text": f"Hello {index}.", "action": "ignore"}) for index in range(count)]
    (directory / "messages.jsonl").write_text("\n".join(messages))
    event = {"id": "e", "thread": "t", "sender": "alice", "text": "Hello. " * 50 * count}
    (directory / "event.json").write_text(json.dumps(event))
