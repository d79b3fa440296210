"""Error classification, pools, failover, retries and cost limits."""

import asyncio
import json
import time
from collections import Counter
from contextlib import AsyncExitStack, suppress

import pytest
from aiohttp import web

from frontdesk.core.budget import BudgetLimits
from frontdesk.core.errors import BudgetExceededError
from frontdesk.core.model_messages import Prompt, Request, Text
from frontdesk.core.ports.models import ModelSessionSpec
from frontdesk.core.routes import ModelError, ModelFailureKind, Route
from frontdesk.models.pools import LocalPoolState
from frontdesk.models.wire.errors import parse_http_error
from frontdesk.store import usage
from frontdesk.store.journal import open_journal
from frontdesk.store.schema.usage import calls
from tests.support.providers import (
    APIS,
    HELLO_PROMPT,
    FakeCompletion,
    build_error_response,
    build_sse_response,
    build_stream_events,
    open_routed_models,
)
from tests.support.tickets import create_started_ticket
from tests.support.waiting import async_wait_until

POOL = ["a/m", "b/m", "c/m"]
ROUTE_A, ROUTE_B, ROUTE_C = map(Route.parse, POOL)


@pytest.fixture
def open_models(providers, store):
    def open_models(pool=POOL, *, provider_a=None, pool_state=None, escalate=(), **tables):
        provider_settings = providers.build_settings(a="openai", b="anthropic", c="responses")
        provider_settings["a"] |= provider_a or {}
        return open_routed_models(
            store, pool_state, providers=provider_settings, roles={"patch": pool, "escalate": escalate}, **tables
        )

    return open_models


def fail_providers(providers, respond_to_request, *names):
    """Make the providers in `names` (default: "a") answer with `respond_to_request`, and the others succeed."""
    providers.responder = lambda request: (
        respond_to_request(request) if request.provider in (names or ["a"]) else FakeCompletion()
    )


async def complete_prompt(models, spec, prompt=HELLO_PROMPT):
    async with models.open_session(spec) as session:
        return await session.complete(prompt)


@pytest.mark.parametrize(
    ("status", "error", "failure"),
    [
        (429, {"type": "insufficient_quota"}, "quota"),
        (429, {"code": "credit_balance_exhausted"}, "quota"),
        (429, {"code": "project_spend_limit_exceeded"}, "quota"),
        (429, {"type": "rate_limit_error", "details": {"error_code": "org_spend_limit_reached"}}, "quota"),
        (402, {"code": 402}, "quota"),
        (403, {"code": 403, "metadata": {"limit_source": "key"}}, "quota"),
        (400, {"type": "invalid_request_error", "message": "Your credit balance is too low"}, "quota"),
        (400, {"message": "You have reached your specified API usage limits"}, "quota"),
        (429, {"message": "Slow down"}, "rate_limit"),
        (503, {"code": 503, "type": "unavailable_error"}, "server"),
        (529, {"type": "overloaded_error"}, "server"),
        (502, "<html>", "server"),
        (408, {}, "timeout"),
        (504, {}, "timeout"),
        (401, {}, "auth"),
        (403, {"type": "permission_error"}, "auth"),
        (403, {"code": 403, "metadata": {"flagged_input": "..."}}, "bad_request"),
        (403, {"message": "Your project does not have access to model m"}, "model_unusable"),
        (404, {"type": "not_found_error"}, "model_unusable"),
        (400, {"code": 400, "availability": {"code": "model_not_found"}}, "model_unusable"),
        (400, {"message": "Model Not Exist"}, "model_unusable"),
        (400, {"message": "The model `m` does not exist"}, "model_unusable"),
        (400, {"message": "model m is not allowed"}, "model_unusable"),
        (400, {"code": "context_length_exceeded"}, "context_overflow"),
        (400, {"message": "This model's maximum context length is 8192 tokens"}, "context_overflow"),
        (400, {"code": 400, "type": "exceed_context_size_error"}, "context_overflow"),
        (400, {"message": "prompt is too long: 9 > 8"}, "context_overflow"),
        (413, {}, "context_overflow"),
        (400, {"message": "'temperature' is not supported with this model"}, "bad_request"),
        (422, {}, "bad_request"),
    ],
)
def test_error_is_classified_by_code_then_message_then_status(status, error, failure):
    assert parse_http_error(status, {}, json.dumps({"error": error}).encode()).failure == failure


