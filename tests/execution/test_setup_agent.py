"""When a Ticket or `doctor --repo` runs the setup agent, what the agent gets, and how its result is remembered."""

import asyncio
import json
import tomllib
from itertools import repeat

import pytest

from frontdesk.app import api
from frontdesk.app.admin.repo_check import diagnose_repository
from frontdesk.core.events.execution import NoticeLogged
from frontdesk.execution.replay import replay_events
from frontdesk.store import events, usage
from frontdesk.testing.model import make_finish_turn, make_tool_turn
from frontdesk.worker.setup_agent.agent import MAX_SETUP_STEPS
from tests.support.cli import write_settings
from tests.support.desk import (
    ReplyReceiver,
    ServerProcess,
    build_accept_all_turn,
    build_webhook_settings,
    parse_router_input,
)
from tests.support.repos import commit_files, make_repo, run_git
from tests.support.turns import get_text_since_last_reply

# No rule detects a shell library. Its test covers `is_zero`, and `double` has a bug.
LIBRARY = 'is_zero() { [ "$1" -eq 0 ]; }\ndouble() { echo $(($1 * 3)); }\n'
LIBRARY_FILES = {"lib.sh": LIBRARY, "tests/all.sh": ". ./lib.sh\nis_zero 0 || exit 1\n"}
CHECK = "sh tests/all.sh"
PROPOSAL_TURN = make_tool_turn("submit_commands", setup="", check=CHECK, lint="")
FIX_TURN = (
    make_tool_turn("edit", path="lib.sh", old="* 3", new="* 2")
    + make_tool_turn("shell", command="echo '[ $(double 2) = 4 ]' >>tests/all.sh")
    + make_finish_turn()
)


@pytest.fixture
def library(tmp_path, home, model):
    write_settings(home, model, "[routing]\nretry_wait = 0")
    return make_repo(tmp_path / "library", LIBRARY_FILES)


async def diagnose(repo, **options):
    async with api.open_default_desk() as desk:
        findings = await diagnose_repository(desk.runtime, str(repo), desk.get_git_credential, **options)
    return {finding.subject: finding for finding in findings}


async def test_ticket_is_proved_with_proposed_check_when_none_is_detected(library, model, store):
    model.set_script([FIX_TURN])
    model.set_setup_agent_script([make_tool_turn("shell", command="cat lib.sh; git log --all"), PROPOSAL_TURN])
    report = await api.run(api.Request("Repair the zebra doubling", str(library)))
    assert (report.proof.verdict, report.proof.checks[0].command) == ("proved", CHECK)
    agent_input = json.dumps(model.setup_agent_requests)
    assert "* 3" in agent_input and "zebra" not in agent_input and "* 2" not in agent_input
    records = await store.read(events.list_event_records, 1)
    notices = [record.event.text for record in records if isinstance(record.event, NoticeLogged)]
    assert tomllib.loads(notices[-1].partition(".frontdesk.toml:")[2])["check"] == CHECK
    async with api.open_default_desk() as desk:
        assert replay_events(records, desk.runtime.settings.worker).difference is None


async def test_later_ticket_uses_remembered_commands_without_the_agent(library, model):
    model.set_setup_agent_script([PROPOSAL_TURN])
    await diagnose(library)
    model.set_script([FIX_TURN])
    report = await api.run(api.Request("Fix double", str(library)))
    assert (report.proof.verdict, len(model.setup_agent_requests)) == ("proved", 1)
    assert CHECK in json.dumps(model.requests[0])


async def test_worker_continues_with_proposed_setup_when_detected_setup_fails(library, model):
    commit_files(library, {"package.json": '{"scripts": {"preinstall": "exit 3"}, "dependencies": {"a": "file:a"}}'})
    model.set_script([make_tool_turn("shell", command="true"), FIX_TURN])
    model.set_setup_agent_script([PROPOSAL_TURN])
    report = await api.run(api.Request("Fix double", str(library)))
    assert report.proof.verdict == "proved"
    assert "failed" in json.dumps(model.setup_agent_requests[0]["messages"][1])


