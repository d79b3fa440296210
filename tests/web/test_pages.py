import json
import re
from copy import replace
from datetime import date
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from frontdesk.core.events import execution, lifecycle, worker
from frontdesk.core.outcomes import Outcome
from frontdesk.core.proofs import ApprovalRequirement
from frontdesk.core.routes import ModelCall, TokenUsage
from frontdesk.core.stages import Transition
from frontdesk.store import feedback, live_output, tickets
from frontdesk.web import markup
from frontdesk.web.pages import charts
from tests.support import history
from tests.support.markup import MARKUP, PAGES, write_markup_everywhere


def parse_elements(html):
    elements = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: elements.append((tag, dict(attributes)))
    parser.feed(html)
    return elements


async def test_pages_escape_untrusted_text(site, repo):
    await write_markup_everywhere(site, repo)
    steps = re.findall(r'data-details-url="(.*?)"', await site.get_text("/tickets/1"))
    assert len(steps) >= 3
    for path in (*PAGES, *steps):
        page = await site.get_text(path)
        assert "&lt;" in page, path
        for tag, attributes in parse_elements(page):
            assert tag not in ("marquee", "iframe") and "onerror" not in attributes, path
            assert attributes.get("src", "/static/").startswith("/static/"), path
            assert not attributes.get("href", "").startswith("javascript:"), path


@given(
    st.lists(st.sampled_from([*MARKUP.split(), *"[]()<>`*!\n \"'", "http://a.invalid", "data:", "```"]), max_size=30)
)
def test_markdown_renders_no_image_raw_html_or_non_http_link(fragments):
    for tag, attributes in parse_elements(markup.render_markdown("".join(fragments))):
        assert tag in {"p", "br", "a", "em", "strong", "code", "pre", "ul", "li", "blockquote", "hr"}
        assert set(attributes) <= {"href", "title", "class"}
        assert attributes.get("href", "http").startswith("http") or not attributes["href"]


def test_inline_code_is_rendered_and_other_text_is_escaped():
    assert markup.render_inline_code("`a<b` <i>") == "<code>a&lt;b</code> &lt;i&gt;"


@given(st.lists(st.tuples(st.integers(1, 3), st.sampled_from("abcdefgh"), st.floats(1e-6, 1e12)), max_size=30))
def test_chart_bars_stay_within_bounds(points):
    days = [date(2030, 1, day) for day in (1, 2, 3)]
    chart = charts.build_daily_chart(days, [(days[day - 1], name, value) for day, name, value in points], repr)
    assert all(bar.y >= -1e-6 and bar.y + bar.height <= 100 + 1e-6 for bar in chart.bars)
    assert sum(float(total) for *_, total in chart.legend) == pytest.approx(sum(value for *_, value in points))


async def test_timeline_pagination_includes_every_step(site):
    ticket_id = await site.store.write(history.create_working_ticket, steps=130)
    path, all_steps = f"/tickets/{ticket_id}", []
    while path:
        page = await site.get_text(path)
        page_steps = re.findall(r"case_(\d+)</code>", page)
        assert len(page_steps) <= 41 and "&amp;running" not in page
        all_steps = page_steps + all_steps
        path = next(
            (attributes["href"] for _, attributes in parse_elements(page) if "data-earlier" in attributes), None
        )
    assert all_steps == [str(index) for index in range(130)]


async def test_tool_result_matches_its_step_when_call_ids_repeat(site):
    ticket_id = await site.store.write(history.create_working_ticket, steps=0)
    await site.store.write(
        tickets.append,
        ticket_id,
        *history.build_step_events(0, output="first"),
        *history.build_step_events(0, output="second"),
    )
    first, second = re.findall(r'data-details-url="(.*?)"', await site.get_text(f"/tickets/{ticket_id}"))
    assert "first" in await site.get_text(first) and "second" in await site.get_text(second)


async def test_live_output_is_hidden_when_owner_changed(site):
    ticket_id = await site.store.write(history.create_working_ticket)
    await site.store.write(live_output.publish_live_output, ticket_id, None, "1", "make", "compiling\x1b[31m now")
    assert "compiling now" in await site.get_text(f"/tickets/{ticket_id}")
    await site.store.write(
        tickets.append,
        ticket_id,
        lifecycle.StageChanged(Transition.RELEASE),
        lifecycle.StageChanged(Transition.START, owner="next"),
    )
    assert "compiling" not in await site.get_text(f"/tickets/{ticket_id}")


async def test_timeline_nests_and_filters_tasks(site):
    ticket_id = await site.store.write(history.create_working_ticket)
    await site.store.write(tickets.append, ticket_id, worker.TaskDelegated("a", "plan", "outer goal", "{}"))
    await site.store.write(
        tickets.append, ticket_id, worker.TaskDelegated("b", "explore", "inner goal", "{}"), task="a"
    )
    await site.store.write(tickets.append, ticket_id, *history.build_step_events(1, "grep needle"), task="b")
    page = await site.get_text(f"/tickets/{ticket_id}?task=b")
    assert "grep needle" in page and "case_0" not in page
    assert re.search(r'outer goal((?!</li>).)*<ul class="tasks">.*inner goal', page, re.S)


