import asyncio
import json
import re
import stat
import sys

import pytest

from frontdesk.app.admin import tokens
from frontdesk.core.errors import UsageError
from frontdesk.core.events.lifecycle import StageChanged
from frontdesk.store import events, triggers
from frontdesk.web.server import AUTHENTICATED_MODULES
from tests.support import history
from tests.support.site import open_dashboard
from tests.support.waiting import async_wait_until

WEBHOOK_HEADERS = {"Authorization": "Bearer the-token-of-the-webhook"}


def build_bearer_headers(token):
    return {"Authorization": f"Bearer {token}"}


async def test_every_route_requires_token_on_loopback(site):
    await site.store.write(history.create_working_ticket, text="a private title")
    routes = [route for module in AUTHENTICATED_MODULES for route in module.routes.routes]
    assert len(routes) > 30
    for route in routes:
        path = re.sub(r"\{.*?\}", "1", route.path)
        for headers in ({}, build_bearer_headers("fd_wrong")):
            response = await site.send_request(next(iter(route.methods)), path, headers)
            assert response.status == (200 if path == "/" else 401), path
            assert "private" not in await response.text()
    assert "Sign in" in await site.get_text("/", {})


async def test_login_url_sets_cookie_and_redirects_without_token(site):
    response = await site.send_request("GET", f"/tickets?stage=open&token={site.token}", {})
    assert (response.status, response.headers["Location"]) == (303, "/tickets?stage=open")
    cookie = response.headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie
    assert "Ask for new work" in await site.get_text("/", {"Cookie": cookie.partition(";")[0]})


@pytest.mark.parametrize(
    "return_path", ["//elsewhere.invalid", "/\\elsewhere.invalid", "https://elsewhere.invalid", "/\t/x.invalid"]
)
async def test_sign_in_redirect_stays_on_site(site, return_path):
    response = await site.send_request("POST", "/sign-in", {}, data={"token": site.login_url, "back": return_path})
    assert response.status == 303
    assert re.match(r"/[^/\\\t]", response.headers["Location"])


async def test_login_token_survives_restart_until_revoked(home):
    async with open_dashboard(home) as site:
        first_token = site.token
    async with open_dashboard(home) as site:
        assert site.token == first_token
        await tokens.revoke_tokens(site.desk.runtime, (await tokens.list_token_owners(site.desk.runtime))[0].name)
        assert (await site.send_request("GET", "/api/tickets")).status == 401
    async with open_dashboard(home) as site:
        assert site.token != first_token
    assert stat.S_IMODE((home.root / "token").stat().st_mode) == 0o600
    assert site.token.encode() not in home.database_file.read_bytes()


async def test_server_reports_error_when_port_is_in_use(site, home):
    with pytest.raises(UsageError, match=r"Cannot listen .* in use"):
        async with open_dashboard(home, port=int(site.url.rpartition(":")[2])):
            pass


async def test_mine_filter_matches_token_aliases(site):
    token = await tokens.issue_token(site.desk.runtime, tokens.TokenOwner("bob", aliases=("OU_Bob",)))
    await site.store.write(history.create_working_ticket)
    own_ticket_id = await site.store.write(history.create_working_ticket, sender=history.Person("ou_bob"))
    assert [ticket["id"] for ticket in await site.get_json("/api/tickets?mine=true", build_bearer_headers(token))] == [
        own_ticket_id
    ]


async def test_action_records_token_name(site):
    token = await tokens.issue_token(site.desk.runtime, tokens.TokenOwner("bob"))
    ticket_id = await site.store.write(history.create_working_ticket)
    await site.send_request("POST", f"/api/tickets/{ticket_id}/stop", build_bearer_headers(token))
    assert "bob" in (await site.store.read(events.get_latest_event, ticket_id, StageChanged)).reason


async def test_read_only_token_cannot_stop_ticket(site):
    token = await tokens.issue_token(site.desk.runtime, tokens.TokenOwner("prometheus", read_only=True))
    ticket_id = await site.store.write(history.create_working_ticket)
    assert (
        await site.send_request("POST", f"/api/tickets/{ticket_id}/stop", build_bearer_headers(token))
    ).status == 403
    assert (await site.get_json("/api/tickets", build_bearer_headers(token)))[0]["stage"] == "working"


async def test_event_stream_ends_when_token_is_revoked(site):
    token = await tokens.issue_token(site.desk.runtime, tokens.TokenOwner("bob"))
    async with site.http.get(f"{site.url}/events", headers=build_bearer_headers(token)) as stream, asyncio.timeout(20):
        assert b"changed" in await stream.content.readuntil(b"\n\n")
        await tokens.revoke_tokens(site.desk.runtime, "bob")
        await site.store.write(history.create_working_ticket)
        assert b"changed" not in await stream.content.read()


