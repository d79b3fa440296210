"""Tokens for the dashboard and the API."""

from typing import Annotated

import typer

from frontdesk.cli.common import ConfigOption, JsonOption, echo, print_json, print_table, run_async
from frontdesk.cli.help_sections import SectionedGroup
from frontdesk.utils.text import format_count
lazy from frontdesk.app.admin import tokens
lazy from frontdesk.runtime.storage import open_storage

commands = typer.Typer()
group = typer.Typer(cls=SectionedGroup, no_args_is_help=True, help="Manage who may use the dashboard and the API.")
commands.add_typer(group, name="token")

_PERMISSION_BY_ROLE = frozendict({"read-only": "look", "member": "act", "admin": "administer"})
TokenNameArgument = Annotated[
    str, typer.Argument(metavar="NAME", help="The token's owner, who is recorded as the author of its actions.")
]


@group.command("add")
def add_token(
    name: TokenNameArgument,
    alias: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="This person's identity on another Source, for the filter 'mine'. Repeatable."),
    ] = None,
    read_only: Annotated[bool, typer.Option("--read-only", help="Allow only reading, as for Prometheus.")] = False,
    admin: Annotated[bool, typer.Option("--admin", help="Also allow changing the settings.")] = False,
    replace: Annotated[bool, typer.Option("--replace", help="Revoke this owner's other tokens.")] = False,
    config: ConfigOption = None,
    json: JsonOption = False,
) -> None:
    """Create a token and print it. It is shown only once. All tokens of one name have the same role."""
    with open_storage(config) as storage:
        owner = tokens.TokenOwner(name, tuple(alias or ()), read_only, admin)
        token = run_async(tokens.issue_token(storage, owner, replaces_tokens=replace))
    if json:
        return print_json({"name": name, "token": token})
    echo(token)
    return echo("Paste it into the sign-in page, or send it as a Bearer token. It is not shown again.", "dim", err=True)


@group.command("list")
def list_tokens(config: ConfigOption = None, json: JsonOption = False) -> None:
    """List the tokens by name."""
    with open_storage(config) as storage:
        owners = run_async(tokens.list_token_owners(storage))
    if json:
        return print_json(owners)
    if not owners:
        return echo("No tokens. Create one with: frontdesk token add NAME")
    rows = [(owner.name, _PERMISSION_BY_ROLE[owner.role], ", ".join(owner.aliases)) for owner in owners]
    return print_table(("Name", "May", "Aliases"), rows)


@group.command("revoke")
def revoke_tokens(name: TokenNameArgument, config: ConfigOption = None) -> None:
    """Revoke every token of an owner, with immediate effect."""
    with open_storage(config) as storage:
        echo(f"Revoked {format_count(run_async(tokens.revoke_tokens(storage, name)), 'token')}.")