async def test_search_matches_words_ids_and_literal_wildcards(site):
    for text in ("Discount of 100% fails", "修复购物车的折扣", "Discount is late"):
        await site.store.write(history.create_working_ticket, text=text)
    for query, expected in (("discount", [3, 1]), ("LATE disc", [3]), ("%25", [1]), ("购物车", [2]), ("%232", [2])):
        assert [ticket["id"] for ticket in await site.get_json(f"/api/tickets?q={query}")] == expected


async def test_ticket_list_paginates_with_before_and_limit(site):
    for _ in range(3):
        await site.store.write(history.create_working_ticket)
    assert [ticket["id"] for ticket in await site.get_json("/api/tickets?before=3&limit=1&stage=open")] == [2]


async def test_approval_is_rejected_when_commit_differs(site):
    outcome = Outcome(
        "blocked", "Tests changed.", commit="new", concerns=(ApprovalRequirement("test_change", "print"),)
    )
    ticket_id = await site.store.write(history.create_blocked_ticket, outcome)
    for commit, status, stage in (("old", 409, "blocked"), ("new", 200, "queued")):
        assert (
            await site.send_request("POST", f"/api/tickets/{ticket_id}/approve", json={"commit": commit})
        ).status == status
        assert (await site.get_json(f"/api/tickets/{ticket_id}"))["ticket"]["stage"] == stage


async def test_duplicate_request_is_stored_once(site):
    for _ in range(2):
        assert (await site.send_request("POST", "/api/requests", json={"text": "Fix add", "id": "one"})).status == 202
    assert [record["text"] for record in await site.get_json("/api/triggers")] == ["Fix add"]


@pytest.mark.parametrize(
    ("path", "body", "status", "expected_message"),
    [
        ("/api/requests", {"text": "x", "repo": "calculater"}, 400, "did you mean 'calculator'"),
        ("/api/requests", {"text": "字" * 100_000}, 400, "256 KiB"),
        ("/api/requests", {"text": "x", "colour": 1}, 422, "colour"),
        ("/api/requests", {"text": "\ud800"}, 422, "text"),
        ("/api/tickets/9/say", {"text": "x"}, 404, "no Ticket 9"),
        ("/api/tickets/9/budget", {"cost": float("nan")}, 422, "cost"),
    ],
    ids=lambda value: str(value)[:20].encode(errors="replace").decode(),
)
async def test_api_error_names_reason(site, path, body, status, expected_message):
    response = await site.send_request("POST", path, json=body)
    assert response.status == status and expected_message in (await response.json())["error"]


async def test_cost_per_proved_ticket_is_unknown_when_any_call_is_unpriced(site):
    await site.store.write(history.create_proved_ticket, steps=3)
    ticket_id = await site.store.write(history.create_working_ticket, steps=1)
    page = await site.get_text("/models")
    assert "<b>$0.0040</b>1 proved" in page and "<b>75%</b>" in page
    unpriced = execution.ModelCalled(ModelCall(history.ROUTE, "patch", "coding", TokenUsage(input=10), None, 1))
    await site.store.write(tickets.append, ticket_id, unpriced)
    assert "<b>unknown</b>1 proved" in await site.get_text("/models")
    assert (await site.get_json("/api/tickets"))[0]["spent"]["cost"] is None


async def test_ticket_counts_once_when_proved_on_two_days(site):
    ticket_id = await site.store.write(history.create_proved_ticket, steps=3)

    def record_proof_yesterday(tx):
        feedback.record_feedback(
            replace(tx, now=tx.now - 86_400), history.ROUTE, "coding", True, ticket_id=ticket_id, origin="proof"
        )

    await site.store.write(record_proof_yesterday)
    assert "<b>$0.0030</b>1 proved" in await site.get_text("/models")


async def test_repository_filter_lists_configured_name(site, settings_file):
    settings_file.write_text(settings_file.read_text().replace("repos.calculator", "repos.pocket_calculator"))
    site.desk.runtime.live_settings.reload()
    assert ">pocket_calculator</option>" in await site.get_text("/tickets")


async def test_metrics_reflect_stored_state(site):
    await site.store.write(history.create_proved_ticket, steps=3)
    families = text_string_to_metric_families(await site.get_text("/metrics"))
    samples = {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}
    assert samples["frontdesk_tickets", "done"] == 1
    assert samples["frontdesk_model_input_tokens_total", "local/small", "patch"] == 12_000
    assert samples["frontdesk_route_running", "patch", "local/large"] == 0


async def test_trace_downloads_as_json_lines(site):
    ticket_id = await site.store.write(history.create_proved_ticket)
    lines = (await site.get_text(f"/api/tickets/{ticket_id}/trace")).splitlines()
    assert (
        len([json.loads(line) for line in lines]) >= len(await site.get_json(f"/api/tickets/{ticket_id}/events")) == 11
    )


async def test_models_page_shows_error_when_route_is_invalid(site, settings_file):
    settings_file.write_text('[roles]\npatch = ["nobody/model"]')
    site.desk.runtime.live_settings.reload()
    assert "no provider" in await site.get_text("/models")


async def test_api_reference_lists_every_operation(site):
    paths = (await site.get_json("/api/openapi.json"))["paths"]
    assert (await site.get_text("/docs")).count('<details class="operation">') == sum(map(len, paths.values()))


async def test_pages_show_error_when_settings_file_is_invalid(site, settings_file):
    settings_file.write_text("wokers = 2")
    site.desk.runtime.live_settings.reload()
    for path in ("/", "/tickets", "/intake", "/models", "/settings", "/docs"):
        assert "unknown key wokers" in await site.get_text(path)
