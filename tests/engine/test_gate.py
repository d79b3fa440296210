"""Admission: the Gate, Intake's limits, configured rules and Mandate revocation."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from frontdesk.core.acts import Seen
from frontdesk.core.errors import UsageError
from frontdesk.core.secrets import register_secret
from frontdesk.core.triggers import MAX_TEXT_BYTES, Person, Thread, Trigger
from frontdesk.engine.gate import AdmissionPolicy, evaluate_policy
from frontdesk.engine.inbound import acceptance, intake
from frontdesk.engine.lifecycle import mandates
from frontdesk.store import tickets, triggers, unlisted_senders
from tests.support.engine import FakeChatSource

PERMISSIVE_POLICY = AdmissionPolicy(("alice",), ("helper",), "bugs", "auto")
TRIGGER_KINDS = st.sampled_from(["message", "label", "schedule", "review", "ci"])
LINT_RULE_TOML = '[[rules]]\nmatch = "^/lint"\nrepo = "shop"\npaths = ["src/**"]\ncheck = "ruff check"\ngoal = "Lint."'


def build_trigger(sender, addressed, **fields):
    return Trigger(thread=Thread("ops", "t"), event_id="1", sender=sender, text="x", addressed=addressed, **fields)


@pytest.mark.parametrize(
    ("sender", "addressed", "watch", "inferred", "strength"),
    [
        ("ALICE", True, None, "off", "explicit"),
        ("alice", False, None, "auto", "drop"),
        ("alice", False, "bugs", "observe", "inferred"),
        ("alice", False, "bugs", "off", "drop"),
        ("helper", True, None, "auto", "inferred"),
        ("helper", False, None, "observe", "inferred"),
        ("helper", True, None, "off", "drop"),
    ],
)
def test_gate_strength_follows_admission_policy(sender, addressed, watch, inferred, strength):
    policy = AdmissionPolicy(("Alice",), ("helper",), watch, inferred)
    assert evaluate_policy(policy, build_trigger(Person(sender), addressed)).strength == strength


@given(st.text(), st.booleans(), TRIGGER_KINDS)
def test_gate_drops_unlisted_sender(name, addressed, kind):
    assert (
        evaluate_policy(
            PERMISSIVE_POLICY, build_trigger(Person(f"x{name}", name="alice"), addressed, kind=kind)
        ).strength
        == "drop"
    )


@given(st.booleans(), TRIGGER_KINDS)
def test_gate_drops_own_message(addressed, kind):
    trigger = build_trigger(Person("alice"), addressed, kind=kind, own=True)
    assert evaluate_policy(PERMISSIVE_POLICY, trigger).strength == "drop"


@given(st.text(), st.booleans(), TRIGGER_KINDS)
def test_gate_drops_every_sender_when_allow_list_is_empty(name, addressed, kind):
    assert (
        evaluate_policy(
            AdmissionPolicy(inferred_mode="auto"), build_trigger(Person(name), addressed, kind=kind)
        ).strength
        == "drop"
    )


def test_chat_allow_list_overrides_source_and_matches_groups(engine):
    engine.configure(extra_toml='[sources.ops.chats.oc]\nallow = ["group:dev"]')
    member = Person("carol", groups=("group:dev",))
    assert engine.submit_message("x", "a", member, channel="oc").strength == "explicit"
    assert engine.submit_message("x", "b", "alice", channel="oc").strength == "drop"
    assert engine.submit_message("x", "c", member).strength == "drop"


def test_webhook_named_web_drops_unlisted_sender(engine):
    engine.configure(extra_toml='[sources.web]\ntype = "webhook"\ntoken_env = "T"')
    assert engine.submit_message("x", source="web").state == "dropped"


def test_terminal_admits_any_sender(engine):
    engine.configure(extra_toml='[sources.web]\ntype = "webhook"\ntoken_env = "T"')
    assert engine.submit_message("x", sender="anyone", source="terminal").state == "routing"


def test_duplicate_trigger_is_ignored(engine):
    first = engine.build_trigger("noise", sender="carol")
    engine.run(intake.ingest_triggers, engine.context, first, first)
    engine.run(
        triggers.clear_trigger_bodies, engine.run(triggers.list_expired_trigger_ids, "dropped", engine.now + 1, 0, 10)
    )
    engine.run(intake.ingest_triggers, engine.context, first)
    (record,) = engine.run(triggers.list_triggers)
    assert record.trigger is None


def test_duplicate_trigger_is_ignored_when_event_id_contains_a_secret(engine):
    trigger = engine.build_trigger("fix it", event_id=f"delivery/{register_secret('Event-Id-Secret-42')}")
    engine.run(intake.ingest_triggers, engine.context, trigger)
    engine.run(intake.ingest_triggers, engine.context, trigger)
    assert len(engine.run(triggers.list_triggers)) == 1


@pytest.mark.parametrize("invalid_fields", [{"event_id": "a\0"}, {"event_id": "a" * 5000}, {"title": "\ud800"}])
def test_intake_raises_usage_error_when_trigger_cannot_be_stored(engine, invalid_fields):
    with pytest.raises(UsageError):
        engine.submit_message("x", **invalid_fields)


def test_oversized_text_is_dropped_with_reply_naming_limit(engine):
    assert engine.submit_message("x" * (MAX_TEXT_BYTES + 1)).state == "dropped"
    assert "256 KiB" in engine.list_reply_texts()[0]


def test_rate_limit_holds_only_that_sender_and_notifies_once(engine):
    engine.configure(ops="max_per_minute = 3")
    states = [engine.submit_message("fix", f"t{index}").state for index in range(6)]
    assert states == ["routing"] * 3 + ["held"] * 3
    assert "3 messages a minute" in engine.list_reply_texts("t3")[0] and not engine.list_reply_texts("t4")
    assert engine.submit_message("fix", "u", "bob").state == "routing"
    engine.now += 61
    assert engine.submit_message("fix", "v").state == "routing"


def test_rate_limited_sender_can_stop_each_ticket(engine):
    engine.configure(ops="max_per_minute = 2")
    ticket_ids = [engine.open_ticket("fix", thread) for thread in "ab"]
    flood = [engine.build_trigger("fix", f"t{index}") for index in range(9)]
    engine.run(intake.ingest_triggers, engine.context, *flood, engine.build_trigger("/stop", "a"))
    assert [engine.submit_message("/stop", "b").state for _ in range(2)] == ["handled", "held"]
    assert [engine.get_ticket(ticket_id).stage for ticket_id in ticket_ids] == ["stopped"] * 2


def test_unlisted_sender_gets_one_reply_only_in_chat(engine):
    engine.submit_message("help", "a", "dave")
    engine.configure(ops='contact = "Alice"', source_class=FakeChatSource)
    engine.submit_message("chatter", "b", "carol", addressed=False)
    engine.submit_message("帮帮我", "c", "carol")
    engine.submit_message("help", "d", "carol")
    assert [engine.list_reply_texts(thread) for thread in "abcd"] == [
        [],
        [],
        ["你还不在名单上，请联系 Alice 添加。"],
        [],
    ]


def test_chat_gets_reactions_and_replies_only_for_start_and_outcome(engine):
    engine.configure(source_class=FakeChatSource)
    ticket_id = engine.open_ticket("导出接口返回 500")
    engine.start_tickets()
    engine.submit_message("还有导入")
    engine.drain_inbox(ticket_id)
    engine.record_outcome(ticket_id, summary="好" * 300)
    started, done = engine.list_reply_texts()
    assert started == "工单 1 已开始（shop）。" and len(done) < 100
    assert engine.delivered_rows[-1].act.document == "好" * 300
    assert sum(isinstance(row.act, Seen) for row in engine.delivered_rows) == 2


def test_rule_accepts_without_router_when_gate_admits_sender(engine):
    engine.configure(extra_toml=LINT_RULE_TOML)
    assert engine.submit_message("/lint", "a", "carol").state == "dropped"
    assert engine.submit_message("/lint", "b", "helper").state == "observed"
    mandate = engine.get_mandate(engine.submit_message("@desk /lint all", "c").ticket)
    assert (mandate.text, mandate.paths, mandate.check, mandate.goal) == (
        "@desk /lint all",
        ("src/**",),
        "ruff check",
        "Lint.",
    )


def test_observed_trigger_opens_ticket_only_when_accepted_manually(engine):
    engine.configure(ops='watch = "bugs"', extra_toml='[repos.blog]\nurl = "/repos/blog"')
    record = engine.submit_message("the export is broken", addressed=False)
    engine.route_pending(repo="blog")
    assert engine.router_inputs[0].triggers[0].watch == "bugs"
    assert engine.reload_trigger(record).state == "observed"
    assert not engine.run(tickets.list_tickets) and not engine.list_reply_texts()
    ticket = engine.run(acceptance.accept_trigger_manually, engine.context, record.id, Person("root"))
    assert (ticket.repo, engine.get_mandate(ticket.id).policy) == ("blog", "Accepted by root.")
    with pytest.raises(UsageError, match="accepted"):
        engine.run(acceptance.accept_trigger_manually, engine.context, record.id, Person("root"))


def test_manual_acceptance_is_refused_when_text_is_truncated(engine):
    engine.configure(ops='watch = "bugs"')
    record = engine.submit_message("the export is", addressed=False, is_truncated=True)
    engine.route_pending()
    with pytest.raises(UsageError, match="whole text"):
        engine.run(acceptance.accept_trigger_manually, engine.context, record.id, Person("root"))


def test_inferred_message_starts_but_never_stops_ticket_in_auto_mode(engine):
    engine.configure(top_level_keys='inferred = "auto"')
    ticket_id = engine.open_ticket("the build is red", sender="helper")
    engine.submit_message("stop ticket 1", "u", "helper")
    engine.route_pending("stop", ticket=ticket_id)
    engine.submit_message("/stop", "t", "helper")
    assert engine.get_ticket(ticket_id).stage == "queued"


def test_removal_from_allow_stops_tickets_and_drops_pending_requests(engine):
    revoked_id, other_id = engine.open_ticket(), engine.open_ticket(thread="u", sender="bob")
    pending_record = engine.submit_message("and this", "v")
    engine.start_tickets()
    engine.configure(allow=["bob"])
    assert engine.run(mandates.revoke_invalid_mandates, engine.settings) == [revoked_id]
    engine.route_pending()
    assert [engine.get_ticket(ticket_id).stage for ticket_id in (revoked_id, other_id)] == ["stopped", "working"]
    assert engine.reload_trigger(pending_record).state == "dropped"
    assert "may no longer" in engine.list_reply_texts()[-1]
    engine.submit_message("/resume", sender="bob")
    assert engine.open_ticket("I take this over", sender="bob") == 3
    assert engine.get_ticket(revoked_id).stage == "stopped"


def test_repo_allow_list_rejects_request_of_other_sender(engine):
    engine.configure(shop='allow = ["Bob"]')
    assert engine.open_ticket() is None
    assert engine.list_reply_texts() == ["You are not on the list for shop."]


def test_repo_allow_list_prevents_other_sender_from_controlling_ticket(engine):
    engine.configure(shop='allow = ["Bob"]')
    ticket_id = engine.open_ticket(thread="u", sender="bob")
    engine.start_tickets()
    engine.submit_message("/stop", "u")
    engine.submit_message(f"/stop {ticket_id}", "v")
    engine.submit_message("delete it all", "u")
    assert engine.get_ticket(ticket_id).stage == "working" and not engine.drain_inbox(ticket_id)


def test_repo_plan_first_applies_to_mandate(engine):
    engine.configure(shop="plan_first = true")
    assert engine.get_mandate(engine.open_ticket()).plan_first


def test_repo_language_applies_to_replies(engine):
    engine.configure(shop='language = "zh"')
    engine.open_ticket()
    engine.start_tickets()
    assert "工单" in engine.list_reply_texts()[0]


def test_directory_is_rejected_as_repository_when_source_is_not_terminal(engine):
    assert engine.open_ticket(repo="/etc") is None


def test_directory_is_accepted_as_repository_when_source_is_terminal(engine):
    assert engine.get_mandate(engine.open_ticket(source="terminal", repo="/code/x")).url == "/code/x"


def test_schedule_skips_router_and_never_overlaps(engine):
    engine.configure(
        extra_toml='[sources.cron]\ntype = "schedule"\n[sources.cron.jobs.deps]\ncron = "0 3 * * *"\ntext = "x"'
    )

    def fire_schedule():
        return engine.submit_message("update", "deps", "schedule", source="cron", kind="schedule", repo="shop")

    assert (fire_schedule().state, fire_schedule().state) == ("accepted", "ignored")
    assert not engine.run(mandates.revoke_invalid_mandates, engine.settings)
    engine.record_outcome(*engine.start_tickets())
    assert fire_schedule().ticket == 2


def test_rejected_triggers_list_last_addressed_request_per_unlisted_sender(engine):
    engine.submit_message("fix it", sender="carol")
    engine.submit_message("lunch?", sender="dave", addressed=False)
    engine.submit_message("fix that", sender="erin")
    engine.submit_message("please fix it", sender="carol")
    engine.submit_message("never mind", sender="carol", addressed=False)
    rejected_triggers = engine.run(unlisted_senders.list_rejected_triggers, ["ops"], 0)
    assert [(trigger.sender.id, trigger.text) for trigger in rejected_triggers] == [
        ("carol", "please fix it"),
        ("erin", "fix that"),
    ]
