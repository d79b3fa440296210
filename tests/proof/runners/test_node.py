"""The node:test, Jest, Vitest and Mocha adapters against the real runners."""

import json
import re
from dataclasses import dataclass

import pytest

from frontdesk.proof.runners import CaseId, FileCoverage, Selection, run_with_adapters
from tests.support.programs import install_npm_packages
from tests.support.runners import get_message, get_outcomes

TESTS = """
    const assert = require("assert"), { add } = require("./calculator.cjs");
    describe("add", () => {
      it("sums", () => assert.strictEqual(add(2, 3), 5));
      it("repeats", () => {});
      it("repeats", () => {});
      it.skip("waits", () => {});
    });
"""
OUTCOMES = {
    "add.test.js::add::sums": "failed",
    "add.test.js::add::repeats (1 of 2)": "passed",
    "add.test.js::add::repeats (2 of 2)": "passed",
    "add.test.js::add::waits": "skipped",
}


@dataclass
class Project:
    """A package whose `npm test` starts one runner."""

    command: str
    header: str = ""
    toolchains: tuple = ()

    def build_files(self, overrides=None):
        return {
            "package.json": json.dumps({"scripts": {"test": self.command}}),
            "calculator.cjs": "exports.add = (a, b) => a - b;",
            "add.test.js": self.header + TESTS,
        } | (overrides or {})

    async def run_tests(self, harness, overrides=None, command="npm test", **options):
        return await harness.run_command(self.build_files(overrides), command, toolchains=self.toolchains, **options)


@pytest.fixture(
    params=["node", *(pytest.param(name, marks=pytest.mark.services) for name in ("jest", "vitest", "mocha"))]
)
def project(request):
    if request.param == "node":
        return Project("node --test", 'const { describe, it } = require("node:test");')
    modules = install_npm_packages("test-runners", "jest", "vitest", "mocha").resolve()
    arguments = {"jest": "", "vitest": "run --globals", "mocha": "'*.test.js'"}[request.param]
    return Project(f"{modules}/.bin/{request.param} {arguments}", toolchains=(modules.parent,))


async def test_adapter_reports_each_test_and_preserves_output(harness, project):
    async with harness.open_sandbox(project.build_files(), toolchains=project.toolchains) as sandbox:
        plain_result = await sandbox.run("npm test", timeout_seconds=150)
        run = await run_with_adapters(sandbox, "npm test", timeout_seconds=150)
    assert get_outcomes(run) == OUTCOMES
    assert run.report.is_complete
    assert "-1" in get_message(run, "sums")
    expected, actual = (
        (
            result.exit_code,
            re.sub(r"(?m)^ *(Time:|Duration|Start at).*| ?\(?[\d.]+ ?m?s\)?|[\d.]+", "", result.output.head),
        )
        for result in (plain_result, run.result)
    )
    assert actual == expected


async def test_adapter_reports_load_error_when_import_fails(harness, project):
    run = await project.run_tests(harness, {"calculator.cjs": "require('absent-module');"})
    assert get_outcomes(run) == {"add.test.js": "load_error"}
    assert "absent-module" in get_message(run, "")
    assert run.report.cases[0].origin == "calculator.cjs"


async def test_adapter_reports_file_that_raised_error(harness, project):
    tests = 'it("source", () => { require("./calculator.cjs").add(); }); it("own", () => { absent; });'
    files = {"calculator.cjs": "exports.add = () => absent;", "add.test.js": project.header + tests}
    run = await project.run_tests(harness, files)
    assert {case.id.name: case.origin for case in run.report.cases} == {
        "source": "calculator.cjs",
        "own": "add.test.js",
    }


async def test_inverted_selection_runs_other_files_past_a_failure(harness, project):
    project.command += "" if project.header else " --bail=1" if "mocha" not in project.command else " --bail"
    tests = project.header + 'it("first", () => { throw Error(); }); it("second", () => {});'
    selection = Selection(excluded_cases=[CaseId("add.test.js", "", "")])
    run = await project.run_tests(harness, {"other.test.js": tests}, selection=selection)
    assert get_outcomes(run) == {"other.test.js::first": "failed", "other.test.js::second": "passed"}
    assert run.report.is_complete


