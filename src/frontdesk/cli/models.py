"""`frontdesk models`: the catalog, scoring, dispatch, feedback and usage."""

import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal, get_args

import typer
lazy from msgspec.structs import asdict
lazy from rich.console import Console
lazy from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from frontdesk.cli.common import ConfigOption, JsonOption, echo, print_json, run_async
from frontdesk.cli.help_sections import SectionedGroup
from frontdesk.core.errors import FrontdeskError, UsageError
from frontdesk.utils.text import format_count
lazy from frontdesk.app.routing import DispatchJobResult, Routing, open_routing, read_jobs
lazy from frontdesk.cli.model_tables import (
    print_catalog,
    print_dispatch_results,
    print_preview,
    print_ranking,
    print_usage_stats,
)
lazy from frontdesk.core.usage import UsageGrouping, UsageTotal

JobFileArgument = Annotated[
    Path, typer.Argument(metavar="FILE", help='A JSON list of {"id", "kind", "prompt", "max_tokens"?}.')
]

commands = typer.Typer()
group = typer.Typer(cls=SectionedGroup, no_args_is_help=True, help="See, try and rank models, and what they have cost.")
commands.add_typer(group, name="models")


def _run_with_routing[T](config: Path | None, operation: Callable[[Routing], Awaitable[T]]) -> T:
    routing_context = open_routing(config)

    async def run_operation() -> T:
        async with routing_context as routing:
            return await operation(routing)

    return run_async(run_operation())


@group.command("list")
def list_models(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """List the models of the configured providers."""

    async def describe_models(routing: Routing) -> list[dict[str, object]]:
        pools = await routing.runtime.models.get_pool_statuses()
        roles = {role: {status.route.partition("#")[0] for status in statuses} for role, statuses in pools.items()}
        return [
            {
                "id": name,
                **asdict(entry),
                "tags": sorted(entry.tags),
                "roles": [role for role in roles if name in roles[role]],
            }
            for name, entry in sorted(routing.models().items())
        ]

    models = _run_with_routing(config, describe_models)
    if as_json:
        print_json(models)
    else:
        print_catalog(models)


@group.command("preview")
def preview_jobs(file: JobFileArgument, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Show the model that each job would get, and why, without calling one. Exits 1 if some job would get none."""
    jobs = read_jobs(file)
    job_preview = _run_with_routing(config, lambda routing: routing.preview(jobs))
    if as_json:
        print_json(job_preview)
    elif job_preview.distinct_models or not jobs:
        print_preview(job_preview)
    if unassigned := [assignment for assignment in job_preview.assignments if assignment.error]:
        suffix = f" ({len(unassigned) - 1:,} more have none.)" if len(unassigned) > 1 else ""
        error_class = FrontdeskError if job_preview.distinct_models else UsageError
        raise error_class(f"Job {unassigned[0].id!r} has no model. {unassigned[0].error}{suffix}")


@group.command("dispatch")
def dispatch_jobs(
    file: JobFileArgument,
    mode: Annotated[
        Literal["direct", "agent"], typer.Option(help="One call for each job, or a Worker with tools in a sandbox.")
    ] = "direct",
    parallel: Annotated[
        int | None, typer.Option(min=1, help="Concurrent jobs. Default: 16 calls, or as many agents as `workers`.")
    ] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run each job on its best model. Exits 1 if a job failed."""
    jobs = read_jobs(file)
    with _show_progress_bar(len(jobs)) as progress:
        report = _run_with_routing(
            config, lambda routing: routing.dispatch(jobs, mode, parallel=parallel, progress=progress)
        )
    if as_json:
        print_json(report)
    else:
        print_dispatch_results(report)
    if report.failed:
        raise typer.Exit(1)


@group.command("feedback")
def record_feedback(
    model: Annotated[str, typer.Argument(help='As "provider/model".')],
    kind: Annotated[str, typer.Argument(help="reasoning, coding, longcontext, fast, general, or a role.")],
    correct: Annotated[bool, typer.Option("--correct/--incorrect", help="Whether the answer was right.")],
    quality: Annotated[int | None, typer.Option(help="From 1 to 5.")] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Record how a model did on one job."""
    tally = _run_with_routing(config, lambda routing: routing.feedback(model, kind, correct, quality))
    if as_json:
        print_json(tally)
    else:
        echo(f"Recorded. {model} was right in {tally.correct:,} of {format_count(tally.trials, 'trial')} of this kind.")


@group.command("ranking")
def show_ranking(
    kind: Annotated[str | None, typer.Option(help="Only this kind.")] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Rank the models for each kind, give the cost per proved Ticket, and recommend an escalation chain."""
    model_ranking = _run_with_routing(config, lambda routing: routing.ranking(kind))
    if as_json:
        print_json(model_ranking)
    else:
        print_ranking(model_ranking)


@group.command("stats")
def show_stats(
    by: Annotated[
        list[str] | None, typer.Option(help="provider, model, kind, role, ticket or day. Repeatable. Default: all.")
    ] = None,
    days: Annotated[int | None, typer.Option(min=1, max=36_500, help="Only this many recent days (UTC).")] = None,
    last: Annotated[int, typer.Option(min=1, max=10**9, help="How many of the newest Tickets to list.")] = 50,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Sum calls, tokens and cost."""

    async def load_totals(routing: Routing) -> dict[str, list[UsageTotal]]:
        groupings = by or get_args(UsageGrouping)
        return {name: await routing.stats(name, days=days, last=last) for name in groupings}

    totals_by_grouping = _run_with_routing(config, load_totals)
    if as_json:
        print_json(
            {
                name: [asdict(total) | {"cost": total.cost} for total in totals]
                for name, totals in totals_by_grouping.items()
            }
        )
    else:
        print_usage_stats(totals_by_grouping)


@contextmanager
def _show_progress_bar(total: int) -> Iterator[Callable[[DispatchJobResult], None] | None]:
    """Yield a callback that advances a progress bar, or None if stderr is not a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("jobs", total=total)
        yield lambda _: bar.advance(task)
