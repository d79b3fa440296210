"""JUnit XML, malformed adapter output and report serialization."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from frontdesk.proof.runners import CaseId, CaseOutcome, RunReport
from frontdesk.proof.runners.cargo_output import parse_cargo_log
from frontdesk.proof.runners.go_output import parse_test_log
from frontdesk.proof.runners.junit_xml import parse_junit_xml
from frontdesk.proof.runners.records import CoverageBuilder, parse_records
from frontdesk.proof.runners.report import ReportBuilder
from tests.support.runners import get_message, get_outcomes

JUNIT_XML = """<testsuite name="Sums" file="sums.rb">
<testcase classname="Sums" name="adds" time="0.5"><failure>got -1</failure></testcase>
<testcase name="waits"><skipped/></testcase><testcase name="passes" time="unknown"/></testsuite>"""


def build_junit_report(content):
    builder = ReportBuilder({"junit"})
    parse_junit_xml(content, builder, builder.add_case)
    return builder.build_report()


async def test_junit_report_includes_only_files_that_the_command_wrote(harness):
    files = {"template.txt": JUNIT_XML, "reports/stale.xml": '<testsuite><testcase name="stale"/></testsuite>'}
    run = await harness.run_command(files, "cp template.txt reports/new.xml", junit_glob="reports/*.xml")
    assert get_outcomes(run) == {
        "sums.rb::Sums::adds": "failed",
        "sums.rb::Sums::waits": "skipped",
        "sums.rb::Sums::passes": "passed",
    }
    assert get_message(run, "adds") == "got -1"


async def test_junit_case_is_omitted_when_an_adapter_reported_it(harness):
    command = "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest --junitxml=report.xml"
    run = await harness.run_command({"test_a.py": "def test_a(): pass"}, command, junit_glob="report.xml")
    assert get_outcomes(run) == {"test_a.py::test_a": "passed"}


@pytest.mark.parametrize(
    "content",
    [
        b'<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>',
        b"<a>" * 200,
        b"<testsuite>",
        b'<?xml version="1.0" encoding="x"?><a/>',
    ],
    ids=["entity", "nesting", "truncated", "encoding"],
)
def test_junit_report_is_incomplete_when_xml_is_invalid(content):
    assert not build_junit_report(content).is_complete


def test_report_with_50_000_duplicates_has_unique_ids_and_round_trips():
    report = build_junit_report(b"<testsuite>" + b'<testcase name="same"/>' * 50_000 + b"</testsuite>")
    assert report.get_ids(CaseOutcome.PASSED) == {CaseId("", "", "same", index, 50_000) for index in range(50_000)}
    assert msgspec.json.decode(msgspec.json.encode(report), type=RunReport) == report


@given(st.binary())
def test_report_is_incomplete_when_adapter_output_is_arbitrary(content):
    builders = [ReportBuilder() for _ in range(3)]
    parse_records(b'{"type":"start","runner":"pytest"}\n' + content, builders[0], CoverageBuilder({}))
    parse_test_log(content.decode(errors="replace"), builders[1])
    parse_cargo_log(content.decode(errors="replace"), builders[2])
    assert not any(builder.build_report().is_complete for builder in builders)


async def test_report_keeps_finished_tests_when_command_times_out(harness, defer_timeouts):
    defer_timeouts("begun")
    tests = """
        import time, unittest
        class SlowTest(unittest.TestCase):
            def test_first(self): pass
            def test_second(self): print("begun"); time.sleep(60)
    """
    run = await harness.run_command({"test_slow.py": tests}, "python -m unittest", timeout_seconds=0.1)
    assert get_outcomes(run) == {"test_slow.py::SlowTest::test_first": "passed"}
    assert run.report.incomplete_reason == run.result.termination_reason != ""


def test_failure_message_has_no_escape_sequences():
    builder = ReportBuilder()
    builder.runners.add("vitest")
    builder.add_case(CaseId("a.test.js", "", "adds"), CaseOutcome.FAILED, "\x1b[31mReferenceError\x1b[39m: add")
    assert builder.build_report().cases[0].message == "ReferenceError: add"
