"""`frontdesk eval`: scores models as the Router, a Worker or the Verifier."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated
lazy from shlex import quote

import typer

from frontdesk.cli.common import ConfigOption, JsonOption, echo, print_json, print_table, run_async
from frontdesk.cli.help_sections import SectionedGroup
from frontdesk.utils.text import format_cost, format_count, format_single_line
lazy from frontdesk.app.api import Request, open_default_desk
lazy from frontdesk.app.evals.cases import read_cases
lazy from frontdesk.app.evals.past_fixes import PastFix
lazy from frontdesk.app.evals.patch_cases import read_patch_cases
lazy from frontdesk.app.evals.router import SAMPLE_CASES_PATH, RouterCase, RouterScore, score_router
lazy from frontdesk.app.evals.scores import EvalAttempt, SkippedFix, WorkerEvalReport
lazy from frontdesk.app.evals.verifier import score_verifier
lazy from frontdesk.app.evals.verifier_scores import PatchResult, SkippedPatch, VerifierEvalReport, VerifierScore
lazy from frontdesk.app.evals.worker import WorkerEvalSpec, score_workers
lazy from frontdesk.runtime.runtime import open_runtime

commands = typer.Typer()
group = typer.Typer(
    cls=SectionedGroup,
    no_args_is_help=True,
    help="Score models as the Router, a Worker or the Verifier. The calls cost money.",
)
commands.add_typer(group, name="eval")

RoutesOption = Annotated[
    list[str] | None,
    typer.Option("--model", metavar="ROUTE", help="A Route to score. Repeat it to compare. Default: the role's own."),
]
NoRankOption = Annotated[bool, typer.Option("--no-rank", help="Keep the outcomes out of the models' ranking.")]


@group.command("router")
def evaluate_router(
    file: Annotated[
        Path | None, typer.Argument(metavar="FILE", help="Labelled messages, as JSON lines. Default: a small sample.")
    ] = None,
    model: RoutesOption = None,
    no_rank: NoRankOption = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score the Router on labelled messages: accuracy per action, confusion and cost."""
    cases = read_cases(file or SAMPLE_CASES_PATH, RouterCase)

    async def compute_scores() -> list[RouterScore]:
        async with open_runtime(config) as runtime:
            models = runtime.models
            routes = dict.fromkeys(map(models.resolve_route, model)) if model else [models.get_default_route("router")]
            return [await score_router(runtime, cases, route, record_feedback=not no_rank) for route in routes]

    if not file:
        echo(f"Using the bundled sample of {format_count(len(cases), 'model-labelled message')}.", "dim", err=True)
    scores = run_async(compute_scores())
    if as_json:
        print_json(scores)
    else:
        for score in scores:
            if score.overall.messages:
                _print_router_score(score)
    _exit_on_error(next((score.error for score in scores if score.error), None))


@group.command("worker")
def evaluate_workers(
    repo: Annotated[
        str | None,
        typer.Option(
            metavar="PATH|NAME", help="A directory, or a name in the settings. Default: the current directory."
        ),
    ] = None,
    last: Annotated[int, typer.Option(min=1, metavar="N", help="How many of the newest fixes to try.")] = 5,
    cases: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The fixes to try, as JSON lines. Overrides --last.")
    ] = None,
    model: RoutesOption = None,
    check: Annotated[str | None, typer.Option(metavar="CMD", help="The check. Default: the repository's.")] = None,
    paths: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="The paths that may change. Repeatable.")
    ] = None,
    max_steps: Annotated[int | None, typer.Option(metavar="N", help="Model calls for each attempt.")] = None,
    max_cost: Annotated[float | None, typer.Option(metavar="USD", help="US dollars for each attempt.")] = None,
    no_rank: NoRankOption = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score Workers on a repository's past fixes, judged by each fix's hidden tests. The repository is only read."""
    request = Request(repo=repo, check=check, paths=tuple(paths or ()), max_steps=max_steps, max_cost=max_cost)
    spec = WorkerEvalSpec(
        request, model or (), read_cases(cases, PastFix) if cases else None, last, record_feedback=not no_rank
    )

    async def compute_scores() -> WorkerEvalReport:
        async with open_default_desk(config) as desk:
            return await score_workers(desk, spec, _print_attempt)

    report = run_async(compute_scores())
    if as_json:
        print_json(report)
    elif report.scores:
        _print_worker_scores(report)
    _exit_on_error(report.error or (None if report.scores else "no fix can be evaluated. See --check and --cases."))


@group.command("verifier")
def evaluate_verifier(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Patches with their requests, as JSON lines.")],
    case: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="A case to run. Repeatable. Default: all of them.")
    ] = None,
    model: RoutesOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score the Verifier on labelled patches: wrong ones caught, right ones blocked, steps, tokens and cost."""
    cases = read_patch_cases(file, case or ())

    async def compute_scores() -> VerifierEvalReport:
        async with open_default_desk(config) as desk:
            return await score_verifier(desk, cases, model or (), _print_patch_result)

    report = run_async(compute_scores())
    if as_json:
        print_json(report)
    elif report.cases:
        _print_verifier_scores(report.scores)
        _print_records_hint(report.records)
    _exit_on_error(
        report.error or (f"{format_count(len(report.skipped), 'case')} skipped." if report.skipped else None)
    )


