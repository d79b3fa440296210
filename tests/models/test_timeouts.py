"""The idle timeout of a stream, the time budget during a call, and the report of a long retry delay."""

import asyncio
import json

import pytest
from aiohttp import web

from frontdesk.core.budget import BudgetLimits
from frontdesk.core.errors import BudgetExceededError
from frontdesk.core.ports.models import ModelSessionSpec
from frontdesk.core.routes import ModelError, ModelFailureKind, Route
from frontdesk.core.settings.models import RoutingSettings
from frontdesk.models import client
from frontdesk.models.retries import RetryState
from frontdesk.store.journal import open_journal
from tests.support.providers import HELLO_PROMPT, FakeCompletion, build_error_response, open_routed_models
from tests.support.tickets import create_started_ticket

pytestmark = pytest.mark.usefixtures("stall_free_clock")


def build_slow_response(*delays_seconds):
    """Return a chat stream that sends one token before each of `delays_seconds`, and then ends."""

    def encode_chunk(**choice):
        return f"data: {json.dumps({'choices': [{'index': 0, **choice}]})}\n\n".encode()

    async def generate_chunks():
        for delay_seconds in delays_seconds:
            yield encode_chunk(delta={"content": "x"})
            await asyncio.sleep(delay_seconds)
        yield encode_chunk(delta={}, finish_reason="stop")

    return web.Response(body=generate_chunks(), content_type="text/event-stream")


@pytest.fixture
def complete_prompt(providers, store):
    async def complete_prompt(meter, pool, **routing):
        provider_settings = providers.build_settings(a="openai", b="openai")
        async with (
            open_routed_models(store, providers=provider_settings, roles={"patch": pool}, routing=routing) as models,
            models.open_session(ModelSessionSpec("patch", meter)) as session,
        ):
            return await session.complete(HELLO_PROMPT)

    return complete_prompt


async def test_call_fails_over_when_stream_stalls(complete_prompt, providers, meter):
    providers.responder = lambda request: build_slow_response(60) if request.provider == "a" else FakeCompletion()
    assert (await complete_prompt(meter, ["a/m", "b/m"], idle_timeout=0.2)).text == "ok"
    assert [(call.route.provider, call.failure) for call in meter.calls] == [("a", "timeout"), ("b", None)]


async def test_slow_stream_completes_when_data_keeps_arriving(complete_prompt, providers, meter):
    providers.responder = lambda _: build_slow_response(*[0.05] * 20)
    assert (await complete_prompt(meter, ["a/m"], idle_timeout=0.6, retries=0)).text == "x" * 20


async def test_retry_succeeds_when_model_is_silent_for_longer_than_idle_timeout(complete_prompt, providers, meter):
    providers.responder = lambda _: build_slow_response(0.6)
    assert (await complete_prompt(meter, ["a/m"], idle_timeout=0.1)).text == "x"
    assert meter.calls[0].failure == "timeout"


async def test_call_is_cancelled_when_time_budget_runs_out(complete_prompt, providers, store):
    providers.responder = lambda _: build_slow_response(*[0.05] * 2000)
    ticket = await create_started_ticket(store, limits=BudgetLimits(10, 10**9, 5, 1))
    with open_journal(store, ticket) as journal, pytest.raises(BudgetExceededError, match="minutes of work"):
        await complete_prompt(journal, ["a/m"])
    assert journal.ticket.spent.steps == 1 and journal.ticket.spent.seconds < 30


async def test_stall_leaves_time_for_failover_when_time_budget_is_short(complete_prompt, providers, store, monkeypatch):
    monkeypatch.setattr(client, "_MIN_SHORTENED_IDLE_SECONDS", 0)
    providers.responder = lambda request: build_slow_response(60) if request.provider == "a" else FakeCompletion()
    ticket = await create_started_ticket(store, limits=BudgetLimits(10, 10**9, 5, 6))
    with open_journal(store, ticket) as journal:
        assert (await complete_prompt(journal, ["a/m", "b/m"])).text == "ok"


async def test_outage_is_raised_when_last_route_has_permanent_error(complete_prompt, providers, meter):
    providers.responder = lambda request: build_error_response(503 if request.provider == "a" else 401)
    with pytest.raises(ModelError, match="HTTP 503"):
        await complete_prompt(meter, ["a/m", "b/m"], retries=0)


async def test_long_retry_delay_is_reported_before_waiting():
    warnings = asyncio.Queue()
    route, error = Route("a", "m"), ModelError(ModelFailureKind.RATE_LIMIT, "Slow down.", 11.054)
    retries = RetryState(RoutingSettings(), warnings.put)
    wait_task = asyncio.create_task(retries.wait_for_next_routes(route, error, [route]))
    assert await warnings.get() == "Retrying in 11 s. Slow down."
    wait_task.cancel()
