"""The cost and the isolation of the adapters' installation."""

import pytest

from frontdesk.core.errors import InfrastructureError
from frontdesk.core.ports.sandbox import FileAccessError
from frontdesk.proof.runners import CaseId, Selection, run_with_adapters
from tests.support.podman import use_podman
from tests.support.runners import get_outcomes

FILES = {"test_a.py": "import unittest\n\nclass Case(unittest.TestCase):\n    def test_one(self): pass\n"}
OUTCOMES = {"test_a.py::Case::test_one": "passed"}


async def test_run_with_adapters_adds_at_most_three_processes(harness):
    async def get_new_pid():
        return int((await sandbox.run("echo $$", timeout_seconds=60)).output.head)

    async with harness.open_sandbox(FILES) as sandbox:
        first_pid, second_pid = await get_new_pid(), await get_new_pid()
        await run_with_adapters(sandbox, "echo $$", timeout_seconds=60, selection=Selection(files=["test_a.py"]))
        third_pid = await get_new_pid()
    # The sandbox has its own PID namespace. The processes are mkdir, chmod and the script that collects the output.
    assert (third_pid - second_pid) - 2 * (second_pid - first_pid) <= 3


async def test_adapter_code_is_read_only(harness):
    run = await harness.run_command(FILES, 'echo >> "$PYTHONPATH/sitecustomize.py"')
    assert "Read-only file system" in run.result.output.head


async def test_later_run_is_unaffected_when_run_directory_was_modified(harness):
    async with harness.open_sandbox(FILES) as sandbox:
        command = 'cd "$FRONTDESK_RUNNER_DIRECTORY" && echo {} > selection.json && echo exit > bin/python'
        await run_with_adapters(sandbox, command, timeout_seconds=60)
        assert get_outcomes(await run_with_adapters(sandbox, "python -m unittest", timeout_seconds=60)) == OUTCOMES


async def test_report_is_incomplete_when_run_directory_was_deleted(harness):
    run = await harness.run_command(FILES, 'python -m unittest && rm -r "$FRONTDESK_RUNNER_DIRECTORY"')
    assert "deleted" in run.report.incomplete_reason


@pytest.mark.parametrize(("command", "expected_output"), [("python -m unittest", "OK"), ("node --test", "pass 1")])
async def test_tests_still_run_when_run_directory_was_deleted_first(harness, command, expected_output):
    files = FILES | {"a.test.js": 'require("node:test")("one", () => {});'}
    run = await harness.run_command(files, f'rm -r "$FRONTDESK_RUNNER_DIRECTORY" && hash -r && {command}')
    assert (run.result.exit_code, run.report.is_complete) == (0, False)
    assert expected_output in run.result.output.head


async def test_run_raises_infrastructure_error_when_run_directory_cannot_be_created(harness):
    async with harness.open_sandbox(FILES) as sandbox:
        await sandbox.run("chmod a-w /tmp", timeout_seconds=60)
        with pytest.raises(InfrastructureError, match=r"cannot be installed.*Permission denied"):
            await run_with_adapters(sandbox, "true", timeout_seconds=60)


async def test_selection_applies_when_longer_than_a_command(harness):
    cases = [CaseId("test_a.py", "Case", name) for name in ("test_one", *(f"it's {index}" for index in range(30_000)))]
    files = FILES | {"test_b.py": FILES["test_a.py"]}
    assert get_outcomes(await harness.run_command(files, "python -m unittest", selection=Selection(cases))) == OUTCOMES


async def test_shim_preserves_variables_with_common_names(harness):
    env = dict.fromkeys(["name", "directory", "program", "entry"], "kept")
    files = {"show.py": f"import os; print(*map(os.environ.get, {list(env)}))"}
    run = await harness.run_command(files, "python show.py", env=env)
    assert run.result.output.head.splitlines()[-1] == "kept kept kept kept"


@pytest.mark.parametrize("script", ["printf 12345", "printf 1; false", "printf 1; exit"])
async def test_internal_script_raises_when_it_fails_or_exceeds_max_bytes(harness, script):
    async with harness.open_sandbox(FILES) as sandbox:
        assert await sandbox.run_internal_script("printf 1234", max_bytes=4) == b"1234"
        with pytest.raises(FileAccessError):
            await sandbox.run_internal_script(script, max_bytes=4)


@pytest.mark.services
async def test_records_are_collected_when_sandbox_is_a_container(harness, monkeypatch):
    records = '{"type":"start","runner":"script"}\n{"type":"end","is_complete":true}'
    command = (
        f"test -f \"$PYTHONPATH/sitecustomize.py\" && echo '{records}' > $FRONTDESK_RUNNER_DIRECTORY/output/1.jsonl"
    )
    async with harness.open_sandbox(FILES, image=use_podman(monkeypatch, "git")) as sandbox:
        run = await run_with_adapters(sandbox, command, timeout_seconds=60, selection=Selection(files=["test_a.py"]))
    assert (run.report.runners, run.report.is_complete) == (("script",), True)