async def test_foreign_host_or_origin_is_rejected(site):
    ticket_id = await site.store.write(history.create_working_ticket)
    for headers in (
        site.session_headers | {"Host": "rebound.invalid", "Origin": "http://rebound.invalid"},
        site.session_headers | {"Origin": "http://elsewhere.invalid"},
        site.session_headers | {"Origin": "http://127.0.0.1:1"},
        site.session_headers | {"Origin": "null"},
        {"Cookie": site.session_headers["Cookie"]},
    ):
        assert (await site.send_request("POST", f"/api/tickets/{ticket_id}/stop", headers)).status == 403, headers
    assert (await site.send_request("POST", f"/api/tickets/{ticket_id}/stop", site.session_headers)).status == 200


async def test_public_url_is_allowed_and_sets_secure_cookie(site, settings_file):
    public_headers = site.session_headers | {"Host": "desk.example.com", "Origin": "https://desk.example.com"}
    assert (await site.send_request("GET", "/", public_headers)).status == 403
    settings_file.write_text('[web]\npublic_url = "https://desk.example.com"')
    site.desk.runtime.live_settings.reload()
    response = await site.send_request("POST", "/sign-in", public_headers, data={"token": site.token})
    assert "Secure" in response.headers["Set-Cookie"]


async def test_content_security_policy_forbids_inline_and_external_code(site):
    for path in ("/", "/nowhere", "/api/tickets", "/static/desk.js"):
        policy = (await site.send_request("GET", path)).headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy and "http" not in policy


async def test_webhook_accepts_any_host_and_requires_source_token(site):
    message = {"id": "1", "thread": "t", "sender": "alice", "text": "hello"}
    for headers, status in ((WEBHOOK_HEADERS, 202), (WEBHOOK_HEADERS, 202), (build_bearer_headers(site.token), 401)):
        response = await site.send_request("POST", "/hooks/ops", headers | {"Host": "hooks.example.com"}, json=message)
        assert response.status == status
    assert len(await site.store.read(triggers.list_triggers)) == 1


async def test_webhook_gets_400_when_body_is_not_json(site):
    assert (await site.send_request("POST", "/hooks/ops", WEBHOOK_HEADERS, data=b"{")).status == 400


async def test_webhook_gets_404_when_source_is_unknown_or_has_no_webhook(site):
    message = {"id": "1", "thread": "t", "sender": "alice", "text": "hello"}
    assert (await site.send_request("POST", "/hooks/other", WEBHOOK_HEADERS, json=message)).status == 404
    assert (await site.send_request("POST", "/hooks/web", WEBHOOK_HEADERS, json=message)).status == 404


async def test_oversized_webhook_body_is_rejected_while_streaming(site):
    reader, writer = await asyncio.open_connection("127.0.0.1", int(site.url.rpartition(":")[2]))
    writer.write(b"POST /hooks/ops HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n")
    writer.write((b"10000\r\n" + b"x" * 0x10000 + b"\r\n") * 17)  # The final chunk is never sent.
    assert b" 413 " in await asyncio.wait_for(reader.readline(), 20)
    writer.close()


async def test_oversized_api_body_is_rejected_with_limit(site):
    response = await site.send_request("POST", "/api/requests", json={"text": "x" * 3_000_000})
    assert (response.status, await response.json()) == (413, {"error": "The body is larger than the limit of 2 MiB."})


async def test_health_probe_returns_200_only_when_desk_is_running(home, site):
    assert (await site.send_request("GET", "/healthz", {})).status == 503
    async with open_dashboard(home, server_mode=True) as running_site:

        async def is_healthy():
            return (await running_site.send_request("GET", "/healthz", {"Host": "probe.internal"})).status == 200

        await async_wait_until(is_healthy, timeout_seconds=30)


async def test_token_commands_add_list_and_revoke_token(site):
    async def run_token_command(*arguments):
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-m", "frontdesk", "token", *arguments, stdout=asyncio.subprocess.PIPE
        )
        return (await process.communicate())[0]

    token = json.loads(await run_token_command("add", "bob", "--json"))["token"]
    assert (await site.send_request("GET", "/api/tickets", build_bearer_headers(token))).status == 200
    assert b"bob\tact" in await run_token_command("list")
    await run_token_command("revoke", "bob")
    assert (await site.send_request("GET", "/api/tickets", build_bearer_headers(token))).status == 401
