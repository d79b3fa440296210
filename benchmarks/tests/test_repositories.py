"""The repositories benchmark, on small repositories that need no registry."""

import pytest

from benchmarks.figures import BenchmarkOptions
from benchmarks.repositories import CaseOutcome, Mutation, RepositoryCase, measure_cases, measure_figures
from tests.support.repos import make_repo, run_git

FILES = {
    "numbers_module.py": "def double(value):\n    return 2 * value\n\n\ndef negate(value):\n    return -value\n",
    "test_numbers.py": (
        "import unittest\nfrom numbers_module import double\n\n\nclass Test(unittest.TestCase):\n"
        "    def test_double(self):\n        self.assertEqual(double(2), 4)\n"
    ),
}


@pytest.mark.parametrize(("old", "is_usable"), [("2 * value", True), ("-value", False)])
async def test_repository_is_usable_only_when_mutation_fails_a_test(tmp_path, old, is_usable):
    commit = run_git(make_repo(tmp_path / "acme+numbers", FILES), "rev-parse", "HEAD").strip()
    case = RepositoryCase("acme/numbers", commit, Mutation("numbers_module.py", old, "value"), 1, "One test function.")
    [outcome] = await measure_cases([case], tmp_path, tmp_path / "work")
    assert (outcome.passed_count, outcome.is_usable) == (1, is_usable)


@pytest.mark.parametrize(
    ("passed_count", "failed_count", "is_usable"), [(90, 10, True), (89, 0, False), (95, 20, False)]
)
def test_outcome_is_usable_only_when_ninety_percent_pass(passed_count, failed_count, is_usable):
    assert CaseOutcome("acme/shop", 100, [], passed_count, failed_count, catches_mutation=True).is_usable is is_usable


def test_mutation_is_rejected_when_text_is_ambiguous():
    with pytest.raises(ValueError, match="has it 2 times"):
        Mutation("a.py", "x", "y").apply_to(b"x + x")


def test_benchmark_is_skipped_when_case_file_is_missing(tmp_path):
    assert measure_figures(BenchmarkOptions(data_directory=tmp_path)) == []
