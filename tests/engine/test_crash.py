"""Recovery of `serve` after SIGKILL."""

from tests.support.crash_scenario import run_crash_scenario


def test_server_loses_and_duplicates_nothing_when_killed_at_random_times(home):
    faults, _, coverage = run_crash_scenario(home, kill_count=4)
    assert len(faults) == 8 and not +faults
    coverage.assert_complete()
