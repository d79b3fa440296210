import asyncio
import json

import pytest

from frontdesk.app.admin import tokens
from frontdesk.app.admin.backup import create_backup
from frontdesk.app.admin.restore import restore_backup
from frontdesk.app.settings import first_run, forms
from frontdesk.app.settings.fields import split_list
from frontdesk.app.settings.history import SettingsHistory
from frontdesk.core.errors import UsageError
from frontdesk.core.home import Home
from frontdesk.core.triggers import TriggerState
from frontdesk.runtime.settings_loader import parse_settings
from frontdesk.store import triggers
from tests.support.cli import run_frontdesk
from tests.support.waiting import async_wait_until

KEY = "sk-entered-0123456789abcdef"


async def send_json(site, method, path, headers=None, **body):
    """Send `body` to `path` under /api, and return the status with the decoded response."""
    response = await site.send_request(method, f"/api/{path}", headers, json=body or None)
    return response.status, await response.json()


async def patch_settings(site, path, values, **body):
    return await send_json(site, "PATCH", f"settings/{path}", values=values, **body)


def list_invalid_fields(problem):
    return [(error["field"], error["index"]) for error in problem["fields"]]


def edit_file(site, old, new):
    live_settings = site.desk.runtime.live_settings
    assert old in live_settings.path.read_text()
    live_settings.path.write_text(live_settings.path.read_text().replace(old, new))
    live_settings.reload()


async def submit_message(site, sender, *, addressed=True):
    message = {"id": sender, "thread": sender, "sender": sender, "text": "Fix add", "addressed": addressed}
    await site.desk.submit(*site.desk.sources["ops"].translate(message))


async def open_ticket_of_bob(site):
    await submit_message(site, "bob")
    await send_json(site, "POST", "triggers/1/allow", accept=True)
    await site.store.write(triggers.apply_dispositions, {1: triggers.TriggerDisposition(TriggerState.HELD, "")})
    assert (await send_json(site, "POST", "triggers/1/accept"))[0] == 200


async def test_form_writes_only_changed_values_and_applies_them(site, settings_file):
    original_text = settings_file.read_text()
    await patch_settings(site, "routing", {"routing.cool_down": "15", "routing.failover": True})
    assert settings_file.read_text() == original_text
    await patch_settings(site, "routing", {"routing.failover": False, "routing.cool_down": "2.5"})
    assert settings_file.read_text() == original_text + "\n[routing]\nfailover = false\ncool_down = 2.5\n"
    assert site.desk.runtime.settings.routing.cool_down == 2.5


async def test_every_form_accepts_its_own_values_without_a_change(site, settings_file):
    edit_file(site, '["alice"]', '["Smith, Alice"]')
    original_text = settings_file.read_text()
    for table in await site.get_json("/api/settings"):
        path = "/".join(filter(None, (table["section"], table["name"])))
        assert await patch_settings(site, path, table["values"]) == (200, {}), path
    assert settings_file.read_text() == original_text


async def test_form_keeps_crlf_line_endings(site, settings_file):
    settings_file.write_bytes(b"\xef\xbb\xbf" + settings_file.read_bytes().replace(b"\n", b"\r\n"))
    await patch_settings(site, "budgets", {"workers": 4})
    assert b"workers = 4  # enough for now\r\n" in settings_file.read_bytes()


async def test_invalid_values_are_reported_beside_their_fields(site, settings_file):
    original_text = settings_file.read_text()
    for path, values, expected in [
        (
            "routing",
            {"worker.fork_window": "21", "routing.cool_down": "nan"},
            {"worker.fork_window", "routing.cool_down"},
        ),
        (
            "routing",
            {"worker.fork_window": "many", "routing.strategy": "x"},
            {"worker.fork_window", "routing.strategy"},
        ),
        ("repos/calculator", {"branch": "fixed", "author": "nobody", "url": None}, {"branch", "author", "url"}),
        ("repos/calculator", {"url": "/no/such/directory"}, {"url"}),
        ("repos/calculator", {"toolchains": ["/"]}, {"toolchains"}),
        ("models/local/small", {"output_price": None}, {"output_price"}),
        ("sources/ops", {"repo": "calculater"}, {"repo"}),
        ("providers/local", {"base_url": None}, {"base_url"}),
    ]:
        status, problem = await patch_settings(site, path, values)
        assert (status, {error["field"] for error in problem["fields"]}) == (422, expected), problem
    assert settings_file.read_text() == original_text