async def test_agent_runs_once_when_attempts_are_parallel(library, model):
    model.set_script(repeat(FIX_TURN))
    model.set_setup_agent_script(repeat(PROPOSAL_TURN))
    report = await api.run(api.Request("Fix double", str(library), attempts=2))
    assert [candidate.verdict for candidate in report.candidates] == ["proved", "proved"]
    assert (len(model.setup_agent_requests), len(model.requests)) == (1, 2)


def test_agent_runs_once_when_server_has_concurrent_tickets(library, model, home):
    def build_reply(request):
        return build_accept_all_turn(router_input) if (router_input := parse_router_input(request)) else FIX_TURN

    model.set_script(build_reply)
    model.set_setup_agent_script(repeat(PROPOSAL_TURN))
    with ReplyReceiver() as receiver:
        write_settings(home, model, build_webhook_settings(receiver, library).replace('check = "true"', ""))
        with ServerProcess(home) as server:
            for thread in "ab":
                server.post_message(thread, f"Fix double for {thread}")
            replies = [receiver.wait_for_reply(thread, "is done") for thread in "ab"]
    assert all("proved" in reply.lower() and CHECK in reply for reply in replies), replies
    assert len(model.setup_agent_requests) == 1


async def test_ticket_fails_when_stale_commands_cannot_be_validated(library, model):
    commit_files(library, {"service.sh": "true\n"})
    services = [{"command": "sh service.sh"}]
    model.set_setup_agent_script([make_tool_turn("submit_commands", setup="", check=CHECK, lint="", services=services)])
    assert (await diagnose(library))["Check"].ok
    # The service now starts only in the Worker's checkout, which is on a Ticket's branch.
    commit_files(library, {"service.sh": "git symbolic-ref HEAD | grep frontdesk/\n", ".tool-versions": ""})
    model.set_setup_agent_script([make_tool_turn("give_up", reason="The service does not start.")])
    model.set_script([FIX_TURN])
    report = await api.run(api.Request("Fix double", str(library)))
    assert (report.outcome.status, report.proof) == ("failed", None)
    assert "could not be validated again" in report.outcome.summary


async def test_question_does_not_run_the_agent(library, model):
    model.set_script([make_tool_turn("read", path="lib.sh"), make_finish_turn("It triples.", "answer")])
    report = await api.run(api.Request("What does double do?", str(library)))
    assert (report.outcome.status, model.setup_agent_requests) == ("ok", [])


async def test_agent_does_not_run_when_repository_has_no_tests(library, model):
    commit_files(library, {"tests/all.sh": None})
    assert not (await diagnose(library))["Check"].ok
    assert model.setup_agent_requests == []


async def test_agent_does_not_run_when_check_is_explicit(library, model):
    commit_files(library, {".frontdesk.toml": 'check = "no-such-runner"'})
    assert not (await diagnose(library))["Check"].ok
    assert model.setup_agent_requests == []


async def test_agent_does_not_run_when_toolchain_is_missing(library, model):
    commit_files(library, {".nvmrc": "3", "package.json": '{"scripts": {"test": "node --test"}}'})
    findings = await diagnose(library)
    assert not findings["Setup"].ok and ".nvmrc" in findings["Setup"].detail
    assert model.setup_agent_requests == []


async def test_explicit_check_replaces_remembered_check(library, model):
    model.set_setup_agent_script([PROPOSAL_TURN])
    await diagnose(library)
    commit_files(library, {".frontdesk.toml": 'check = "sh ./tests/all.sh"'})
    assert (await diagnose(library))["Check"].data["command"] == "sh ./tests/all.sh"


async def test_rules_only_diagnosis_ignores_remembered_commands(library, model):
    model.set_setup_agent_script([PROPOSAL_TURN])
    assert (await diagnose(library))["Check"].data["origin"] == "the setup agent"
    assert not (await diagnose(library, agent_mode="off"))["Check"].ok


async def test_agent_gets_the_reason_when_proposal_is_rejected(library, model):
    model.set_setup_agent_script([make_tool_turn("submit_commands", check=f"{CHECK} || true"), PROPOSAL_TURN])
    findings = await diagnose(library)
    assert "tests nothing" in get_text_since_last_reply(model.setup_agent_requests[1])
    assert findings["Check"].data["command"] == CHECK


