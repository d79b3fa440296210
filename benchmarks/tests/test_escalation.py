"""The escalation simulation's arithmetic, on outcomes small enough to verify by hand."""

from copy import replace

import pytest

from frontdesk.core.settings import BudgetSettings

np = pytest.importorskip("numpy", reason="the simulation needs the bench group")
from benchmarks.escalation import score_held_out  # noqa: E402
from benchmarks.escalation_model import UNLIMITED, Outcomes, Policy, Rates, simulate_chains  # noqa: E402

OUTCOMES = Outcomes(
    ["cheap", "strong"],
    np.array([[1.0, 0.0], [1.0, 1.0]]),
    np.array([[0.1, 0.1], [1.0, 1.0]]),
    np.array([[80.0, 10.0], [10.0, 10.0]]),
)
NO_CHECK = Rates(0, 0, 0, steps=0)
POLICY = Policy(UNLIMITED)


@pytest.mark.parametrize(
    ("rates", "policy", "expected_solved", "expected_cost"),
    [
        ({"existing_catch": 0.5, "catch": 0.5}, {}, [1, 0.75], [0.1, 0.85]),
        ({"existing_catch": 1}, {"limits": BudgetSettings(max_steps=80).limits}, [1, 1], [1.05, 1.1]),
        # A verification by the strong model costs 2 steps at $0.10, or the 4 steps that 60,000 tokens amount to.
        ({"catch": 1, "steps": 2}, {}, [1, 1], [0.3, 1.5]),
        ({"catch": 1, "steps": 2, "tokens": 60_000}, {}, [1, 1], [0.5, 1.9]),
    ],
)
def test_later_level_adds_cost_only_when_it_is_reached(rates, policy, expected_solved, expected_cost):
    results = simulate_chains(OUTCOMES, np.array([[0, 1]]), replace(NO_CHECK, **rates), replace(POLICY, **policy))
    assert np.allclose(results, [[expected_solved], [expected_cost]])


@pytest.mark.parametrize(("keeps_candidates", "expected_solved"), [(True, 1), (False, 0.9)])
def test_false_block_loses_the_fix_only_when_candidates_are_not_kept(keeps_candidates, expected_solved):
    rates, policy = replace(NO_CHECK, existing_catch=1, false_block=0.1), Policy(UNLIMITED, keeps_candidates)
    solved, cost = simulate_chains(OUTCOMES, np.array([[1, 0]]), rates, policy)
    assert np.allclose([solved[0, 1], cost[0, 1]], [expected_solved, 1.01])


def test_chain_is_scored_on_the_held_out_half():
    scores = score_held_out(OUTCOMES, replace(NO_CHECK, catch=0.75), POLICY, np.array([[1.0], [0.0]]), [0.5])[0.5]
    assert np.allclose(scores, [[1], [0], [0.1]])
