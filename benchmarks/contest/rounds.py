"""The rounds of the comparisons with peers. They run one agent at a time, in a process that has no network."""

import asyncio
import json
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from copy import replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

from aiohttp.test_utils import TestServer

from benchmarks.contest.agents import (
    LAUNCHER_DIRECTORY,
    CodexAgent,
    DeepSeekHarnessAgent,
    FrontdeskAgent,
    MiniSweAgent,
    ReleasedFrontdeskAgent,
)
from benchmarks.contest.meters import create_process_tree
from benchmarks.contest.model import FILES, MeasuringModel, Script
from benchmarks.contest.profiles import parse_profile
from tests.support.repos import make_repo, run_git

_SHELL_COMMAND = "cd . && cat {}"
_IMPORT_COMMAND = ("python", LAUNCHER_DIRECTORY / "import_libraries.py")


async def run_script(agent, script):
    """Run `agent` through `script` in a new cgroup, and return the `Readings`."""
    with create_process_tree() as tree:
        model = MeasuringModel(agent, script, tree)
        async with TestServer(model.app) as server, asyncio.timeout(1_800):
            cpu_per_request = await agent.run(tree, f"http://127.0.0.1:{server.port}/v1", script)
        model.readings.cpu = cpu_per_request or tree.get_cpu_seconds()
    if model.error or not model.ended.is_set():
        raise RuntimeError(f"{agent.name} did not follow the script. {model.error or ''}")
    run_git(agent.repo, "checkout", "-q", ".")
    return model.readings


async def measure_process_cpu(agent, *command):
    """Return the CPU seconds of `command`, a program in the environment of `agent`."""
    with create_process_tree() as tree:
        await agent.run_process(tree, *command)
        return tree.get_cpu_seconds()


async def measure_startup(agent, size_divisor):
    first, second = await run_script(agent, Script(1)), await run_script(agent, Script(1))
    proved = await run_script(agent, Script(1, edits=True))
    return {"request": second.first_request_bytes, "first run": first.cpu, "run": second.cpu, "proved run": proved.cpu}


async def measure_steps(agent, size_divisor):
    step_count = 100 // size_divisor
    readings = await run_script(agent, Script(step_count + 1))
    return {"step": readings.compute_cpu_per_step(1, step_count + 1), "memory": readings.pss}


async def measure_shell_steps(agent, size_divisor):
    step_count = 100 // size_divisor
    readings = await run_script(agent, Script(step_count + 1, command=_SHELL_COMMAND))
    return {"shell step": readings.compute_cpu_per_step(1, step_count + 1)}


