"""The settings, and the failures that need no real browser."""

import pytest
from pydantic import ValidationError

from frontdesk.app import api
from frontdesk.app.admin.preview_check import diagnose_browser
from frontdesk.core.errors import UsageError
from frontdesk.core.settings.preview import PreviewSettings
from frontdesk.core.settings.repos import RepoSettings
from frontdesk.preview.errors import PreviewError
from frontdesk.preview.web_app import start_web_app
from frontdesk.testing.model import make_finish_turn, make_tool_turn
from tests.support.cli import write_settings
from tests.support.preview import SERVER_COMMAND
from tests.support.repos import commit_files
from tests.support.sandboxes import write_executables
from tests.support.turns import FIX_TURN, get_text_since_last_reply

PREVIEW = {"command": SERVER_COMMAND, "port": 8000}


def list_tool_names(request):
    return [tool["function"]["name"] for tool in request["tools"]]


@pytest.mark.parametrize(
    "overrides",
    [
        {"command": " "},
        {"port": 0},
        {"width": 100_000},
        {"pages": {"home": "@example.com/"}},
        {"pages": {"": "/"}},
        {"pages": {f"page {index}": "/" for index in range(11)}},
    ],
)
def test_preview_setting_is_rejected_when_invalid(overrides):
    with pytest.raises(ValidationError, match=next(iter(overrides))):
        PreviewSettings(**PREVIEW | overrides)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [('browser = "/opt/chrome"', "may not set 'browser'"), ('preview.command = "x"', "invalid 'preview.port'")],
)
async def test_repository_file_error_names_the_key(workspace_harness, repo, text, expected_message):
    commit_files(repo, {".frontdesk.toml": text})
    with pytest.raises(UsageError, match=expected_message):
        await workspace_harness.prove_script(repo, "true")


async def test_screenshot_tool_is_absent_when_preview_is_unset(home, model, repo):
    write_settings(home, model)
    model.set_script([FIX_TURN + make_finish_turn()])
    report = await api.run(api.Request("Fix add", str(repo)))
    assert "screenshot" not in list_tool_names(model.requests[0]) + list_tool_names(model.verifier_requests[0])
    assert report.screenshots is None


async def test_commit_is_proved_with_install_hint_when_browser_is_missing(home, model, repo):
    write_settings(
        home,
        model,
        f'[repos.shop]\nurl = "{repo}"\nbrowser = "absent"\npreview = {{ command = "true", port = 8000 }}',
    )
    model.set_script([make_tool_turn("screenshot"), FIX_TURN + make_finish_turn()])
    report = await api.run(api.Request("Fix add", "shop"))
    assert (report.outcome.status, report.proof.verdict) == ("ok", "proved")
    assert "apt install chromium" in get_text_since_last_reply(model.requests[1])
    ((label, failure),) = report.screenshots.list_failures()
    assert label == "On the base and the commit"
    assert "`browser` names absent" in failure.message


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [("echo on $PORT; exit 3", "exited with code 3"), ("echo on $PORT; sleep 60", "did not listen on port 8000")],
)
async def test_app_failure_includes_output(workspace_harness, repo, defer_timeouts, command, expected_message):
    defer_timeouts("on 8000", command)
    async with workspace_harness.open_ticket_workspace(await workspace_harness.create_ticket(repo)) as workspace:
        settings = PreviewSettings(command=command, port=8000, timeout=1 if "sleep" in command else 60)
        with pytest.raises(PreviewError, match=expected_message) as raised:
            await start_web_app(await workspace.get_sandbox(), settings)
    assert raised.value.output == "on 8000"


@pytest.mark.parametrize(
    ("other_file", "expected_detail"), [("icudtl.dat", "libnss3 is missing"), ("notes.txt", "sandbox does not have")]
)
async def test_browser_directory_is_mounted_only_when_it_is_an_installation(
    workspace_harness, tmp_path, other_file, expected_detail
):
    write_executables(tmp_path / "opt", {"chrome": "#!/bin/sh\necho libnss3 is missing >&2", other_file: ""})
    settings = RepoSettings(url="/repos/shop", preview=PREVIEW, browser=str(tmp_path / "opt/chrome"))
    (finding,) = await diagnose_browser(workspace_harness.runtime, "Browser", settings)
    assert not finding.ok
    assert expected_detail in finding.detail
    assert "apt install chromium" in finding.fix
