"""The go test, cargo test and CTest adapters against the real runners."""

import re
import shutil

import pytest

from frontdesk.proof.runners import CaseId, FileCoverage, Selection, run_with_adapters
from tests.support.runners import get_message, get_outcomes
from tests.support.sandboxes import get_command_output
from tests.support.shortcut_projects import SETUP_GO_CACHE, install_go

pytestmark = pytest.mark.services

GO_FILES = {
    "go.mod": "module example.test/sums\ngo 1.22\n",
    "sums.go": """
        package sums

        func Add(a, b int) int {
            return a - b
        }

        func Negate(a int) int {
            return -a
        }
    """,
    "sums_test.go": """
        package sums

        import ("fmt"; "testing")

        func TestAdd(t *testing.T) {
            t.Run("zero", func(t *testing.T) { t.Log("hidden") })
            t.Run("positive", func(t *testing.T) { t.Errorf("got %d", Add(2, 3)) })
        }
        func TestPrint(t *testing.T) { fmt.Println("--- PASS: TestNested (0.00s)") }
        func TestSkip(t *testing.T) { t.Skip() }
    """,
    "broken/broken_test.go": "package broken\nvar value = undefinedName\n",
    "leaks/leaks_test.go": 'package leaks\nimport ("os"; "testing")\nfunc TestLeak(t *testing.T) {}\n'
    "func TestMain(m *testing.M) { m.Run(); os.Exit(1) }\n",
    "skips/skips_test.go": 'package skips\nimport ("os"; "testing")\nfunc TestMain(m *testing.M) { os.Exit(0) }\n'
    "func TestQuery(t *testing.T) {}\n",
    "untested/untested.go": "package untested\nfunc Run() { println() }\n",
    "exits/exits_test.go": 'package exits\nimport "testing"\nfunc TestExit(t *testing.T) {}\n',
}
GO_OUTCOMES = {
    ".::TestAdd": "failed",
    ".::TestAdd::zero": "passed",
    ".::TestAdd::positive": "failed",
    ".::TestPrint": "passed",
    ".::TestSkip": "skipped",
    "broken": "load_error",
    "leaks::TestLeak": "passed",
    "leaks": "failed",
    "skips": "skipped",
    "exits::TestExit": "passed",
}
CARGO_FILES = {
    "Cargo.toml": '[package]\nname = "sums"\nversion = "0.1.0"\nedition = "2021"\n',
    "src/lib.rs": """
        /// ```
        /// sums::add(1, 1);
        /// ```
        pub fn add(a: i32, b: i32) -> i32 { a - b }

        #[test] fn adds() { println!("test nested ... ok"); assert_eq!(add(2, 3), 5); }
        #[test] #[should_panic] fn panics() { panic!(); }
        #[test] #[ignore] fn waits() {}
    """,
}
CMAKE_FILES = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.21)
        project(sums NONE)
        enable_testing()
        add_test(NAME fails COMMAND sh -c "echo got -1; exit 1")
        add_test(NAME passes COMMAND true)
    """
}


async def test_go_adapter_reports_selects_and_measures(harness):
    # One sandbox serves every run, because each new one vets the standard library again.
    toolchain, cache = install_go()
    async with harness.open_sandbox(GO_FILES, toolchains=[toolchain, cache]) as sandbox:
        await get_command_output(sandbox, SETUP_GO_CACHE.format(cache=cache))

        async def run_go(command="go test ./...", **options):
            return await run_with_adapters(sandbox, command, timeout_seconds=170, **options)

        plain_result = await sandbox.run("go test ./...", timeout_seconds=170)
        run = await run_go(coverage_lines={"sums.go": [2, 4, 8]})
        verbose_runs = [await run_go(f"go test {option} ./...") for option in ("-v", "-json")]
        selected_run = await run_go("go test -tags fuzz . ./exits", selection=Selection([CaseId(".", "", "TestPrint")]))
        await sandbox.write_file("exits/exits.go", b'package exits\nimport "os"\nfunc init() { os.Exit(0) }')
        exited_run = await run_go("cd exits && go test")

    assert get_outcomes(run) == get_outcomes(verbose_runs[0]) == get_outcomes(verbose_runs[1]) == GO_OUTCOMES
    assert run.report.is_complete
    assert "got -1" in get_message(run, "positive")
    assert run.coverage == {"sums.go": FileCoverage(covered=(4,), uncovered=(8,))}
    expected, actual = (
        (result.exit_code, re.sub(r"[\d.]+s", "", result.output.head)) for result in (plain_result, run.result)
    )
    assert actual == expected
    assert get_outcomes(selected_run) == {".::TestPrint": "passed"}
    assert (exited_run.result.exit_code, exited_run.report.is_complete) == (0, False)


@pytest.mark.skipif(not shutil.which("cargo"), reason="cargo is not installed")
async def test_cargo_adapter_reports_and_selects(harness):
    async with harness.open_sandbox(CARGO_FILES) as sandbox:

        async def run_cargo(command="cargo test", **options):
            return await run_with_adapters(sandbox, command, timeout_seconds=170, **options)

        run = await run_cargo("cargo test -q --no-fail-fast")
        stopped_run = await run_cargo()
        selected_run = await run_cargo(selection=Selection([CaseId("src/lib.rs", "sums", "panics")]))
        await sandbox.write_file("src/lib.rs", b"invalid")
        broken_run = await run_cargo()

    assert get_outcomes(run) == {
        "src/lib.rs::sums::adds": "failed",
        "src/lib.rs::sums::panics": "passed",
        "src/lib.rs::sums::waits": "skipped",
        "doctests of sums::src/lib.rs - add": "passed",
    }
    assert (run.result.exit_code, run.report.is_complete, stopped_run.report.is_complete) == (101, True, False)
    assert "left: -1" in get_message(run, "adds")
    assert "Running" not in run.result.output.head
    assert get_outcomes(selected_run) == {"src/lib.rs::sums::panics": "passed"}
    assert get_outcomes(broken_run) == {"Cargo.toml": "load_error"}


@pytest.mark.skipif(not shutil.which("ctest"), reason="CMake is not installed")
@pytest.mark.parametrize("command", ["ctest --test-dir build", "make -C build test", "cmake --build build -t test"])
async def test_ctest_adapter_reports_each_test(harness, command):
    run = await harness.run_command(CMAKE_FILES, f"cmake -B build && {command}")
    assert get_outcomes(run) == {"ctest::fails": "failed", "ctest::passes": "passed"}
    assert run.result.exit_code
    assert run.report.is_complete


@pytest.mark.skipif(not shutil.which("ctest"), reason="CMake is not installed")
async def test_ctest_selection_runs_only_selected_test(harness):
    selection = Selection([CaseId("", "ctest", "passes")])
    run = await harness.run_command(CMAKE_FILES, "cmake -B build && cd build && ctest", selection=selection)
    assert get_outcomes(run) == {"ctest::passes": "passed"}
