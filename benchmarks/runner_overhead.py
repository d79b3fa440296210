"""Measures the CPU time that the test runner adapters and changed-line coverage add to a CPU-bound test."""

import asyncio
import re
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.figures import Figure, run_benchmark
from frontdesk.core.home import Home
from frontdesk.core.ports.sandbox import SandboxSpec
from frontdesk.core.settings.sandbox import SandboxSettings
from frontdesk.proof.runners import Selection, prepare_adapter_mounts, run_with_adapters
from frontdesk.sandbox.provider import LocalSandboxProvider
from tests.support.programs import install_conda_packages

HEADINGS = ("Runner", "With adapter and coverage", "Plain", "Target")
METHOD = (
    "CPU time in the worst case, in which the changed lines are the suite's only hot loop. Each figure is the minimum "
    "of three runs in the sandbox."
)
FILES = {
    "hot.py": "def step(a, i):\n    if i % 3:\n        return (a * 31 + i) % 1000003\n    return a + 1\n",
    "test_hot.py": "import unittest, hot\nclass HotTest(unittest.TestCase):\n    def test_loop(self):\n"
    "        a = 0\n        for i in range(12_000_000): a = hot.step(a, i)\n",
    "hot.js": "exports.step = (a, i) => {\n  if (i % 3)\n    return (a * 31 + i) % 1000003;\n  return a + 1;\n};\n",
    "hot.test.js": "const { step } = require('./hot.js');\n"
    "require('node:test')('loop', () => { let a = 0; for (let i = 0; i < 3e8; i++) a = step(a, i); return a; });",
    "go.mod": "module hot\ngo 1.22\n",
    "hot.go": "package hot\nfunc Step(a, i int) int {\nif i%3 != 0 { return (a*31 + i) % 1000003 }\nreturn a + 1\n}\n",
    "hot_test.go": 'package hot\nimport "testing"\n'
    "func TestLoop(t *testing.T) { a := 0; for i := range 600000000 { a = Step(a, i) }; t.Log(a) }",
}
WORKLOADS = {
    "unittest, Python 3.15": ("python3.15 -m unittest", "hot.py", None),
    "unittest, Python 3.8": ("python3.8 -m unittest", "hot.py", None),
    "`go test`": ("go test -count=1", "hot.go", None),
    "node:test, by function": ("node --test", "hot.js", None),
    "node:test, by block": ("node --test", "hot.js", Selection(files=["hot.test.js"])),
}


def parse_cpu_seconds(result):
    return sum(map(float, re.search(r"CPU (\S+) (\S+)", result.output.head).groups()))


async def measure_workload(sandbox, repeat_count, command, path, selection):
    """Return the minimum CPU seconds of `command` without and with the adapters."""
    timed_command = f"TIMEFORMAT='CPU %U %S'; time {command}"
    plain_seconds, instrumented_seconds = [], []
    for _ in range(repeat_count):
        result = await sandbox.run(timed_command, timeout_seconds=300)
        assert result.exit_code == 0, result
        run = await run_with_adapters(
            sandbox, timed_command, timeout_seconds=300, selection=selection, coverage_lines={path: [2, 3, 4]}
        )
        assert run.coverage[path].covered, run
        plain_seconds.append(parse_cpu_seconds(result))
        instrumented_seconds.append(parse_cpu_seconds(run.result))
    return min(plain_seconds), min(instrumented_seconds)


async def measure_workloads(directory, repeat_count):
    bin_directories = [install_conda_packages("go", "go-nocgo"), install_conda_packages("python38", "python=3.8")]
    for name in ("home", "checkout"):
        (directory / name).mkdir()
    for name, text in FILES.items():
        (directory / "checkout" / name).write_text(text)
    spec = SandboxSpec(
        directory / "checkout",
        directory / "state",
        SandboxSettings(toolchains=[str(path.parent.resolve()) for path in bin_directories]),
        package_mounts=prepare_adapter_mounts(),
    )
    figures = []
    async with LocalSandboxProvider(Home(directory / "home")).open(spec) as sandbox:
        for name, workload in WORKLOADS.items():
            plain_seconds, seconds = await measure_workload(sandbox, repeat_count, *workload)
            value = f"{seconds:.2f} s ({seconds / plain_seconds:.2f} times)"
            figures.append(Figure(name, value, METHOD, f"{plain_seconds:.2f} s"))
    return figures


def measure_figures(options):
    with TemporaryDirectory() as directory:
        return asyncio.run(measure_workloads(Path(directory), 1 if options.quick else 3))


if __name__ == "__main__":
    run_benchmark(measure_figures)
