"""Every model call is counted, however it ends, and no request holds a registered secret."""

import asyncio
import json
import sys
import time
from pathlib import Path

import pytest
from aiohttp import web

from frontdesk.core.budget import BudgetLimits
from frontdesk.core.errors import BudgetExceededError
from frontdesk.core.events.lifecycle import StageChanged
from frontdesk.core.model_messages import Prompt, Request, Text, ToolSpec
from frontdesk.core.ports.models import ModelSessionSpec
from frontdesk.core.routes import ModelError
from frontdesk.core.secrets import register_secret
from frontdesk.core.stages import Transition
from frontdesk.store import pending_calls, tickets
from frontdesk.store import usage as usage_store
from frontdesk.store.journal import open_journal
from frontdesk.utils.tasks import cancel_and_wait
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

parametrize_api = pytest.mark.parametrize("api", APIS.values())
OUTPUT = "word" * 10_000
PRICES = {"a/m": {"input_price": 5, "output_price": 25}}


@pytest.fixture
def open_models(providers, store):
    def open_models(api="openai", provider=None, models=PRICES, **tables):
        providers_table = {"a": providers.build_settings(a=api)["a"] | (provider or {})}
        return open_routed_models(store, providers=providers_table, roles={"patch": ["a/m"]}, models=models, **tables)

    return open_models


async def complete_prompt(models, spec, prompt=HELLO_PROMPT):
    async with models.open_session(spec) as session:
        return await session.complete(prompt)


def build_partial_events(api):
    """Return the events of a stream that generates OUTPUT and ends before its usage."""
    if api == "responses":
        return [{"type": "response.output_text.delta", "delta": OUTPUT}]
    return build_stream_events(api, FakeCompletion(OUTPUT))[:-2]


@parametrize_api
async def test_ticket_cap_stops_retries_when_streams_drop(open_models, providers, store, api):
    providers.responder = lambda _: build_sse_response(build_partial_events(api))
    ticket = await create_started_ticket(store, limits=BudgetLimits(200, 10**9, 0.05, 600))
    with open_journal(store, ticket) as journal:
        async with open_models(api) as models:
            with pytest.raises(BudgetExceededError):
                await complete_prompt(models, ModelSessionSpec("patch", journal.get_task_journal("task")))
    assert len(providers.requests) == 1
    assert journal.ticket.spent.cost == pytest.approx(0.25, abs=0.001)


@pytest.mark.parametrize(
    "build_reply",
    [
        lambda: build_sse_response(
            [*build_partial_events("openai"), {"error": {"message": "overloaded", "code": 503}}]
        ),
        lambda: web.Response(text='data: {"choices": [{"delta": {"content": "' + OUTPUT),
    ],
    ids=["error event", "incomplete event"],
)
async def test_daily_cap_stops_relay_retries_when_streams_fail(open_models, providers, store, build_reply):
    providers.responder = lambda _: build_reply()
    async with (
        open_models(budget={"max_daily_cost": 0.05}) as models,
        models.open_session(ModelSessionSpec("patch")) as session,
    ):
        with pytest.raises(BudgetExceededError):
            await session.relay_request({"stream": True}, {})
    assert len(providers.requests) == 1
    assert store.read_blocking(usage_store.get_cost_today) == pytest.approx(0.25, abs=0.001)


@pytest.mark.parametrize("failure", ["timeout", "cancelled"])
@pytest.mark.usefixtures("stall_free_clock")
async def test_partial_output_is_counted_when_stream_stalls(open_models, providers, meter, failure):
    async def generate_and_stall():
        yield build_sse_response(build_partial_events("openai")).body
        if failure == "cancelled":
            asyncio.get_running_loop().call_later(0.2, call_task.cancel)
        await asyncio.sleep(60)

    providers.responder = lambda _: web.Response(body=generate_and_stall())
    provider = {"timeout": 1} if failure == "timeout" else {}
    async with open_models(provider=provider) as models:
        call_task = asyncio.create_task(complete_prompt(models, ModelSessionSpec("router", meter)))
        await async_wait_until(lambda: meter.calls)
        await cancel_and_wait(call_task)
    assert (meter.calls[0].failure, meter.calls[0].usage.output) == (failure, 10_000)


@pytest.mark.parametrize(
    "build_reply",
    [
        lambda: build_error_response(503),
        lambda: None,
        lambda: build_sse_response([{"error": {"message": "overloaded", "code": 503}}]),
    ],
    ids=["status", "reset", "error event"],
)
async def test_call_costs_nothing_when_refused_before_any_output(open_models, providers, meter, build_reply):
    providers.responder = lambda _: build_reply()
    async with open_models() as models:
        with pytest.raises(ModelError):
            await complete_prompt(models, ModelSessionSpec("patch", meter))
    assert {call.cost for call in meter.calls} == {0}


