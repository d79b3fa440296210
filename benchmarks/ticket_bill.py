"""Measures the billed input of a proved Ticket, for the Worker and the Verifier."""

from benchmarks.context_bill import PRICING_DESCRIPTION, count_input_tokens
from benchmarks.figures import Figure, run_benchmark
from benchmarks.sizes.scripted_desk import open_scripted_desk
from frontdesk.testing.model import make_finish_turn, make_submission_turn, make_tool_turn
from tests.support.cli import run_frontdesk_json
from tests.support.objections import REQUEST, build_test
from tests.support.repos import CALCULATOR_FILES, CHECK_COMMAND
from tests.support.turns import FIX_TURN

HEADINGS = ("Proved Ticket", "Worker", "Verifier", "Target")
CHECK_TURN = make_tool_turn("shell", command=CHECK_COMMAND)
# `add` then passes the existing test, and fails the Verifier's.
PARTIAL_FIX_TURN = make_tool_turn("edit", path="calculator.py", old="a - b", new="a * b - 1")
CORRECTION_TURN = make_tool_turn("edit", path="calculator.py", old="a * b - 1", new="a + b")


def measure_ticket(read_count, has_objection):
    files = {f"notes/f{index}": f"line {index:05} of a source file\n" * 110 for index in range(read_count)}
    reads = [make_tool_turn("shell", command=f"cat {path}") for path in files]
    finish_turns, inspection_turns = [CHECK_TURN, make_finish_turn()], [reads[0], CHECK_TURN]
    worker_turns, verifier_turns = [FIX_TURN, *finish_turns], [*inspection_turns, make_submission_turn()]
    if has_objection:
        worker_turns = [PARTIAL_FIX_TURN, *finish_turns, CORRECTION_TURN, *finish_turns]
        verifier_turns = [*inspection_turns, make_submission_turn(build_test()), *verifier_turns]
    with open_scripted_desk() as desk:
        desk.create_repository(CALCULATOR_FILES | files, check=CHECK_COMMAND)
        model = desk.model
        model.set_script([*reads, *worker_turns])
        model.set_verifier_script(verifier_turns)
        report = run_frontdesk_json("run", REQUEST, "--repo", "shop", timeout=600)
    assert report["proof"]["verdict"] == "proved", report["proof"]
    assert len(model.requests) == read_count + len(worker_turns)
    _, worker_tokens = count_input_tokens(model.requests)
    _, verifier_tokens = count_input_tokens(model.verifier_requests)
    total_tokens = worker_tokens + verifier_tokens
    return Figure(
        f"{read_count} files read{', one upheld objection' if has_objection else ''}: {total_tokens:,.0f} tokens",
        f"{worker_tokens:,.0f} in {len(model.requests)} steps",
        "Billed input of a real `frontdesk run` with a one-line fix, at four bytes a token. The scripted Worker reads"
        " files of 3 KB, edits, runs the check and finishes. The scripted Verifier reads one file, runs the check and"
        f" submits. {PRICING_DESCRIPTION} The two share no cache. Output tokens are not counted.",
        f"{verifier_tokens:,.0f} in {len(model.verifier_requests)} steps ({verifier_tokens / total_tokens:.0%})",
    )


def measure_figures(options):
    cases = [(4, False), (4, True), (40, False)]
    return [measure_ticket(*case) for case in (cases[:1] if options.quick else cases)]


if __name__ == "__main__":
    run_benchmark(measure_figures)
