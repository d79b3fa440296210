"""Which modules `unittest` imports for a selection of tests."""

from frontdesk.proof.runners import CaseId, Selection

COMMAND = "python3 -m unittest"
CASE_SOURCE = "import unittest\n\nclass Case(unittest.TestCase):\n    def test_one(self):\n        pass\n"


async def test_unselected_module_is_not_imported(harness):
    case = CaseId("test_a.py", "Case", "test_one")
    files = {"test_a.py": CASE_SOURCE, "test_b.py": "print('imported test_b')"}
    run = await harness.run_command(files, COMMAND, selection=Selection(cases=[case], limits_imports=True))
    assert list(run.report.index_by_id()) == [case]
    assert "imported test_b" not in run.result.output.head


async def test_selected_case_runs_when_another_module_imports_its_class(harness):
    case = CaseId("shared.py", "Case", "test_one")
    files = {"shared.py": CASE_SOURCE, "test_b.py": "from shared import Case"}
    run = await harness.run_command(files, COMMAND, selection=Selection(cases=[case], limits_imports=True))
    assert list(run.report.index_by_id()) == [case]


async def test_selected_case_keeps_its_id_when_two_modules_collect_it(harness):
    cases = [CaseId("test_a.py", "Case", "test_one", index, 2) for index in range(2)]
    files = {"test_a.py": CASE_SOURCE, "test_b.py": "from test_a import Case"}
    run = await harness.run_command(files, COMMAND, selection=Selection(cases=cases[:1], limits_imports=True))
    assert list(run.report.index_by_id()) == cases