@pytest.mark.parametrize("route", ["locl/large", "large"])
async def test_invalid_route_is_reported_with_its_index(site, route):
    _, problem = await patch_settings(site, "roles", {"roles.patch": ["local/small", route]})
    assert list_invalid_fields(problem) == [("roles.patch", 1)]


async def test_entry_removal_is_rejected_when_another_setting_uses_it(site, settings_file):
    await patch_settings(site, "sources/ops", {"repo": "calculator"})
    assert "sources.ops.repo" in (await send_json(site, "DELETE", "settings/repos/calculator"))[1]["error"]
    assert "roles.patch" in (await send_json(site, "DELETE", "settings/providers/local"))[1]["error"]
    await patch_settings(site, "roles", {"roles.patch": []})
    assert 'models."local/small"' in (await send_json(site, "DELETE", "settings/providers/local"))[1]["error"]
    await send_json(site, "DELETE", "settings/models/local/small")
    assert (await send_json(site, "DELETE", "settings/providers/local"))[0] == 200
    assert "providers.local" not in settings_file.read_text()
    assert "# Cheap first.\n[roles]" in settings_file.read_text()


async def test_price_is_rejected_when_its_provider_is_unknown(site):
    values = {"input_price": 1, "output_price": 2}
    _, problem = await send_json(site, "POST", "settings/models", name="locl/large", values=values)
    assert list_invalid_fields(problem) == [("name", None)]


async def test_repeated_addition_succeeds_only_with_the_same_values(site):
    body = {"name": "local/large", "values": {"input_price": "3", "output_price": "9"}}
    assert [(await send_json(site, "POST", "settings/models", **body))[0] for _ in range(2)] == [200, 200]
    body["values"]["input_price"] = "4"
    assert list_invalid_fields((await send_json(site, "POST", "settings/models", **body))[1]) == [("name", None)]
    assert site.desk.runtime.settings.models["local/large"].input_price == 3


async def test_schedule_and_its_job_can_be_added(site):
    await send_json(site, "POST", "settings/sources", name="nightly", type="schedule")
    await send_json(site, "POST", "settings/jobs", name="nightly/lint", values={"cron": "0 3 * * *", "text": "Lint"})
    assert site.desk.runtime.settings.sources["nightly"].jobs["lint"].cron == "0 3 * * *"
    assert "nightly/lint" in await site.get_text("/settings/sources")


async def test_each_source_type_has_a_form(site):
    for source_type in forms.list_addable_source_types():
        assert 'data-field="allow"' in await site.get_text(f"/settings/sources?add={source_type}")


async def test_forge_login_is_rejected_when_written_as_a_mention(site):
    values = {"repos": "acme/shop", "allow": "@write, @alice"}
    _, problem = await send_json(site, "POST", "settings/sources", name="hub", type="github", values=values)
    assert problem["error"].startswith("allow: @alice matches nobody")


@pytest.mark.parametrize(
    "values",
    [
        {"key_env": "sk-pasted-0123456789"},
        {"key_env": "gsk_pasted0123456789"},
        {"base_url": "http://me:pasted0123456789@127.0.0.1:1/v1"},
        {"base_url": "http://127.0.0.1:1/v1?key=pasted0123456789"},
    ],
)
async def test_secret_in_another_field_is_neither_saved_nor_shown(site, settings_file, values):
    original_text = settings_file.read_text()
    status, problem = await patch_settings(site, "providers/local", values)
    assert status == 422
    assert "pasted" not in json.dumps(problem)
    assert settings_file.read_text() == original_text
    pages = await site.get_text("/settings/providers") + await site.get_text("/settings/sources")
    assert "LOCAL_KEY" in pages and "the-key-of" not in pages and "the-token-of" not in pages