def _print_patch_result(result: PatchResult | SkippedPatch) -> None:
    if isinstance(result, SkippedPatch):
        echo(f"{result.id} skipped. {result.cause}", "dim", err=True)
        return
    label, usage = f" ({result.label})" if result.label else "", result.usage
    verdict = (
        "blocked" if result.blocked else "not blocked" if result.report.status == "reported" else "given no report"
    )
    echo(
        f"{result.id}{label} {verdict} by {result.route} in {format_count(usage.steps, 'step')}, "
        f"{format_count(usage.tokens, 'token')}, cost {format_cost(usage.cost)} (Ticket {result.ticket})",
        err=True,
    )
    for test in result.report.tests:
        echo(f"  {test.kind}, {test.status}: {format_single_line(test.reason, 160)}", "dim", err=True)


def _print_verifier_scores(scores_by_route: Mapping[str, VerifierScore]) -> None:
    rows = [
        (
            route,
            _format_ratio(score.caught, score.wrong_patches),
            _format_ratio(score.false_blocks, score.right_patches),
            f"{score.usage.steps / patch_count:.1f}",
            f"{score.usage.tokens // patch_count:,}",
            format_cost(score.usage.cost),
        )
        for route, score in scores_by_route.items()
        if (patch_count := score.wrong_patches + score.right_patches)
    ]
    if rows:
        print_table(("route", "Verifier caught", "false blocks", "steps per patch", "tokens per patch", "cost"), rows)


def _print_records_hint(records_directory: str) -> None:
    echo(f"Read a Ticket with: FRONTDESK_HOME={quote(records_directory)} frontdesk logs N", "dim")


def _print_router_score(score: RouterScore) -> None:
    accuracy_text = _format_ratio(score.overall.right, score.overall.messages)
    echo(
        f"{score.route}: {accuracy_text} right, {format_count(score.tokens, 'token')}, cost {format_cost(score.cost)}",
        "bold",
    )
    rows = [
        (label, _format_ratio(accuracy.right, accuracy.messages), *score.confusion[label].values())
        for label, accuracy in score.actions.items()
    ]
    print_table(("label", "right", *(f"as {action}" for action in score.confusion["accept"])), rows)
    for result in score.wrong:
        detail = f" ({result.detail})" if result.detail else ""
        echo(
            f"Line {result.line}, {result.label} as {result.decided}{detail}: {format_single_line(result.text)}", "dim"
        )


def _print_attempt(attempt: EvalAttempt | SkippedFix) -> None:
    if isinstance(attempt, SkippedFix):
        echo(f"{attempt.fix[:8]} skipped. {attempt.cause}", "dim", err=True)
        return
    verdict, steps = "solved" if attempt.solved else "not solved", format_count(attempt.steps, "step")
    echo(
        f"{attempt.fix[:8]} {verdict} by {attempt.route} in {steps} (Ticket {attempt.ticket}): {attempt.title}",
        err=True,
    )


def _print_worker_scores(report: WorkerEvalReport) -> None:
    columns = ("route", "solved", "cost", "steps per fix", "scope violations", "wrong patches caught")
    rows = [
        (
            score.route,
            _format_ratio(score.solved, score.fixes),
            format_cost(score.cost),
            f"{score.steps / score.fixes:.1f}",
            score.scope_violations,
            _format_ratio(score.caught, score.wrong_patches),
        )
        for score in report.scores
    ]
    print_table(columns, rows)
    _print_verifier_scores({score.route: score.verifier for score in report.scores})
    _print_records_hint(report.records)


def _format_ratio(count: int, total: int) -> str:
    return f"{count} of {total} ({count / total:.0%})" if total else "-"


def _exit_on_error(error_message: str | None) -> None:
    if error_message:
        echo(f"frontdesk: the scoring is incomplete: {error_message}", "red", err=True)
        raise typer.Exit(1)
