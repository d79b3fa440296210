"""`frontdesk say`, `ask`, `stop`, `resume`, `approve`, `reject`, `close` and `budget`.

A running server continues a requeued Ticket. Without one, the command runs the Ticket and exits as `run` does.
"""

from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Annotated

import typer

from frontdesk.cli.common import (
    ConfigOption,
    JsonOption,
    TicketIdArgument,
    create_ticket_actions,
    echo,
    print_json,
    run_async,
)
from frontdesk.cli.completion import complete_ticket_id
from frontdesk.cli.foreground import run_foreground
lazy from frontdesk.app import api
lazy from frontdesk.app.api import open_default_desk
lazy from frontdesk.app.ticket_actions import TicketActions
lazy from frontdesk.app.views import reports
lazy from frontdesk.core.budget import BudgetLimits
lazy from frontdesk.core.stages import ACTIVE_STAGES, Stage
lazy from frontdesk.core.tickets import Ticket
lazy from frontdesk.execution import side_questions
lazy from frontdesk.runtime.storage import open_storage

commands = typer.Typer()


@commands.command("say")
def send_message(
    ticket_id: TicketIdArgument,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="The message for the Worker.")],
    config: ConfigOption = None,
    json: JsonOption = False,
) -> None:
    """Answer a Ticket's question, or send it further instructions."""

    async def post_message(actions: TicketActions) -> Ticket:
        ticket = await actions.send_message(ticket_id, text)
        if ticket.stage not in ACTIVE_STAGES:
            echo("The message asks for nothing, so it starts no new work.", err=True)
        return ticket

    _apply_action(ticket_id, post_message, config, json=json)


@commands.command("ask")
def ask_question(
    ticket_id: TicketIdArgument,
    question: Annotated[str, typer.Argument(metavar="TEXT", help='Such as "why this approach?"')],
    config: ConfigOption = None,
    json: JsonOption = False,
) -> None:
    """Ask about a Ticket's work. A read-only fork answers, and the Worker is not disturbed."""
    desk_context = open_default_desk(config)

    async def fetch_answer() -> str:
        async with desk_context as desk:
            return await side_questions.ask_side_question(
                desk.runtime, ticket_id, question, credential=desk.get_git_credential
            )

    answer = run_async(fetch_answer())
    if json:
        print_json({"ticket": ticket_id, "answer": answer})
    else:
        echo(answer)


@commands.command("stop")
def stop_ticket(ticket_id: TicketIdArgument, config: ConfigOption = None, json: JsonOption = False) -> None:
    """Stop a Ticket. Its work is kept."""
    _apply_action(ticket_id, lambda actions: actions.stop_ticket(ticket_id), config, json=json)


@commands.command("resume")
def resume_ticket(ticket_id: TicketIdArgument, config: ConfigOption = None, json: JsonOption = False) -> None:
    """Continue a Ticket that was stopped, interrupted or failed."""
    _apply_action(
        ticket_id, lambda actions: actions.resume_ticket(ticket_id), config, json=json, skip_if_unfinished=True
    )


@commands.command("approve")
def approve_ticket(ticket_id: TicketIdArgument, config: ConfigOption = None, json: JsonOption = False) -> None:
    """Approve what a Ticket waits for: a plan, changed tests, protected paths, new dependencies or a push."""
    _apply_action(ticket_id, lambda actions: actions.approve_ticket(ticket_id), config, json=json)


@commands.command("reject")
def reject_ticket(
    ticket_id: TicketIdArgument,
    text: Annotated[str, typer.Argument(metavar="[TEXT]", help="What the Worker should do instead.")] = "",
    config: ConfigOption = None,
    json: JsonOption = False,
) -> None:
    """Decline what a Ticket waits for. With TEXT its Worker continues; without, it closes with no model call."""
    _apply_action(
        ticket_id, lambda actions: actions.reject_ticket(ticket_id, text), config, json=json, is_closing_expected=True
    )


@commands.command("close")
def close_tickets(
    ticket_ids: Annotated[
        list[int], typer.Argument(metavar="N...", help="The Tickets' numbers.", autocompletion=complete_ticket_id)
    ],
    config: ConfigOption = None,
    json: JsonOption = False,
) -> None:
    """Close Tickets, which stops their work and hides them from lists. Commits and pull requests are unchanged."""
    with open_storage(config) as storage:
        closed_tickets = run_async(create_ticket_actions(storage).close_tickets(ticket_ids))
    if json:
        print_json(closed_tickets)
        return
    for ticket in closed_tickets:
        pull_request_note = f" Its pull request is unchanged: {ticket.pull.url}" if ticket.pull else ""
        echo(f"Ticket {ticket.id} is closed.{pull_request_note}")


@commands.command("budget")
def raise_budget(
    ticket_id: TicketIdArgument,
    steps: Annotated[int, typer.Option(min=0, metavar="N", help="More model calls.")] = 0,
    cost: Annotated[float, typer.Option(min=0, metavar="USD", help="Additional US dollars.")] = 0,
    tokens: Annotated[int, typer.Option(min=0, metavar="N", help="More tokens.")] = 0,
    minutes: Annotated[float, typer.Option(min=0, metavar="N", help="More working time.")] = 0,
    config: ConfigOption = None,
    json: JsonOption = False,
) -> None:
    """Add to a Ticket's budget. With no amount, add its initial budget again."""
    increase = BudgetLimits(steps, tokens, cost, minutes * 60)
    _apply_action(
        ticket_id,
        lambda actions: actions.raise_budget(ticket_id, None if increase == BudgetLimits() else increase),
        config,
        json=json,
    )


def _apply_action(
    ticket_id: int,
    action: Callable[[TicketActions], Coroutine[None, None, Ticket]],
    config: Path | None,
    *,
    json: bool,
    skip_if_unfinished: bool = False,
    is_closing_expected: bool = False,
) -> None:
    """Apply `action` to the Ticket, then run it in this process if no server or node will.

    With `skip_if_unfinished`, `action` is skipped for a Ticket that needs only a process to continue. With
    `is_closing_expected`, a run that closes the Ticket exits 0.
    """
    with open_storage(config) as storage:
        ticket = reports.load_report(storage, ticket_id).ticket
        is_unfinished = skip_if_unfinished and not ticket.is_paused and reports.is_unfinished(storage, ticket)
        if not is_unfinished:
            ticket = run_async(action(create_ticket_actions(storage)))
        needs_process = (
            reports.is_unfinished(storage, ticket)
            if skip_if_unfinished
            else ticket.stage is Stage.QUEUED or reports.is_orphaned(storage, ticket)
        )
        should_run_here = needs_process and not storage.is_desk_running() and not storage.settings.cluster.temporal
    if should_run_here:
        report = run_foreground(
            lambda watcher: api.resume_ticket(ticket_id, config=config, watcher=watcher), config=config, json=json
        )
        raise typer.Exit(0 if is_closing_expected and report.ticket.stage is Stage.CLOSED else report.exit_code)
    if json:
        print_json(ticket)
    else:
        echo(f"Ticket {ticket.id} is {ticket.stage}. {ticket.spent_limit or ''}".rstrip())