async def test_stored_key_is_only_in_its_private_file(site, home):
    await patch_settings(site, "providers/local", {}, secrets={"key_env": f" {KEY}\n"})
    (key_file,) = [path for path in home.root.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]
    assert (key_file.parent, key_file.stat().st_mode & 0o777) == (home.secrets_directory, 0o600)
    for path in ("/settings/providers", "/settings/history", "/setup", "/api/settings", "/api/settings-history"):
        assert KEY not in await site.get_text(path)


async def test_stored_key_is_deleted_when_replaced_or_removed(site, home):
    for key in (KEY, f"{KEY}2"):
        await patch_settings(site, "providers/local", {}, secrets={"key_env": key})
    assert [path.read_text() for path in home.secrets_directory.iterdir()] == [f"{KEY}2"]
    await patch_settings(site, "providers/local", {"key_env": None})
    assert list(home.secrets_directory.iterdir()) == []


async def test_stored_key_reaches_a_new_address_only_when_entered_again(site, model):
    await patch_settings(site, "providers/local", {}, secrets={"key_env": KEY})
    variable, url = site.desk.runtime.settings.providers["local"].key_env, f"{model.url}/other"
    reply_values = {"reply_url": url, "reply_token_env": variable}
    for (_, problem), key in [
        (await patch_settings(site, "providers/local", {"base_url": url}), "key_env"),
        (
            await send_json(
                site, "POST", "settings/providers", name="b", values={"base_url": url, "key_env": variable}
            ),
            "key_env",
        ),
        (await patch_settings(site, "sources/ops", reply_values), "reply_token_env"),
    ]:
        assert list_invalid_fields(problem) == [(key, None)]
    assert (await patch_settings(site, "providers/local", {"base_url": url}, secrets={"key_env": KEY}))[0] == 200


def test_stored_key_is_rejected_as_a_setup_secret(home):
    with pytest.raises(UsageError, match="cannot enter a sandbox"):
        parse_settings('[repos.a]\nurl = "a"\nsetup_secrets = ["FRONTDESK_STORED_0A"]', home.settings_file)


async def test_environment_key_reaches_a_new_address_only_when_that_address_is_confirmed(site, model):
    values = {"base_url": f"{model.url}/other"}
    status, problem = await patch_settings(site, "providers/local", values)
    assert (status, problem["warnings"]) == (409, [f"The secret in LOCAL_KEY will be sent to {model.url}/other."])
    confirmation = problem["confirmation"]
    assert (await patch_settings(site, "providers/local", {"base_url": f"{model.url}/x"}, confirm=confirmation))[
        0
    ] == 409
    assert (await patch_settings(site, "providers/local", {"key_env": "OPS_TOKEN"}))[0] == 409
    assert site.desk.runtime.settings.providers["local"].base_url == model.url
    assert (await patch_settings(site, "providers/local", values, confirm=confirmation))[0] == 200


@pytest.mark.parametrize(
    "text",
    ["alice; bob", "alice bob", "alice，bob", "alice、bob；", "alice\r\nbob\n", '["alice", "bob"]', "alice,bob,alice"],
)
def test_list_is_split_at_common_separators(text):
    assert split_list(text) == ["alice", "bob"]


def test_list_keeps_quoted_and_bracketed_items():
    assert split_list('"Smith, Alice", dependabot[bot], o\'neil') == ["Smith, Alice", "dependabot[bot]", "o'neil"]


async def test_change_needs_confirmation_when_a_ticket_would_end(site):
    await open_ticket_of_bob(site)
    assert (await patch_settings(site, "sources/ops", {"allow": "bob; carol"}))[0] == 200
    for (status, problem), effect in [
        (await patch_settings(site, "sources/ops", {"allow": "carol"}), "will stop"),
        (await patch_settings(site, "repos/calculator", {"allow": "carol"}), "will stop"),
        (await send_json(site, "DELETE", "settings/sources/ops"), "will stop"),
        (await send_json(site, "DELETE", "settings/repos/calculator"), "will fail"),
    ]:
        assert status == 409
        assert problem["warnings"][0].startswith(f"Ticket #1 of bob (Fix add) {effect}")
    assert site.desk.runtime.settings.sources["ops"].allow == ("bob", "carol")


