"""The diagnosis of a repository's access, setup and check."""

import pytest

from frontdesk.app.admin.repo_check import diagnose_repository
from frontdesk.core.errors import UsageError
from tests.support.repos import make_repo


async def test_diagnosis_passes_when_repository_is_valid(workspace_harness, repo):
    workspace_harness.configure_repo(repo, setup="touch installed", check="test -e installed")
    findings = await diagnose_repository(workspace_harness.runtime, "calculator", workspace_harness.credential_provider)
    assert [(finding.subject, finding.ok) for finding in findings] == [
        ("Repository", True),
        ("Setup", True),
        ("Tools", True),
        ("Check", True),
    ]


async def test_diagnosis_announces_each_step_before_its_finding(workspace_harness, repo):
    workspace_harness.configure_repo(repo, setup="touch installed", check="test -e installed")
    items = []
    await diagnose_repository(
        workspace_harness.runtime, "calculator", workspace_harness.credential_provider, items.append
    )
    assert [getattr(item, "subject", item) for item in items[2:]] == [
        "Running the setup: touch installed",
        "Setup",
        "Reading tool versions in the sandbox",
        "Tools",
        "Running the check: test -e installed",
        "Check",
    ]
    assert items[5].detail.startswith("python3: Python 3.")


@pytest.mark.parametrize(
    ("settings", "subject", "detail"),
    [
        ({"base": "trunk"}, "Repository", "has no branch trunk"),
        ({"setup": "echo no registry; false"}, "Setup", "no registry"),
        ({"check": "no-such-runner"}, "Check", "no-such-runner is missing"),
        ({}, "Check", "AssertionError"),
    ],
)
async def test_diagnosis_explains_the_failing_step(workspace_harness, repo, settings, subject, detail):
    workspace_harness.configure_repo(repo, **settings)
    last_finding = (
        await diagnose_repository(workspace_harness.runtime, "calculator", workspace_harness.credential_provider)
    )[-1]
    assert (last_finding.subject, last_finding.ok) == (subject, False)
    assert detail in last_finding.detail and last_finding.fix


@pytest.mark.parametrize(("passing_count", "failing_count", "is_ok"), [(2, 1, True), (1, 2, False)])
async def test_check_is_ok_only_when_most_tests_pass(workspace_harness, tmp_path, passing_count, failing_count, is_ok):
    results = [True] * passing_count + [False] * failing_count
    methods = "".join(f"    def test_{index}(self): assert {result}\n" for index, result in enumerate(results))
    repo = make_repo(tmp_path / "suite", {"test_a.py": f"import unittest\nclass A(unittest.TestCase):\n{methods}"})
    finding = (await diagnose_repository(workspace_harness.runtime, str(repo), workspace_harness.credential_provider))[
        -1
    ]
    expected_counts = {"passed": passing_count, "failed": failing_count, "skipped": 0, "load_errors": 0}
    assert (finding.ok, finding.data["tests"]) == (is_ok, expected_counts)


async def test_diagnosis_suggests_nearest_name_when_name_is_unknown(workspace_harness, repo):
    workspace_harness.configure_repo(repo)
    with pytest.raises(UsageError, match="did you mean 'calculator'"):
        await diagnose_repository(workspace_harness.runtime, "calculater", workspace_harness.credential_provider)


async def test_diagnosis_names_malformed_manifest_when_no_check_is_detected(workspace_harness, tmp_path):
    repo = make_repo(tmp_path / "web", {"package.json": '{"scripts": {"test": "true"},}'})
    last_finding = (
        await diagnose_repository(workspace_harness.runtime, str(repo), workspace_harness.credential_provider)
    )[-1]
    assert not last_finding.ok and "package.json is malformed" in last_finding.detail
