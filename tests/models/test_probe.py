"""What `doctor` reports about a Route."""

import json

import pytest

from tests.support.providers import FakeCompletion, build_error_response, open_routed_models

TOOL_CALL = FakeCompletion("", calls=(("call_1", "read", '{"path": "build.txt"}'),))
LABEL = FakeCompletion("amber-7341")


@pytest.fixture
def probe_route(providers, store):
    async def probe_route(*responses, model="m", **entry):
        remaining_responses = iter(responses)
        providers.responder = lambda _: next(remaining_responses)
        tables = {"providers": providers.build_settings(one="openai"), "roles": {"patch": [f"one/{model}"]}}
        async with open_routed_models(store, models={f"one/{model}": entry}, **tables) as models:
            (finding,) = await models.probe_routes()
        return finding

    return probe_route


async def test_probe_sends_tool_result_pruned_history_and_real_output_limit(probe_route, providers):
    finding = await probe_route(TOOL_CALL, LABEL, LABEL, max_output=9_000, input_price=100, output_price=1_000)
    assert finding.ok and finding.detail.endswith("may pay for its whole input; 3 calls cost $0.0600")
    assert [request.body["max_tokens"] for request in providers.requests] == [9_000] * 3
    assert ["amber" in json.dumps(request.body) for request in providers.requests] == [False, True, False]


@pytest.mark.parametrize(
    ("successful_count", "expected_stage"), [(0, "first request"), (1, "tool result"), (2, "pruned history")]
)
async def test_probe_names_failed_stage_and_does_not_advise_waiting(successful_count, expected_stage, probe_route):
    finding = await probe_route(*[TOOL_CALL, LABEL][:successful_count], build_error_response(400, "Bad field."))
    assert not finding.ok and f"{expected_stage} failed: Bad field." in finding.detail
    assert "preset and api" in finding.fix


async def test_probe_fix_is_the_remedy_of_a_known_error(probe_route):
    finding = await probe_route(build_error_response(400, "tool choice requires --enable-auto-tool-choice"))
    assert finding.fix.startswith("Start vLLM") and "Start vLLM" not in finding.detail


async def test_probe_fails_when_model_makes_no_tool_call(probe_route):
    finding = await probe_route(*[FakeCompletion('read(path="build.txt")')] * 2)
    assert not finding.ok and "read(path=" in finding.detail and "supports tool calls" in finding.fix


async def test_probe_passes_when_model_calls_tool_after_a_reminder(probe_route):
    assert (await probe_route(FakeCompletion("Sure."), TOOL_CALL, LABEL, LABEL)).ok


async def test_probe_names_max_output_when_reply_is_cut_off(probe_route):
    assert "max_output" in (await probe_route(*[FakeCompletion("", "Hm", is_truncated=True)] * 2)).fix


async def test_probe_warns_when_model_ignores_tool_result(probe_route):
    assert "did not repeat the tool result" in (await probe_route(TOOL_CALL, FakeCompletion(), LABEL)).detail


async def test_probe_names_api_when_claude_behind_a_proxy_is_not_cached(probe_route):
    assert 'one.api = "anthropic"' in (await probe_route(TOOL_CALL, LABEL, LABEL, model="claude-haiku")).detail


@pytest.mark.parametrize(("timeout_setting", "expected_ok"), [({}, False), ({"timeout": 30}, True)])
async def test_probe_waits_longer_when_timeout_is_set(providers, store, monkeypatch, timeout_setting, expected_ok):
    monkeypatch.setattr("frontdesk.models.probe._DEFAULT_CALL_TIMEOUT_SECONDS", 0)
    responses = iter([TOOL_CALL, LABEL, LABEL])
    providers.responder = lambda _: next(responses)
    provider = providers.build_settings(one="openai")["one"] | timeout_setting
    async with open_routed_models(store, providers={"one": provider}, roles={"patch": ["one/m"]}) as models:
        (finding,) = await models.probe_routes()
    assert (finding.ok, "providers.one.timeout" in finding.detail) == (expected_ok, not expected_ok)
