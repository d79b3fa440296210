"""`frontdesk allow`."""

import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from frontdesk.cli.common import ConfigOption, JsonOption, echo, print_json, print_table, run_async
from frontdesk.core.errors import UsageError
lazy from frontdesk.app.settings import allowlist
lazy from frontdesk.app.settings.allowlist import AllowlistCandidate
lazy from frontdesk.app.settings.history import SettingsAuthor
lazy from frontdesk.runtime.storage import open_storage

commands = typer.Typer()


@commands.command("allow")
def allow_senders(
    names_or_ids: Annotated[
        list[str] | None, typer.Argument(metavar="WHO", help="Names or ids. Default: pick from a list.")
    ] = None,
    source: Annotated[str | None, typer.Option(metavar="NAME", help="Only this Source.")] = None,
    groups: Annotated[bool, typer.Option("--groups", help="Pick from the chat services' groups instead.")] = False,
    config: ConfigOption = None,
    json: JsonOption = False,
) -> None:
    """Let people ask for work: pick from the unlisted senders who recently addressed the desk."""
    with open_storage(config) as storage:
        settings = storage.settings
        candidates = (
            run_async(allowlist.fetch_chat_groups(settings, source))
            if groups
            else allowlist.list_unlisted_senders(storage, source)
        )
        if names_or_ids:
            selected = [
                candidate
                for name in names_or_ids
                for candidate in allowlist.resolve_candidates(settings, candidates, name, source)
            ]
        elif json:
            return print_json(candidates)
        elif not candidates:
            return echo("The desk is in no group." if groups else "No unlisted sender addressed the desk recently.")
        else:
            selected = _prompt_for_candidates(candidates)
        if selected:
            allowlist.add_to_allowlist(storage, SettingsAuthor.from_local_user(), selected)
    if json:
        return print_json(selected)
    for candidate in selected:
        person = f"{candidate.name} ({candidate.id})" if candidate.name else candidate.id
        echo(
            f"{person} may now ask for work on {candidate.source}{f', in {candidate.chat}' if candidate.chat else ''}."
        )
    return None


def _prompt_for_candidates(candidates: Sequence[AllowlistCandidate]) -> list[AllowlistCandidate]:
    """Print `candidates` and return those that the user selects. Returns none if stdin is not a terminal."""
    rows = [
        (index, candidate.name, candidate.id, f"{candidate.source} {candidate.chat}", candidate.said)
        for index, candidate in enumerate(candidates, 1)
    ]
    print_table(("", "Name", "Id", "Source", "Message"), rows)
    if not sys.stdin.isatty():
        echo("To allow one: frontdesk allow NAME_OR_ID", "dim", err=True)
        return []
    candidates_by_index = {str(index): candidate for index, candidate in enumerate(candidates, 1)}
    choices = (
        typer.prompt("Numbers to allow (Enter for none)", default="", show_default=False).replace(",", " ").split()
    )
    if invalid_choices := [choice for choice in choices if choice not in candidates_by_index]:
        raise UsageError(f"{invalid_choices[0]!r} is not a number from the list.")
    return [candidates_by_index[choice] for choice in choices]
