"""`frontdesk demo`."""

import sys
from typing import Annotated
lazy import asyncio
lazy from contextlib import suppress

import typer

from frontdesk.cli.common import JsonOption, echo, print_json, print_table, run_async, run_until_signal
from frontdesk.utils.text import format_cost
lazy from frontdesk.app.demo import runner
lazy from frontdesk.app.demo.environment import open_demo_desk
lazy from frontdesk.app.ticket_actions import TicketActions
lazy from frontdesk.core.tickets import Ticket
lazy from frontdesk.core.triggers import Person
lazy from frontdesk.web.server import run_http_server

commands = typer.Typer()
_DEMO_NOTICE = "Demo: only the model is scripted, with made-up prices. The desk, git, sandboxes and Proofs are real."


@commands.command("demo")
def start_demo(
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="The dashboard's port. Default: a free one.")
    ] = 0,
    stay: Annotated[
        bool | None, typer.Option(help="Keep the dashboard open afterwards. Default: only on a terminal.")
    ] = None,
    json: JsonOption = False,
) -> None:
    """Watch the whole desk work on a sample repository. It needs no key and leaves nothing behind."""

    if stay is None:
        stay = sys.stdout.isatty() and not json
    with suppress(asyncio.CancelledError):
        tickets = run_async(run_until_signal(_run_demo(port, stay=stay, json=json)))
        if failed_tickets := [ticket for ticket in tickets if ticket.status != "ok"]:
            echo(f"Ticket {failed_tickets[0].id} did not end as scripted: {failed_tickets[0].summary}", "red", err=True)
            raise typer.Exit(1)


async def _run_demo(port: int, *, stay: bool, json: bool) -> list[Ticket]:
    """Run the demo and return its Tickets. With `stay`, serve the dashboard on `port` until cancelled."""

    def print_line(line: str, style: str | None = None) -> None:
        echo(line, style, err=json)

    delay_seconds = 1.2 if stay else 0
    print_line(_DEMO_NOTICE, "yellow")
    async with open_demo_desk(delay_seconds) as desk:
        tasks = [asyncio.create_task(desk.run())]
        if stay:
            tasks.append(
                asyncio.create_task(run_http_server(desk, port, print_line, notice="Demo: the model is scripted"))
            )
        try:
            await asyncio.wait(tasks, timeout=delay_seconds, return_when=asyncio.FIRST_COMPLETED)
            for finished_task in filter(asyncio.Task.done, tasks):
                finished_task.result()
            last_event_ids: dict[int, int] = {}
            _, tickets = await asyncio.gather(
                runner.send_demo_messages(desk, delay_seconds, print_line),
                runner.report_until_idle(desk, print_line, last_event_ids),
            )
            if stay:
                print_line("\nThe Verifier blocked the first patch of Ticket 1: see its Candidates tab.", "yellow")
                print_line("One Ticket needs you: approve it on the dashboard. Ctrl-C ends the demo.", "yellow")
                await asyncio.gather(*tasks)
            for ticket in (ticket for ticket in tickets if ticket.need == "approval"):
                print_line(f"{ticket.sender}: /approve {ticket.id}", "bold")
                actions = TicketActions.from_storage(desk.runtime, Person(ticket.sender.id))
                await actions.approve_ticket(ticket.id)
            tickets = await runner.report_until_idle(desk, print_line, last_event_ids)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
    if json:
        print_json(tickets)
    else:
        echo()
        rows = [
            (
                ticket.id,
                ticket.verdict or "answered",
                ticket.route,
                ticket.spent.steps,
                format_cost(ticket.spent.known_cost),
                ticket.title,
            )
            for ticket in tickets
        ]
        print_table(("Ticket", "Proof", "Route", "Steps", "Cost", "Request"), rows)
        echo('\nNext, in a repository of yours: frontdesk run "..."')
    return tickets