async def test_concurrent_list_edits_are_merged(site):
    edits = [["alice", f"user{index}"] for index in range(5)] + [[]]
    await asyncio.gather(*(patch_settings(site, "sources/ops", {"allow": x}, base={"allow": ["alice"]}) for x in edits))
    assert sorted(site.desk.runtime.settings.sources["ops"].allow) == [f"user{index}" for index in range(5)]


async def test_stale_edit_conflicts_only_in_the_same_field(site):
    (table,) = [table for table in await site.get_json("/api/settings") if table["name"] == "ops"]
    edit_file(site, "Reports of bugs", "Crashes")
    status, problem = await patch_settings(site, "sources/ops", {"watch": "Typos"}, base=table["values"])
    assert (status, problem["current"]) == (409, {"watch": "Crashes"})
    assert (await send_json(site, "DELETE", f"settings/sources/ops?version={table['version']}"))[0] == 409
    await patch_settings(site, "sources/ops", table["values"] | {"contact": "Dana"}, base=table["values"])
    source = site.desk.runtime.settings.sources["ops"]
    assert (source.watch, source.contact) == ("Crashes", "Dana")


async def test_history_names_the_author_of_each_kind_of_change(site):
    token = await tokens.issue_token(site.desk.runtime, tokens.TokenOwner("dana", is_admin=True))
    await send_json(site, "PATCH", "settings/budgets", site.session_headers, values={"workers": 4})
    edit_file(site, "workers = 4", "workers = 5")
    await send_json(site, "PATCH", "settings/budgets", {"Authorization": f"Bearer {token}"}, values={"workers": 6})
    await asyncio.to_thread(run_frontdesk, "allow", "erin", "--source", "ops")
    changes = await site.get_json("/api/settings-history")
    login = (await tokens.authenticate_token(site.desk.runtime, site.token)).name
    assert [change["interface"] for change in changes] == ["cli", "api", "file", "dashboard", "file"]
    assert [change["author"] for change in changes[1:]] == ["dana", None, login, None]
    assert changes[0]["author"] and changes[0]["summary"] == "Allowed erin on ops"
    assert "-workers = 4  # enough for now\n+workers = 5" in changes[2]["diff"]


async def test_history_omits_secrets_that_the_file_held(site, home, repo):
    edit_file(site, str(repo), "http://me:short@127.0.0.1:1/shop.git")
    edit_file(site, "LOCAL_KEY", "gsk_pasted0123456789abcdef")
    assert "shop.git" in await site.get_text("/api/settings-history")
    recorded = "".join(path.read_text() for path in home.settings_history_directory.rglob("*.json"))
    for text in (recorded, await site.get_text("/settings/repos")):
        assert "me:short" not in text and "pasted" not in text


async def test_member_token_cannot_read_or_change_settings(site):
    headers = {"Authorization": f"Bearer {await tokens.issue_token(site.desk.runtime, tokens.TokenOwner('bob'))}"}
    for route in (
        "GET /api/settings", "GET /api/settings-history", "PATCH /api/settings/budgets", "POST /api/settings/repos",
        "DELETE /api/settings/sources/ops", "POST /api/setup/model", "POST /api/doctor", "POST /api/triggers/1/allow",
        "GET /setup", "GET /settings/history", "GET /settings/sources",
    ):  # fmt: skip
        assert (await site.send_request(*route.split(), headers)).status == 403, route
    for path in ("/settings", "/setup"):
        assert "frontdesk token add NAME --admin" in await (await site.send_request("GET", path, headers)).text()
    assert "Only an admin token" in await site.get_text("/settings", headers)


