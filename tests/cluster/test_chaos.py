"""Fault injection in a cluster."""

import pytest

from tests.support.chaos_scenario import run_chaos_scenario


@pytest.mark.cluster
@pytest.mark.timeout(600)
def test_every_ticket_ends_once_when_processes_are_killed_frozen_or_restarted(tmp_path, postgres, temporal):
    node_faults = [("frozen", "worker"), ("killed", "candidate"), ("frozen", "verifier")]
    result = run_chaos_scenario(tmp_path, postgres, temporal, 12, node_faults)
    assert result.faults == {}
    assert result.takeover_count >= 3
    result.coverage.assert_complete()