async def measure_streaming(agent, size_divisor):
    script = Script(150 // size_divisor, "anthropic", chunks=100, computes_bill=True)
    readings = await run_script(agent, script)
    return {"streamed step": readings.compute_cpu_per_step(1, 100 // size_divisor + 1), "bill": readings.billed_tokens}


async def measure_concurrent_workers(agent, size_divisor):
    return {
        "concurrent memory": (
            await run_script(agent, Script(30 // size_divisor, workers=50 // size_divisor, edits=True))
        ).pss
    }


async def measure_long_run(agent, size_divisor):
    readings = await run_script(agent, Script(1_050 // size_divisor))
    early, late = (
        readings.compute_cpu_per_step((step - 50) // size_divisor, (step + 50) // size_divisor) for step in (100, 1_000)
    )
    return {"early step": early, "late step": late}


async def measure_native_steps(agent, size_divisor):
    step_count = 100 // size_divisor
    await run_script(agent, Script(1, "responses"))
    readings = await run_script(agent, Script(step_count + 1, "responses", command=_SHELL_COMMAND))
    library_pss = readings.pss
    if isinstance(agent, FrontdeskAgent):
        await measure_process_cpu(agent, *_IMPORT_COMMAND)
        library_pss = int((agent.directory / "log").read_text())
    step_cpu = readings.compute_cpu_per_step(1, step_count + 1)
    return {"step": step_cpu, "memory": readings.pss, "library memory": library_pss}


async def measure_native_startup(agent, size_divisor):
    script = Script(1, "responses", command=_SHELL_COMMAND)
    first, second = await run_script(agent, script), await run_script(agent, script)
    readings = {"first run": first.cpu, "run": second.cpu}
    if not isinstance(agent, FrontdeskAgent):
        return readings | dict.fromkeys(("served run", "interpreter", "libraries"), second.cpu)
    return readings | {
        "served run": (await run_script(agent, replace(script, served_requests=10 // size_divisor))).cpu,
        "interpreter": await measure_process_cpu(agent, "python", "-c", ""),
        "libraries": await measure_process_cpu(agent, *_IMPORT_COMMAND),
    }


async def measure_commands(agent, size_divisor):
    await run_script(agent, Script(1, edits=True))
    config = ("--config", agent.directory / "frontdesk.toml")
    commands = {"--help": (), "tickets": config, "show": (1, *config)}
    readings = {
        name: median([await measure_process_cpu(agent, "frontdesk", name, *arguments) for _ in range(3)])
        for name, arguments in commands.items()
    }
    if isinstance(agent, ReleasedFrontdeskAgent):
        return readings | {"libraries": readings["tickets"]}
    import_command = (*_IMPORT_COMMAND, "pydantic", "sqlalchemy.dialects.sqlite", "sqlite3", "typer")
    return readings | {"libraries": median([await measure_process_cpu(agent, *import_command) for _ in range(3)])}


async def measure_profile(agent, size_divisor):
    script, output_file = Script(1, "responses", command=_SHELL_COMMAND), agent.directory / "profile"
    await run_script(agent, script)
    agent.cli_command = ("python", LAUNCHER_DIRECTORY / "profile_imports.py", output_file)
    tree_seconds = (await run_script(agent, script)).cpu
    run_readings = parse_profile(output_file.read_text(), "run", tree_seconds)
    await measure_process_cpu(agent, *agent.cli_command, "tickets", "--config", agent.directory / "frontdesk.toml")
    return run_readings | parse_profile(output_file.read_text(), "tickets")


class Round(NamedTuple):
    measure: Callable
    repeat_count: int
    agent_classes: tuple
    """The agents, which alternate so that a machine slowdown affects all of them."""


ROUNDS = {
    "steps": Round(measure_steps, 7, (FrontdeskAgent, MiniSweAgent)),
    "shell_steps": Round(measure_shell_steps, 7, (FrontdeskAgent, MiniSweAgent)),
    "startup": Round(measure_startup, 3, (FrontdeskAgent, MiniSweAgent)),
    "streaming": Round(measure_streaming, 3, (FrontdeskAgent, DeepSeekHarnessAgent)),
    "long_run": Round(measure_long_run, 3, (FrontdeskAgent,)),
    "concurrent_workers": Round(measure_concurrent_workers, 1, (FrontdeskAgent, MiniSweAgent)),
    "native_steps": Round(measure_native_steps, 5, (FrontdeskAgent, CodexAgent)),
    "native_startup": Round(measure_native_startup, 5, (FrontdeskAgent, CodexAgent)),
    "commands": Round(measure_commands, 5, (FrontdeskAgent, ReleasedFrontdeskAgent)),
    "profile": Round(measure_profile, 5, (FrontdeskAgent,)),
}


async def run_rounds(round_names, quick):
    """Run the rounds `round_names`, and return the values by reading name and agent name."""
    readings = defaultdict(lambda: defaultdict(list))
    for measure_round, repeat_count, agent_classes in map(ROUNDS.get, round_names):
        for agent_class in agent_classes * (1 if quick else repeat_count):
            with TemporaryDirectory(prefix="frontdesk-benchmark-") as directory:
                agent = agent_class(Path(directory, "agent"), make_repo(Path(directory, "repo"), FILES))
                for name, value in (await measure_round(agent, 10 if quick else 1)).items():
                    readings[name][agent_class.name].append(value)
                    print(f"{agent_class.name}, {name}: {value:.4g}", file=sys.stderr)
    return readings


def collect_median_readings(round_names, quick):
    """Install the agents of `round_names`, run those rounds without a network, and return each agent's medians."""
    for agent_class in dict.fromkeys(agent for name in round_names for agent in ROUNDS[name].agent_classes):
        agent_class.install()
    offline_prefix = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"]
    command = [*offline_prefix, sys.executable, "-m", __name__, json.dumps([round_names, quick])]
    process = subprocess.run(command, cwd=LAUNCHER_DIRECTORY.parents[1], stdout=subprocess.PIPE, check=True)
    return {
        name: {agent: median(values) for agent, values in values_by_agent.items()}
        for name, values_by_agent in json.loads(process.stdout).items()
    }


if __name__ == "__main__":
    print(json.dumps(asyncio.run(run_rounds(*json.loads(sys.argv[1])))))
