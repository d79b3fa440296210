"""`frontdesk run`: runs one request in the foreground."""

import sys
from typing import Annotated

import typer

from frontdesk.cli.common import ConfigOption, JsonOption
from frontdesk.cli.completion import complete_repository
from frontdesk.cli.foreground import run_foreground_and_exit
from frontdesk.core.errors import UsageError
lazy from frontdesk.app import api
lazy from frontdesk.core.triggers import MAX_TEXT_BYTES
lazy from frontdesk.utils.text import decode_unicode

commands = typer.Typer()


@commands.command("run")
def run_request(
    text: Annotated[
        str, typer.Argument(metavar="TEXT", help="What you want, in your own words. Default, or `-`: standard input.")
    ] = "",
    repo: Annotated[
        str | None,
        typer.Option(
            metavar="DIR|NAME",
            help="A checkout, or a repository in the settings. Default: the current directory.",
            autocompletion=complete_repository,
        ),
    ] = None,
    check: Annotated[
        str | None, typer.Option(metavar="CMD", help="The command that must pass. Default: the project's tests.")
    ] = None,
    paths: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="The paths that may change. Repeatable.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="ROUTE", help="Use this provider/model alone, with no escalation.")
    ] = None,
    max_steps: Annotated[int | None, typer.Option(metavar="N", help="The maximum number of model calls.")] = None,
    max_cost: Annotated[float | None, typer.Option(metavar="USD", help="The maximum cost.")] = None,
    plan: Annotated[bool, typer.Option("--plan", help="Show a plan and wait for approval before any edit.")] = False,
    attempts: Annotated[
        int, typer.Option(metavar="N", help="Make N candidates (at most 8) in parallel, and deliver the best.")
    ] = 1,
    issue: Annotated[str | None, typer.Option(metavar="URL", help="Take the request from a forge's issue.")] = None,
    pr: Annotated[bool, typer.Option("--pr", help="Open a pull request.")] = False,
    base: Annotated[
        str | None, typer.Option(metavar="REF", help="Start from this branch, tag or commit. Default: HEAD.")
    ] = None,
    include_uncommitted: Annotated[
        bool, typer.Option("--include-uncommitted", help="Start from the working tree, with its untracked files.")
    ] = False,
    attach: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="A log or an image; `-` is standard input. Repeatable.")
    ] = None,
    config: ConfigOption = None,
    json: JsonOption = False,
) -> None:
    """Run one request in a sandbox, prove the result, and leave it on a branch.

    Exits 0 for ok, 1 failed, 2 wrong usage or settings, 3 blocked, 4 out of budget.
    """
    attachment_paths = tuple(attach or ())
    if text == "-" or not (text or issue or sys.stdin is None or sys.stdin.isatty()):
        if "-" in attachment_paths:
            raise UsageError("Standard input cannot be both the request and `--attach -`. Give the request as TEXT.")
        text = _read_request_text()
    request = api.Request(
        text,
        repo,
        check,
        tuple(paths or ()),
        model,
        max_steps,
        max_cost,
        plan,
        issue,
        pr,
        base=base,
        include_uncommitted=include_uncommitted,
        attach=attachment_paths,
        attempts=attempts,
    )
    run_foreground_and_exit(lambda watcher: api.run(request, config=config, watcher=watcher), config=config, json=json)


def _read_request_text() -> str:
    """Read the request from standard input, as UTF-8 or, after a BOM, as UTF-16."""
    content = sys.stdin.buffer.read(MAX_TEXT_BYTES + 1)
    if len(content) > MAX_TEXT_BYTES:
        raise UsageError(
            f"A request may hold at most {MAX_TEXT_BYTES // 1024} KiB of text. "
            "Attach the input instead: frontdesk run TEXT --attach -"
        )
    try:
        text = decode_unicode(content, errors="strict")
    except UnicodeDecodeError:
        raise UsageError("Standard input is not UTF-8 text. Attach it instead: frontdesk run TEXT --attach -") from None
    return text.replace("\r\n", "\n").strip()