async def test_second_token_is_refused_when_its_role_or_spelling_differs(site):
    runtime = site.desk.runtime
    old_token = await tokens.issue_token(runtime, tokens.TokenOwner("carol", read_only=True))
    for owner in (tokens.TokenOwner("carol"), tokens.TokenOwner("Carol", read_only=True)):
        with pytest.raises(UsageError, match="already has a token with the role read-only"):
            await tokens.issue_token(runtime, owner)
    token = await tokens.issue_token(runtime, tokens.TokenOwner("carol", is_admin=True), replaces_tokens=True)
    assert (await tokens.authenticate_token(runtime, token)).role == "admin"
    assert await tokens.authenticate_token(runtime, old_token) is None


async def test_token_file_of_an_earlier_version_becomes_admin(site, home):
    token = await tokens.issue_token(site.desk.runtime, tokens.TokenOwner("owner"))
    (home.root / "token").write_text(token)
    assert await tokens.get_or_create_dashboard_token(site.desk.runtime) == token
    assert (await tokens.authenticate_token(site.desk.runtime, token)).is_admin


async def test_unaddressed_message_cannot_be_accepted_with_its_sender(site):
    await submit_message(site, "bob", addressed=False)
    assert (await send_json(site, "POST", "triggers/1/allow", accept=True))[0] == 409
    assert site.desk.runtime.settings.sources["ops"].allow == ("alice",)
    assert (await send_json(site, "POST", "triggers/1/allow"))[0] == 200
    assert site.desk.runtime.settings.sources["ops"].allow == ("alice", "bob")
    assert (await site.store.read(triggers.get, 1)).state is TriggerState.DROPPED


async def test_model_step_requires_the_key_of_a_preset(site):
    _, problem = await send_json(site, "POST", "setup/model", provider="deepseek", model="deepseek-flash")
    assert list_invalid_fields(problem) == [("key_env", None)]


async def test_doctor_run_can_be_stopped(site):
    await patch_settings(site, "repos/calculator", {"check": "sleep 600"})
    await send_json(site, "POST", "doctor", repo="calculator")

    async def is_check_running():
        return "sleep 600" in (await site.get_json("/api/doctor"))["step"]

    await async_wait_until(is_check_running, interval_seconds=0.2)
    await send_json(site, "POST", "doctor/stop")
    diagnostics = await site.get_json("/api/doctor")
    assert (diagnostics["step"], diagnostics["findings"][-1]["ok"]) == (None, False)


async def test_model_step_keeps_other_routes_and_reports_a_concurrent_change(site, model):
    version = first_run.compute_model_version(site.desk.runtime.settings)
    await patch_settings(site, "roles", {"roles.escalate": ["deepseek/deepseek-v4-pro"]})
    body = {"provider": "local", "model": "tiny", "base_url": model.url}
    status, problem = await send_json(site, "POST", "setup/model", **body, version=version)
    assert status == 409
    await send_json(site, "POST", "setup/model", **body, **problem["current"])
    roles = site.desk.runtime.settings.roles
    assert (roles.patch, roles.escalate) == (("local/tiny", "local/large"), ("deepseek/deepseek-v4-pro",))


async def test_text_stays_usable_when_it_was_pasted_as_a_key_by_mistake(site, model):
    status, _ = await patch_settings(site, "providers/local", {}, secrets={"key_env": model.url})
    assert status == 422
    assert model.url in await site.get_text("/settings/providers")


async def test_backup_has_the_history_and_no_stored_key(site, tmp_path):
    await patch_settings(site, "providers/local", {}, secrets={"key_env": KEY})
    await create_backup(site.desk.runtime, tmp_path / "backup.tar.gz")
    restored = Home(tmp_path / "restored")
    await restore_backup(restored, tmp_path / "backup.tar.gz", replace_data=False, resume=True)
    (change,) = SettingsHistory(restored, restored.settings_file).list_changes(None, 1)
    assert change.summary == "Changed providers.local"
    assert not [path for path in restored.root.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]


async def test_missing_stored_secret_is_named_with_its_fix(site):
    edit_file(site, "LOCAL_KEY", "FRONTDESK_STORED_0123456789AB")
    with pytest.raises(UsageError, match=r"stored secret \w+ is not on this machine: paste it again"):
        site.desk.runtime.models.get_default_route()
