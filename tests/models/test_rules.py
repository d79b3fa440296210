"""The pure rules: roles, escalation, scores and the recommended escalation chain."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from frontdesk.core import escalation
from frontdesk.core.budget import BudgetLimits, BudgetUsage, compute_budget_fraction
from frontdesk.core.roles import infer_task_role
from frontdesk.core.usage import FeedbackTally, RouteStatistics
from frontdesk.models.catalog_entries import ModelEntry
from frontdesk.models.ranking import recommend_escalation_chain
from frontdesk.models.scoring import BUILTIN_JOB_KINDS, rank_models, score_model

KINDS_BY_NAME = {kind.name: kind for kind in BUILTIN_JOB_KINDS}


@pytest.mark.parametrize(
    ("role", "tags"),
    [
        ("explore", "[explore] [SCOUT] 【探索】 探索: 探索："),
        ("plan", "[Plan] [planner] 【规划】 规划: 规划："),
        ("patch", "[PATCH] [coder] 【修补】 修补: 修补："),
    ],
)
def test_role_tag_overrides_keywords(role, tags):
    for tag in tags.split():
        assert infer_task_role(tag, "fix, explain, design") == (role, role != "patch")
        assert infer_task_role("fix", f"explain the design {tag}") == (role, role != "patch")


@pytest.mark.parametrize(
    ("role", "keywords"),
    [
        ("explore", "explore Investigate audit explain 探索 排查 解释 不理解"),
        ("plan", "plan DESIGN 架构 规划 方案 设计"),
        ("patch", "patch implement fix refactor 修补 修复 实现"),
    ],
)
def test_keyword_selects_role_without_restricting_tools(role, keywords):
    for keyword in keywords.split():
        assert infer_task_role("", f"请{keyword}一下 design") == (role, False)


def test_patch_keyword_overrides_explore_keyword():
    assert infer_task_role("", "explain, then fix").role == "patch"


def test_role_keyword_matches_only_whole_words():
    assert infer_task_role("", "explain the prefix").role == "explore"
    assert infer_task_role("", "the planet's auditorium").role == "patch"


def test_failed_proof_is_retried_then_escalated_then_blocked():
    assert [escalation.choose_failure_action("proof_failed", retries, 0, 1) for retries in range(2)] == [
        "retry",
        "escalate",
    ]
    assert [escalation.choose_failure_action("proof_failed", retries, 1, 1) for retries in range(3)] == [
        "retry",
        "retry",
        "ask",
    ]


def test_other_failures_escalate_without_retry_then_block():
    for failure_kind in ("gave_up", "circling", "share_spent"):
        assert [escalation.choose_failure_action(failure_kind, 0, level, 1) for level in range(2)] == [
            "escalate",
            "ask",
        ]


@given(st.integers(0, 5), st.data())
def test_repeated_failures_escalate_through_every_level_then_block(max_level, data):
    level = retries = 0
    for _ in range(3 * max_level + 3):
        failure_kind = data.draw(st.sampled_from(["proof_failed", "gave_up", "circling", "share_spent"]))
        action = escalation.choose_failure_action(failure_kind, retries, level, max_level)
        if action == "ask":
            break
        level, retries = (level, retries + 1) if action == "retry" else (level + 1, 0)
    assert (action, level) == ("ask", max_level)


@given(st.integers(0, 8))
def test_escalation_thresholds_increase_strictly_to_one(max_level):
    thresholds = [0, *(escalation.get_escalation_threshold(level, max_level) for level in range(max_level + 1))]
    assert thresholds == sorted(set(thresholds))
    assert thresholds[-1] == 1


@pytest.mark.parametrize(("max_steps", "expected_last_steps"), [(20, [10, 15]), (200, [140, 170]), (1000, [940, 970])])
def test_later_levels_reserve_half_the_cost_but_only_the_steps_they_need(max_steps, expected_last_steps):
    limits = BudgetLimits(max_steps, 10**6, 4.0, 600)
    for level, (steps, cost) in enumerate(zip(expected_last_steps, [2.0, 3.0], strict=True)):
        threshold = escalation.get_escalation_threshold(level, 2)
        assert compute_budget_fraction(BudgetUsage(steps=steps - 1, cost=cost - 0.01), limits) < threshold
        assert (
            compute_budget_fraction(BudgetUsage(steps=steps), limits)
            == compute_budget_fraction(BudgetUsage(cost=cost), limits)
            == threshold
        )


def build_entry(tags, **fields):
    return ModelEntry(**{"strength": 6, "speed": 9, "thrift": 8, "tags": frozenset(tags.split())} | fields)


@pytest.mark.parametrize(
    ("kind", "tags", "expected"),
    [
        ("reasoning", "reasoning coding", 3 + 12 + 0.3 + 0.512),
        ("coding", "coding long_context", 3 + 15 + 0.3),
        ("longcontext", "long_context coding", 2.56 + 3 + 0.3),
        ("fast", "fast reasoning coding", 27 + 12 + 1.8),
        ("general", "coding", 12 + 5.4 + 2.4 + 0.3),
        ("coding", "coding fast", 18 - 2),
        ("coding", "coding reasoning", 18 - 0.5),
        ("general", "reasoning", 19.8 - 2),
        ("general", "unstable fast", 19.8 - 4 - 2),
    ],
)
def test_score_equals_sum_of_breakdown(kind, tags, expected):
    model_score = score_model("p/m", build_entry(tags), KINDS_BY_NAME[kind])
    assert model_score.score == pytest.approx(expected) == sum(model_score.breakdown.values())


@pytest.mark.parametrize(
    ("trials", "correct", "bonus"), [(2, 2, 0), (2, 0, 0), (3, 3, 1.5), (10, 9, 1.5), (9, 8, 0), (7, 3, 0), (5, 2, -3)]
)
def test_feedback_affects_score_from_three_trials(trials, correct, bonus):
    assert (
        score_model("p/m", build_entry("coding"), KINDS_BY_NAME["coding"], FeedbackTally(trials, correct)).score
        == 18 + bonus
    )


def test_score_ties_are_broken_by_strength_then_name():
    weak, strong = build_entry("", strength=1, speed=5, thrift=5), build_entry("", strength=6, speed=5, thrift=4)
    ranked = rank_models({"p/a": weak, "p/C": strong, "p/b": strong}, KINDS_BY_NAME["fast"], {})
    assert [(model_score.model, model_score.score) for model_score in ranked] == [
        ("p/b", 22.8),
        ("p/C", 22.8),
        ("p/a", 22.8),
    ]


@pytest.mark.parametrize(
    ("kind", "tag"), [("reasoning", "reasoning"), ("coding", "coding"), ("longcontext", "long_context")]
)
def test_model_qualifies_only_when_available_and_tagged(kind, tag):
    models = {
        "p/off": build_entry(tag, available=False),
        "p/untagged": build_entry("", strength=10),
        "p/m": build_entry(tag),
    }
    assert [model_score.model for model_score in rank_models(models, KINDS_BY_NAME[kind], {})] == ["p/m"]


def test_recommended_chain_starts_with_cheapest_reliable_route():
    records = [
        RouteStatistics("p/for-hard-ones", 10, 3, 9.0),
        RouteStatistics("p/surest", 100, 80, 30.0),
        RouteStatistics("p/cheap", 100, 75, 7.0),
        RouteStatistics("p/weak", 100, 40, 1.0),
        RouteStatistics("p/new", 2, 2, 0.01),
        RouteStatistics("p/unpriced", 10, 10, None),
        RouteStatistics("p/useless", 10, 0, 0.0),
    ]
    assert recommend_escalation_chain(records) == ["p/cheap", "p/surest", "p/for-hard-ones"]
    assert recommend_escalation_chain(records[4:]) == []