@pytest.mark.parametrize("project", [pytest.param("mocha", marks=pytest.mark.services)], indirect=True)
async def test_mocha_selection_keeps_setup_file_and_repeats_failed_hook(harness, project):
    files = {
        "_setup.test.js": "global.limit = 1;",
        "hook.test.js": 'describe("limit", () => { it("reads", () => limit); after(() => { throw Error(); }); });',
    }
    selection = Selection([CaseId("hook.test.js", 'limit > "after all" hook', "")])
    assert get_outcomes(await project.run_tests(harness, files, selection=selection)) == {
        "hook.test.js::limit::reads": "passed",
        'hook.test.js::limit > "after all" hook': "failed",
    }


@pytest.mark.parametrize("project", [pytest.param("vitest", marks=pytest.mark.services)], indirect=True)
async def test_vitest_reports_unhandled_error_as_failure(harness, project):
    tests = 'it("adds", async () => { Promise.reject(Error()); await new Promise((end) => setTimeout(end, 20)); });'
    assert get_outcomes(await project.run_tests(harness, {"add.test.js": tests})) == {
        "add.test.js::adds": "passed",
        "add.test.js::unhandled error": "failed",
    }


@pytest.mark.parametrize("source", ["process.exit(0);", "exports.add = () => process.exit(0);"])
async def test_report_is_not_successful_when_source_exits(harness, project, source):
    run = await project.run_tests(harness, {"calculator.cjs": source})
    assert not run.report.is_complete or {"failed", "load_error"} & set(get_outcomes(run).values())


async def test_selection_omits_other_files_when_script_overrides_node_options(harness, project):
    project.command = f"NODE_OPTIONS=--no-deprecation {project.command}"
    selection = Selection([CaseId("add.test.js", "add", "sums")])
    outcomes = get_outcomes(await project.run_tests(harness, {"other.test.js": "throw 1;"}, selection=selection))
    assert outcomes["add.test.js::add::sums"] == "failed"
    assert outcomes.items() <= OUTCOMES.items()


@pytest.mark.parametrize("command", ["node --test", "node outer.test.js", "node --test --test-isolation=none"])
async def test_node_adapter_omits_nested_run(harness, command):
    files = {
        "inner.js": "require('node:test')('inner', () => {});",
        "outer.test.js": """
            require("node:test")("outer", async (context) => {
              await context.test("subtest", () => require("child_process").execSync("node --test inner.js"));
            });
        """,
    }
    run = await harness.run_command(files, command)
    assert get_outcomes(run) == {"outer.test.js::outer": "passed", "outer.test.js::outer::subtest": "passed"}
    assert run.report.is_complete


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        (Selection(files=["add.test.js"]), FileCoverage(covered=(2, 5), uncovered=(3, 8))),
        (None, FileCoverage(covered=(2, 3, 5), uncovered=(8,), is_approximate=True)),
    ],
    ids=["by block", "by function"],
)
async def test_coverage_separates_covered_from_uncovered_lines(harness, project, selection, expected):
    source = """
        export function add(a, b) {
          if (a === undefined) {
            throw new Error("a is undefined");
          }
          return a + b;
        }
        function negate(a) {
          return -a;
        }
    """
    files = {"calculator.js": source, "add.test.js": "import { add } from './calculator.js';\n"}
    if "vitest" not in project.command:
        files = {
            "calculator.js": source.replace("export", "exports.add ="),
            "add.test.js": f"{project.header} const {{ add }} = require('./calculator.js');\n",
        }
    files["add.test.js"] += "it('adds', () => { add(2, 3); });"
    run = await project.run_tests(
        harness, files, coverage_lines={"calculator.js": [2, 3, 4, 5, 8]}, selection=selection
    )
    assert run.coverage == {"calculator.js": expected}
