"""A call that a person waits for reports an outage quickly, and obeys the provider's timeout."""

import asyncio

import pytest

from frontdesk.core.ports.router import RouterCandidate, RouterInput
from frontdesk.core.routes import ModelError
from frontdesk.router.route import route_triggers
from tests.support.providers import build_error_response, open_routed_models

ROUTER_INPUT = RouterInput(
    repos={}, tickets=(), triggers=(RouterCandidate(trigger=1, sender="alice", thread="t", addressed=True, text="x"),)
)


async def call_router(providers, store, **provider_options):
    settings = {"a": providers.build_settings(a="openai")["a"] | provider_options}
    roles, routing = {"router": ["a/m"]}, {"retries": 8, "retry_wait": 0.01}
    async with open_routed_models(store, providers=settings, roles=roles, routing=routing) as models:
        await route_triggers(models, ROUTER_INPUT)


@pytest.mark.parametrize(("headers", "expected_call_count"), [(None, 2), ({"Retry-After": "30"}, 1)])
async def test_router_reports_outage_after_at_most_one_short_retry(providers, store, headers, expected_call_count):
    providers.responder = lambda _: build_error_response(503, headers=headers)
    with pytest.raises(ModelError, match="HTTP 503"):
        await call_router(providers, store)
    assert len(providers.requests) == expected_call_count


@pytest.mark.usefixtures("stall_free_clock")
async def test_router_call_ends_at_timeout_of_provider(providers, store):
    providers.responder = lambda _: asyncio.sleep(5)
    with pytest.raises(ModelError, match=r"a/m failed \(timeout\)"):
        await call_router(providers, store, timeout=1)
    assert len(providers.requests) == 1