def test_http_402_is_rate_limit_when_it_has_retry_after():
    error = parse_http_error(402, {"retry-after-ms": "1500", "retry-after": "9"}, b"")
    assert (error.failure, error.retry_after) == (ModelFailureKind.RATE_LIMIT, 1.5)


def test_retry_after_is_zero_when_date_is_in_the_past():
    assert parse_http_error(429, {"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, b"").retry_after == 0


def test_retry_after_is_none_when_header_is_invalid():
    assert parse_http_error(429, {"retry-after": "soon"}, b"").retry_after is None


async def respond_slowly(_):
    await asyncio.sleep(0.3)
    return FakeCompletion()


def fail_mid_stream(request):
    return build_sse_response(
        [
            *build_stream_events(request.api, FakeCompletion("half"))[:2],
            {"type": "error", "error": {"type": "overloaded_error"}},
        ]
    )


OUTAGES = {
    "rate limit": (lambda _: build_error_response(429), "rate_limit"),
    "quota": (lambda _: build_error_response(429, type="insufficient_quota"), "quota"),
    "server error": (lambda _: build_error_response(500), "server"),
    "529": (lambda _: build_error_response(529), "server"),
    "error in a 200 stream": (fail_mid_stream, "server"),
    "error in a 200 body": (lambda _: build_error_response(200, code=502), "server"),
    "timeout": (respond_slowly, "timeout"),
    "reset": (lambda _: None, "transport"),
    "cut-off stream": (
        lambda request: build_sse_response(build_stream_events(request.api, FakeCompletion("half"))[:2]),
        "transport",
    ),
    "not JSON": (lambda _: web.Response(text="<html>", content_type="text/html"), "transport"),
    "malformed": (lambda _: web.json_response([1]), "transport"),
    "empty": (lambda _: FakeCompletion(" "), "empty"),
    "401": (lambda _: build_error_response(401), "auth"),
    "403": (lambda _: build_error_response(403), "auth"),
    "404": (lambda _: build_error_response(404), "model_unusable"),
    "400 for the model": (lambda _: build_error_response(400, "unknown model"), "model_unusable"),
}


@pytest.mark.parametrize("api", APIS.values())
@pytest.mark.parametrize("outage", OUTAGES)
async def test_session_fails_over_and_stays_on_next_route(outage, api, open_models, providers, meter):
    respond_to_request, failure = OUTAGES[outage]
    fail_providers(providers, respond_to_request)
    provider_a = {"api": api, "timeout": 0.05 if outage == "timeout" else 60}
    async with (
        open_models(["a/m#high", "b/m"], provider_a=provider_a) as models,
        models.open_session(ModelSessionSpec("patch", meter)) as session,
    ):
        assert [(await session.complete(HELLO_PROMPT)).text for _ in range(2)] == ["ok", "ok"]
    assert [(call.route.provider, call.failure) for call in meter.calls] == [("a", failure), ("b", None), ("b", None)]
    assert meter.route_choices == [("a/m#high", "first"), ("b/m", "switched")]
    fallback_body = next(request.body for request in providers.requests if request.provider == "b")
    assert "high" not in str(fallback_body)
    assert fallback_body["system"][0]["text"] == "Be brief.\n\nYou run as the model m, from the provider b."
    assert ("provider a" in meter.warnings, "model a/m" in meter.warnings) == (
        failure == "auth",
        failure == "model_unusable",
    )


@pytest.mark.parametrize("outage", OUTAGES)
async def test_parallel_jobs_succeed_and_are_counted_once_when_one_provider_fails(
    outage, open_models, providers, store
):
    def echo_job_index(request):
        job_index = int(json.dumps(request.body).split("job ")[1].split('"')[0])
        return FakeCompletion(f"answer {job_index}", input=1000 + job_index, output=job_index + 1)

    providers.responder = lambda request: (
        OUTAGES[outage][0](request) if request.provider == "a" else echo_job_index(request)
    )
    async with open_models(provider_a={"timeout": 0.05 if outage == "timeout" else 60}) as models:
        jobs = [
            complete_prompt(
                models,
                ModelSessionSpec("patch", task=str(job_index)),
                Prompt("", (Request((Text(f"job {job_index}"),)),)),
            )
            for job_index in range(50)
        ]
        assert [response.text for response in await asyncio.gather(*jobs)] == [
            f"answer {job_index}" for job_index in range(50)
        ]
        assert [status.running for status in (await models.get_pool_statuses())["patch"]] == [0, 0, 0]
    rows = store.read_blocking(lambda tx: tx.db.execute(calls.select()).all())
    successful_calls = sorted((int(row.task), row.input, row.output) for row in rows if row.outcome == "ok")
    assert successful_calls == [(job_index, 1000 + job_index, job_index + 1) for job_index in range(50)]
    assert Counter((row.provider, row.outcome) for row in rows if row.outcome != "ok") == {
        ("a", OUTAGES[outage][1]): 17
    }


@pytest.mark.parametrize(
    ("message", "failure"), [("prompt is too long", "context_overflow"), ("bad tool", "bad_request")]
)
async def test_invalid_request_does_not_fail_over(message, failure, open_models, providers, meter):
    fail_providers(providers, lambda _: build_error_response(400, message))
    async with open_models() as models:
        with pytest.raises(ModelError, match=message) as raised:
            await complete_prompt(models, ModelSessionSpec("patch", meter))
        assert (await models.get_pool_statuses())["patch"][0].cooling == 0
    assert (raised.value.failure, len(providers.requests)) == (failure, 1)


async def test_call_raises_provider_error_when_retries_are_exhausted(open_models, providers, meter):
    providers.responder = lambda request: (
        build_error_response(402) if request.provider == "a" else build_error_response(503, "The GPUs are on fire.")
    )
    async with open_models(routing={"retries": 2}) as models:
        with pytest.raises(ModelError, match="The GPUs are on fire"):
            await complete_prompt(models, ModelSessionSpec("patch", meter))
    assert Counter(request.provider for request in providers.requests) == {"a": 1, "b": 3, "c": 3}


async def test_call_raises_without_waiting_when_retry_after_exceeds_one_minute(open_models, providers, meter):
    providers.responder = lambda _: build_error_response(429, headers={"retry-after": "600"})
    async with open_models(["a/m"]) as models:
        with pytest.raises(ModelError) as raised:
            await complete_prompt(models, ModelSessionSpec("patch", meter))
    assert (raised.value.retry_after, len(providers.requests)) == (600, 1)


async def test_dropped_keep_alive_connection_is_not_a_failure(open_models, providers, meter):
    responses = iter([FakeCompletion(), None, FakeCompletion()])
    providers.responder = lambda _: next(responses)
    async with open_models() as models, models.open_session(ModelSessionSpec("patch", meter)) as session:
        for _ in range(2):
            await session.complete(HELLO_PROMPT)
    assert [(call.route, call.failure) for call in meter.calls] == [(ROUTE_A, None), (ROUTE_A, None)]


async def test_retry_waits_for_retry_after(open_models, providers, meter):
    responses = iter([build_error_response(429, headers={"retry-after-ms": "200"}), FakeCompletion()])
    providers.responder, started_at = lambda _: next(responses), time.monotonic()
    async with open_models(["a/m"]) as models:
        await complete_prompt(models, ModelSessionSpec("patch", meter))
    assert time.monotonic() - started_at >= 0.2
    assert meter.route_choices == [("a/m", "first")]


async def test_route_with_long_retry_after_is_skipped_while_another_is_retried(open_models, providers):
    providers.responder = lambda request: build_error_response(
        429, headers={"retry-after": "30"} if request.provider == "a" else {}
    )
    async with open_models(POOL[:2], routing={"retries": 2}) as models:
        with pytest.raises(ModelError):
            await complete_prompt(models, ModelSessionSpec("patch"))
    assert [request.provider for request in providers.requests] == ["a", "b", "b", "b"]


@pytest.mark.parametrize("code", ["invalid_prompt", "bio_policy", "invalid_image_format"])
async def test_request_is_not_retried_when_rejected_inside_stream(code, open_models, providers):
    failure_event = {"type": "response.failed", "response": {"error": {"code": code, "message": "No."}}}
    providers.responder = lambda _: build_sse_response([failure_event])
    async with open_models(["c/m", "a/m"]) as models:
        with pytest.raises(ModelError) as raised:
            await complete_prompt(models, ModelSessionSpec("patch"))
    assert (raised.value.failure, len(providers.requests)) == (ModelFailureKind.BAD_REQUEST, 1)


@pytest.mark.parametrize(("routing", "explicit_route"), [({"failover": False}, None), ({}, ROUTE_A)])
async def test_call_stays_on_route_when_failover_is_off_or_route_is_explicit(
    routing, explicit_route, open_models, providers, meter
):
    fail_providers(providers, lambda _: build_error_response(500))
    async with open_models(routing=routing) as models:
        with pytest.raises(ModelError):
            await complete_prompt(models, ModelSessionSpec("patch", meter, explicit_route))
    assert [request.provider for request in providers.requests] == ["a"] * 5


async def test_escalation_level_fails_over_to_higher_level(open_models, providers, meter):
    fail_providers(providers, lambda _: build_error_response(500), "b")
    async with open_models(["a/m"], escalate=["b/m", "c/m"]) as models:
        await complete_prompt(models, ModelSessionSpec("patch", meter, ROUTE_B, is_escalated=True))
    assert meter.route_choices == [("b/m", "escalated"), ("c/m", "switched")]


async def test_error_message_redacts_the_key(open_models, providers, monkeypatch, meter):
    monkeypatch.setenv("A_KEY", "sk-very-secret")
    fail_providers(providers, lambda _: build_error_response(401, "Wrong key sk-very-secret\n\x1b[31m"))
    async with open_models(["a/m"], provider_a={"key_env": "A_KEY"}) as models:
        with pytest.raises(ModelError) as raised:
            await complete_prompt(models, ModelSessionSpec("patch", meter))
    assert str(raised.value) == "The provider a refused the key in A_KEY: Wrong key [secret] (HTTP 401)"


async def list_selected_providers(models, specs):
    """Open a session for each of `specs`, all held open together, and return the provider of each."""
    async with AsyncExitStack() as stack:
        return [(await stack.enter_async_context(models.open_session(spec))).route.provider for spec in specs]


async def test_least_busy_strategy_balances_jobs(open_models):
    async with open_models() as models:
        assert await list_selected_providers(models, [ModelSessionSpec("patch")] * 4) == ["a", "b", "c", "a"]
        assert await list_selected_providers(models, [ModelSessionSpec("explore")]) == ["a"]


async def test_round_robin_advances_once_per_job(open_models):
    async with open_models(POOL[:2], routing={"strategy": "round-robin"}) as models:
        assert [(await list_selected_providers(models, [ModelSessionSpec("patch")]))[0] for _ in range(10)] == [
            "a",
            "b",
        ] * 5


async def test_random_strategy_selects_every_route(open_models):
    async with open_models(routing={"strategy": "random"}) as models:
        assert {(await list_selected_providers(models, [ModelSessionSpec("patch")]))[0] for _ in range(100)} == {
            "a",
            "b",
            "c",
        }


async def test_explicit_route_and_team_member_acquire_no_pool_slot(open_models):
    async with open_models() as models:
        assert (
            await list_selected_providers(
                models,
                [
                    ModelSessionSpec("patch", explicit_route=ROUTE_A),
                    ModelSessionSpec("patch", is_team_member=True),
                    ModelSessionSpec("patch"),
                ],
            )
            == ["a"] * 3
        )


async def test_job_resumes_on_previous_route_when_it_is_still_in_pool(open_models, meter):
    async with open_models() as models:
        await list_selected_providers(
            models,
            [
                ModelSessionSpec("patch", meter, previous_route=ROUTE_C),
                ModelSessionSpec("patch", meter, previous_route=Route("a", "gone")),
            ],
        )
    assert meter.route_choices == [("c/m", "resumed"), ("a/m", "resumed")]


@pytest.mark.parametrize(("escalate", "expected_provider"), [(["b/m", "c/m"], "b"), ([], "a")])
async def test_verify_role_defaults_to_first_escalation_route_then_patch_pool(open_models, escalate, expected_provider):
    async with open_models(["a/m"], escalate=escalate) as models:
        assert await list_selected_providers(models, [ModelSessionSpec("verify")]) == [expected_provider]


@pytest.mark.parametrize(
    ("routing", "elapsed_seconds", "expected"), [({}, 14.9, "b"), ({}, 15, "a"), ({"cool_down": 0}, 0, "a")]
)
async def test_new_job_skips_failed_route_during_cooldown(routing, elapsed_seconds, expected, open_models, providers):
    now = 0
    fail_providers(providers, lambda _: build_error_response(500))
    async with open_models(routing=routing, pool_state=LocalPoolState(lambda: now)) as models:
        await complete_prompt(models, ModelSessionSpec("patch"))
        now = elapsed_seconds
        assert await list_selected_providers(models, [ModelSessionSpec("patch")]) == [expected]


async def test_route_is_used_with_warning_when_all_are_in_cooldown(open_models, providers, meter):
    fail_providers(providers, lambda _: build_error_response(402), "a", "b", "c")
    async with open_models() as models:
        with suppress(ModelError):
            await complete_prompt(models, ModelSessionSpec("patch"))
        assert await list_selected_providers(models, [ModelSessionSpec("patch", meter)]) == ["a"]
    assert "cooling down" in meter.warnings


async def test_cancelled_job_releases_slot_and_records_call(open_models, providers, meter):
    async def cancel_job(request):
        job.cancel()
        return await respond_slowly(request)

    providers.responder = cancel_job
    async with open_models() as models:
        job = asyncio.create_task(complete_prompt(models, ModelSessionSpec("patch", meter)))
        await asyncio.wait([job])
        assert await list_selected_providers(models, [ModelSessionSpec("patch")]) == ["a"]
    assert job.cancelled()
    assert [call.failure for call in meter.calls] == [ModelFailureKind.CANCELLED]
    assert meter.calls[0].usage.input > 0


async def test_route_is_skipped_with_warning_when_key_is_missing(open_models, meter):
    async with open_models(provider_a={"key_env": "A_KEY"}) as models:
        assert await list_selected_providers(models, [ModelSessionSpec("patch", meter)]) == ["b"]
    assert "A_KEY is not set" in meter.warnings


async def test_route_notice_is_omitted_when_tell_model_is_off(open_models, providers):
    async with open_models(routing={"tell_model": False}) as models:
        await complete_prompt(models, ModelSessionSpec("patch"))
    assert providers.requests[0].body["messages"][0]["content"] == "Be brief."


async def test_concurrent_calls_stay_within_provider_limit(open_models, providers):
    concurrency_deltas = []

    async def respond_to_request(_):
        concurrency_deltas.append(1)
        await async_wait_until(lambda: len(concurrency_deltas) >= 2)
        await asyncio.sleep(0.02)
        concurrency_deltas.append(-1)
        return FakeCompletion()

    providers.responder = respond_to_request
    async with open_models(["a/m"], provider_a={"concurrency": 2}) as models:
        await asyncio.gather(*(complete_prompt(models, ModelSessionSpec("patch")) for _ in range(8)))
    assert max(sum(concurrency_deltas[:end]) for end in range(17)) == 2


async def test_daily_cap_persists_across_restarts_and_resets_at_midnight(open_models, providers, store):
    store.clock = lambda: 86_400 * 100 - 0.5
    providers.responder = lambda _: FakeCompletion(input=1_000_000, output=0)
    tables = {"models": {"a/m": {"input_price": 20, "output_price": 0}}}
    async with open_models(["a/m"], **tables) as models:
        with pytest.raises(BudgetExceededError, match=r"daily cap of \$50.00"):
            for _ in range(4):
                await complete_prompt(models, ModelSessionSpec("router"))
    async with open_models(["a/m"], **tables) as models:
        with pytest.raises(BudgetExceededError):
            await complete_prompt(models, ModelSessionSpec("patch"))
        assert len(providers.requests) == 3
        store.clock = lambda: 86_400 * 100
        assert (await complete_prompt(models, ModelSessionSpec("patch"))).text == "ok"


@pytest.fixture
def hosted_provider(providers, monkeypatch):
    """Return settings for a non-loopback provider whose calls are assumed to cost $3. The fake is its proxy."""
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{providers.server.port}")
    providers.responder = lambda _: FakeCompletion(input=500_000, output=20_000)
    return {"base_url": "http://models.invalid/a/v1"}


async def test_unpriced_hosted_model_counts_against_ticket_cost_limit(open_models, hosted_provider, providers, store):
    ticket = await create_started_ticket(store, limits=BudgetLimits(200, 10**9, 5, 600))
    with open_journal(store, ticket) as journal:
        async with open_models(["a/m"], provider_a=hosted_provider) as models:
            with pytest.raises(BudgetExceededError, match=r"\$5.00 is spent. \$6.00 of that is assumed"):
                for _ in range(3):
                    await complete_prompt(models, ModelSessionSpec("patch", journal))
        assert journal.ticket.spent.known_cost is None
    (total,) = store.read_blocking(usage.get_usage_totals, "model")
    assert (total.calls, total.cost, total.priced_cost) == (2, None, 0)


async def test_unpriced_hosted_model_counts_against_daily_cap_across_restarts(
    open_models, hosted_provider, providers, store
):
    store.clock = lambda: 86_400 * 100
    for _ in range(2):
        async with open_models(["a/m"], provider_a=hosted_provider, budget={"max_daily_cost": 5}) as models:
            with pytest.raises(BudgetExceededError, match=r"daily cap.*\$6.00 of that is assumed"):
                for _ in range(3):
                    await complete_prompt(models, ModelSessionSpec("router"))
    assert len(providers.requests) == 2


async def test_unpriced_loopback_model_counts_against_no_cost_limit(open_models, providers, store):
    providers.responder = lambda _: FakeCompletion(input=10**8)
    async with open_models(["a/m"]) as models:
        assert [(await complete_prompt(models, ModelSessionSpec("router"))).text for _ in range(2)] == ["ok", "ok"]
    assert store.read_blocking(usage.get_assumed_cost_today) == 0


async def test_failed_calls_count_against_ticket_budget(open_models, providers, store):
    ticket = await create_started_ticket(store, limits=BudgetLimits(3, 10**6, 5, 600))
    providers.responder = lambda _: build_error_response(500)
    with open_journal(store, ticket) as journal:
        async with open_models() as models:
            with pytest.raises(BudgetExceededError, match="3 steps"):
                await complete_prompt(models, ModelSessionSpec("patch", journal))
    (total,) = store.read_blocking(usage.get_usage_totals, "ticket")
    assert (total.key, total.calls, total.failed, len(providers.requests)) == (str(ticket.id), 3, 3, 3)


async def test_probe_reports_every_failing_route(open_models, providers):
    tool_call = FakeCompletion(calls=(("call_1", "read", "{}"),))
    providers.responder = lambda request: build_error_response(404) if request.provider == "b" else tool_call
    async with open_models(provider_a={"key_env": "A_KEY"}) as models:
        findings = {finding.subject: (finding.ok, bool(finding.fix)) for finding in await models.probe_routes()}
        assert "price is unknown" in (await models.probe_routes())[-1].detail
    assert findings == {"Model a/m": (False, True), "Model b/m": (False, True), "Model c/m": (True, False)}
