"""Runs commands with the test runner adapters in a real sandbox."""

import sys
from itertools import count
from textwrap import dedent

from frontdesk.core.ports.sandbox import SandboxSpec
from frontdesk.core.settings.sandbox import SandboxSettings
from frontdesk.proof.runners import prepare_adapter_mounts, run_with_adapters
from frontdesk.sandbox.provider import LocalSandboxProvider
from tests.support.sandboxes import write_executables


class RunnerHarness:
    """Opens a new sandbox on a new checkout for each run."""

    def __init__(self, home, directory):
        self._provider = LocalSandboxProvider(home)
        self._directories = (directory / f"run-{index}" for index in count())

    def open_sandbox(self, files, *, toolchains=(), env=None, image=None):
        directory = next(self._directories)
        write_executables(directory / "checkout", {path: dedent(text).lstrip("\n") for path, text in files.items()})
        settings = SandboxSettings(toolchains=[*map(str, toolchains), sys.prefix], env=env or {}, image=image)
        mounts = prepare_adapter_mounts()
        return self._provider.open(
            SandboxSpec(directory / "checkout", directory / "state", settings, package_mounts=mounts)
        )

    async def run_command(self, files, command, *, toolchains=(), env=None, timeout_seconds=170, **options):
        async with self.open_sandbox(files, toolchains=toolchains, env=env) as sandbox:
            return await run_with_adapters(sandbox, command, timeout_seconds=timeout_seconds, **options)


def get_outcomes(run):
    """Return the outcomes in the report of `run` by case label."""
    assert run.report, run.result.output.head
    return {str(case.id): case.outcome.value for case in run.report.cases}


def get_message(run, name):
    return next(case.message for case in run.report.cases if case.id.name == name)