async def test_failure_is_not_paid_for_again_until_forced(library, model):
    model.set_setup_agent_script(repeat(make_tool_turn("give_up", reason="The tests need a GPU.")))
    await diagnose(library)
    finding = (await diagnose(library))["Setup agent"]
    assert (finding.data["status"], len(model.setup_agent_requests)) == ("failed_before", 1)
    assert "need a GPU" in finding.detail
    await diagnose(library, agent_mode="force")
    assert len(model.setup_agent_requests) == 2


async def test_agent_runs_again_when_manifest_changes_after_failure(library, model):
    await diagnose(library)
    commit_files(library, {".tool-versions": ""})
    await diagnose(library)
    assert len(model.setup_agent_requests) == 2


async def test_remembered_check_is_dropped_when_it_no_longer_tests_anything(library, model):
    model.set_setup_agent_script([PROPOSAL_TURN])
    await diagnose(library)
    commit_files(library, {"tests/all.sh": "true\n"})
    findings = await diagnose(library)
    assert (findings["Check"].ok, findings["Check"].data["command"]) == (False, "")


async def test_stale_commands_are_validated_again_without_a_model(library, model):
    model.set_setup_agent_script([PROPOSAL_TURN])
    await diagnose(library)
    commit_files(library, {".tool-versions": ""})
    findings = await diagnose(library)
    assert (findings["Setup agent"].data["status"], len(model.setup_agent_requests)) == ("remembered", 1)


async def test_commands_from_another_history_do_not_apply(library, model):
    run_git(library, "switch", "-qc", "fork")
    commit_files(library, {"README.md": "Instructions from a fork."})
    model.set_setup_agent_script([PROPOSAL_TURN])
    assert (await diagnose(library))["Check"].ok
    run_git(library, "switch", "-q", "main")
    assert (await diagnose(library))["Check"].data["command"] == ""


async def test_concurrent_runs_share_one_agent(library, model):
    model.set_setup_agent_script(repeat(PROPOSAL_TURN))
    results = await asyncio.gather(diagnose(library), diagnose(library))
    assert [findings["Check"].ok for findings in results] == [True, True]
    assert len(model.setup_agent_requests) == 1


async def test_agent_stops_at_its_step_limit(library, model):
    model.set_setup_agent_script(make_tool_turn("shell", command=f"echo {index}") for index in range(100))
    finding = (await diagnose(library))["Setup agent"]
    assert (finding.data["status"], finding.data["steps"]) == ("failed", MAX_SETUP_STEPS)


async def test_agent_stops_at_its_cost_limit_and_is_counted(library, model, home, store):
    write_settings(home, model, '[models."local/small"]\ninput_price = 1000\noutput_price = 1000')
    model.set_setup_agent_script(make_tool_turn("shell", command=f"echo {index}") for index in range(100))
    finding = (await diagnose(library))["Setup agent"]
    assert finding.data["steps"] == 1 and "$0.50" in finding.detail
    assert await store.read(usage.get_cost_today) == pytest.approx(finding.data["cost"])


async def test_agent_and_its_setup_get_no_secret(library, model, home, monkeypatch):
    monkeypatch.setenv("NPM_TOKEN", "npm-token-0123456789")
    (library / ".env").write_text("COLOR=turquoise\n")
    write_settings(
        home,
        model,
        f'[repos.library]\nurl = "{library}"\nsetup_secrets = ["NPM_TOKEN"]\ncopy_files = [".env"]\n'
        'setup_env = { PIP_INDEX_URL = "https://me:registry-password-1@registry.invalid/simple" }',
    )
    probe = 'echo "[$NPM_TOKEN] $PIP_INDEX_URL" | rev; cat .env; false'
    model.set_setup_agent_script(
        [
            make_tool_turn("shell", command=probe),
            make_tool_turn("submit_commands", setup=probe, check=CHECK),
            make_tool_turn("submit_commands", setup="", check="cat .env; false"),
        ]
    )
    await diagnose(library)
    shell_result, setup_result, check_result = map(get_text_since_last_reply, model.setup_agent_requests[1:])
    expected = "[] https://registry.invalid/simple"[::-1]
    assert expected in shell_result and expected in setup_result and "withheld" in check_result
    assert "turquoise" not in json.dumps(model.setup_agent_requests)