@pytest.mark.parametrize(
    ("usage", "expected_cost"),
    [
        ({"cost": 0.2, "is_byok": True, "cost_details": {"upstream_inference_cost": 4}}, 4.2),
        ({"cost": 0, "is_byok": True, "cost_details": {"upstream_inference_cost": 4}}, 4),
        ({"cost": 4, "is_byok": False, "cost_details": {"upstream_inference_cost": 4}}, 4),
        ({"cost": 0.2, "is_byok": True, "cost_details": None}, None),
    ],
)
async def test_openrouter_cost_includes_upstream_cost_only_with_own_key(
    open_models, providers, meter, usage, expected_cost
):
    events = build_stream_events("openai", FakeCompletion())
    events[-1]["usage"] |= usage
    providers.responder = lambda _: build_sse_response(events)
    async with open_models(provider={"preset": "openrouter"}, models={}) as models:
        await complete_prompt(models, ModelSessionSpec("patch", meter))
    assert meter.calls[0].cost == pytest.approx(expected_cost)


async def test_unpriced_loopback_model_counts_when_it_has_a_key(open_models, meter, monkeypatch):
    monkeypatch.setenv("GATEWAY_KEY", "key")
    async with open_models(provider={"key_env": "GATEWAY_KEY"}, models={}) as models:
        await complete_prompt(models, ModelSessionSpec("patch", meter))
    assert meter.calls[0].counted_cost > 0


CALLER_SCRIPT = """
import asyncio, sys
from pathlib import Path
from frontdesk.core.ports.models import ModelSessionSpec
from frontdesk.store import tickets
from frontdesk.store.database import Store
from frontdesk.store.journal import open_journal
from frontdesk.store.sqlite import SqliteBackend
from tests.support.providers import HELLO_PROMPT, open_routed_models

async def main(database, url, task):
    store = Store(SqliteBackend(Path(database)))
    tables = {"providers": {"a": {"base_url": url}}, "models": {"a/m": {"input_price": 1000, "output_price": 1}}}
    with open_journal(store, store.read_blocking(tickets.get, 1)) as journal:
        meter = None if task == "router" else journal.get_task_journal(task)
        spec = ModelSessionSpec("patch" if meter else "router", meter)
        async with open_routed_models(store, roles={"patch": ["a/m"]}, **tables) as models:
            async with models.open_session(spec) as session:
                await session.complete(HELLO_PROMPT)

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.fixture
def kill_during_call(providers, store, home):
    async def kill_during_call(task):
        await create_started_ticket(store)
        arguments = ("-c", CALLER_SCRIPT, home.database_file, providers.get_base_url("a"), task)
        process = await asyncio.create_subprocess_exec(sys.executable, *arguments, cwd=Path(__file__).parents[2])
        providers.responder = lambda _: process.kill()
        assert await process.wait() == -9
        providers.responder = lambda _: FakeCompletion()

    return kill_during_call


@pytest.mark.parametrize("task", ["", "task"])
async def test_call_is_counted_once_on_restart_when_process_was_killed(kill_during_call, store, task):
    await kill_during_call(task)
    for _ in range(2):
        ticket = await store.write(
            tickets.append, 1, StageChanged(Transition.RELEASE), StageChanged(Transition.START, owner="next")
        )
    assert ticket.spent.steps == 1 and ticket.spent.cost > 0.01


async def test_router_call_counts_against_daily_cap_when_process_was_killed(kill_during_call, open_models, store):
    await kill_during_call("router")
    async with open_models(budget={"max_daily_cost": 0.01}) as models:
        with pytest.raises(BudgetExceededError):
            await models.check_daily_cap()
        store.clock = lambda: time.time() + 700
        with pytest.raises(BudgetExceededError):
            await models.check_daily_cap()
    assert [(total.key, total.calls) for total in store.read_blocking(usage_store.get_usage_totals, "role")] == [
        ("router", 1)
    ]


async def test_no_call_stays_pending_when_it_ends(open_models, store):
    async with open_models() as models:
        await models.probe_routes()
    assert store.read_blocking(usage_store.get_cost_today) > 0 and store.read_blocking(pending_calls.list_calls) == []


@parametrize_api
async def test_request_holds_no_registered_secret(open_models, providers, api):
    value = register_secret("Request-Secret-42")
    prompt = Prompt(value, (Request((Text(value),)),), (ToolSpec("tool", value, {"type": "object"}),))
    async with open_models(api) as models, models.open_session(ModelSessionSpec("patch")) as session:
        await session.complete(prompt)
        await session.relay_request({"messages": [{"role": "user", "content": value}]}, {})
    bodies = json.dumps([request.body for request in providers.requests])
    assert value not in bodies and bodies.count("[secret]") == 4
