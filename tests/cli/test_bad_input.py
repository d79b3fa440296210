"""Bad input gets one clear line and the right exit code."""

from types import SimpleNamespace

import pytest

from frontdesk.testing.model import ScriptedTurn, make_finish_turn
from tests.support.cli import run_frontdesk, run_frontdesk_json, write_settings
from tests.support.programs import find_free_port
from tests.support.repos import run_git
from tests.support.turns import FIX_TURN, get_text_since_last_reply

pytestmark = pytest.mark.usefixtures("settings")


def get_usage_error(*arguments, cwd=None):
    process = run_frontdesk(*arguments, cwd=cwd)
    assert (process.returncode, process.stdout, process.stderr.count("\n")) == (2, "", 1), process.stderr
    return process.stderr


def test_run_names_key_variable_when_no_key_is_set(repo, settings):
    settings.unlink()
    assert "ANTHROPIC_API_KEY" in get_usage_error("run", "Fix it", cwd=repo)
    assert run_frontdesk_json("tickets") == []


def test_run_exits_2_when_directory_is_not_a_repository(tmp_path):
    assert "not a git repository" in get_usage_error("run", "Fix it", cwd=tmp_path)


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        (["run", " "], "Say what to do"),
        (["run", "Fix it", "--model", "lokal/small"], "lokal"),
        (["run", "Fix it", "--repo", "nowhere"], "nowhere"),
        (["run", "Fix it", "--max-cost", "nan"], "--max-cost"),
        (["run", "Fix it", "--paths", "../x"], "relative"),
        (["run", "Fix it", "--config", "missing.toml"], "missing.toml"),
        (["show", "7"], "no Ticket 7"),
        (["approve", "9" * 30], "no Ticket"),
    ],
)
def test_command_exits_2_when_usage_is_invalid(repo, arguments, expected_error):
    assert expected_error in get_usage_error(*arguments, cwd=repo)


def test_run_suggests_key_when_setting_is_misspelled(repo, settings):
    settings.write_text("[budget]\nmax_stpes = 3\n")
    assert "budget.max_stpes (did you mean 'max_steps'?)" in get_usage_error("run", "Fix it", cwd=repo)


def test_run_exits_2_when_provider_rejects_model(repo, model):
    model.set_script(lambda _: ScriptedTurn("The model `small` does not exist", status_code=404))
    process = run_frontdesk("run", "Fix it", cwd=repo)
    assert process.returncode == 2 and "local/small" in process.stdout


def test_run_fails_and_can_resume_when_provider_is_down(repo, home, model):
    write_settings(
        home,
        SimpleNamespace(url=f"http://127.0.0.1:{find_free_port()}/v1"),
        "[routing]\nretry_wait = 0\noutage_minutes = 0",
    )
    assert run_frontdesk("run", "Fix it", cwd=repo).returncode == 1
    write_settings(home, model)
    model.set_script([FIX_TURN, make_finish_turn()])
    assert run_frontdesk_json("resume", 1)["status"] == "ok"


def test_tool_call_returns_error_to_model_when_arguments_are_malformed_or_truncated(repo, model):
    truncated_turn = ScriptedTurn(tool_calls=(("shell", '{"command": "touch ran"}'),), finish_reason="length")
    model.set_script([ScriptedTurn(tool_calls=(("edit", '{"path": '),)), truncated_turn, FIX_TURN, make_finish_turn()])
    result = run_frontdesk_json("run", "Fix it", cwd=repo)
    assert [artifact["path"] for artifact in result["artifacts"]] == ["calculator.py"]
    assert "JSON" in get_text_since_last_reply(model.requests[1])


def test_run_exits_2_when_argument_is_not_utf_8(repo):
    process = run_frontdesk("run", "Fix it", "--check", "caf\udce9", cwd=repo)
    assert process.returncode == 2 and "not UTF-8" in process.stderr


def test_json_output_is_utf_8_when_locale_is_ascii(repo, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert "Café" in run_frontdesk("run", "Café", cwd=repo).stderr
    assert "Café" in run_frontdesk("tickets", "--json").stdout


def test_run_exits_2_when_repository_has_no_commits(tmp_path):
    run_git(tmp_path, "init", "-q")
    assert "no commits" in get_usage_error("run", "Fix it", cwd=tmp_path)
