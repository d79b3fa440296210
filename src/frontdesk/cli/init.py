"""`frontdesk init`."""

import sys
from pathlib import Path
from typing import Annotated
lazy import shlex

import typer

from frontdesk.cli.common import ConfigOption, echo, run_async
from frontdesk.core.errors import UsageError
lazy from frontdesk.app.settings import init_template
lazy from frontdesk.app.settings.fields import split_list
lazy from frontdesk.core.home import Home

commands = typer.Typer()


@commands.command("init")
def initialize_settings(
    model: Annotated[
        str | None, typer.Option(metavar="ROUTE", help="The model that does the work. Default: by the key that is set.")
    ] = None,
    escalate: Annotated[str | None, typer.Option(metavar="ROUTE", help="The model to escalate to.")] = None,
    base_url: Annotated[str, typer.Option(metavar="URL", help="The base URL of a custom provider.")] = "",
    key_env: Annotated[str, typer.Option(metavar="NAME", help="The environment variable with its key.")] = "",
    repo: Annotated[str | None, typer.Option(metavar="DIR|URL", help="The repository to work on.")] = None,
    check: Annotated[str | None, typer.Option(metavar="CMD", help="The command that proves a change.")] = None,
    source: Annotated[
        list[str] | None,
        typer.Option(metavar="TYPE", help="github, gitea, gitlab, linear, jira, slack, feishu, lark or webhook."),
    ] = None,
    allow: Annotated[list[str] | None, typer.Option(metavar="LOGIN", help="Who may ask for work there.")] = None,
    jira_project: Annotated[str | None, typer.Option(metavar="URL", help="The URL of the Jira project.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Use the defaults instead of prompting.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace the file, and keep the old one as .bak.")] = False,
    config: ConfigOption = None,
) -> None:
    """Write a short settings file, prompting for values that no option sets."""
    path = config.expanduser().resolve() if config else Home.from_environment().settings_file
    if path.exists() and not force:
        raise UsageError(f"{path} exists already. Edit it, or replace it with --force.")
    is_interactive = sys.stdin.isatty() and not yes

    def get_or_prompt(option_value: str | None, question: str, default: str = "") -> str:
        if option_value is not None:
            return option_value
        if not is_interactive:
            return default
        return str(typer.prompt(question, default=default, show_default=bool(default))).strip()

    examples = ", ".join(init_template.list_example_models())
    model = get_or_prompt(model, f"Model, such as {examples}", init_template.suggest_model())
    if not model:
        raise UsageError(f"No provider's key is set, so name a model with --model, such as {examples}.")
    if not init_template.has_preset(model):
        base_url = get_or_prompt(base_url or None, "Base URL of its OpenAI-style API")
        key_env = get_or_prompt(key_env or None, "Environment variable with its key (Enter for none)")
    escalate = get_or_prompt(
        escalate, "Stronger model for when Proof keeps failing", init_template.suggest_escalation_model(model)
    )
    repo = get_or_prompt(repo, "Repository, as a directory or a git URL", "." if Path(".git").exists() else "")
    check = get_or_prompt(check, "Command that proves a change (Enter to auto-detect)") if repo else check
    source_types = split_list(
        get_or_prompt(
            " ".join(source) if source else None,
            f"Sources besides this terminal ({', '.join(init_template.SOURCE_TYPES)})",
        )
    )
    if not allow and any(source_type.lower() in init_template.FORGE_TYPES for source_type in source_types):
        allow = split_list(get_or_prompt(None, "Logins on the forge that may ask for work"))
    if "jira" in map(str.lower, source_types):
        jira_project = get_or_prompt(jira_project, "URL of the Jira project, or of one of its issues")

    logins = [login for text in allow or () for login in split_list(text)]
    options = init_template.InitOptions(
        model, escalate, base_url, key_env, repo, check or "", source_types, logins, jira_project or ""
    )
    missing_variables = run_async(init_template.write_initial_settings(path, options))
    echo(f"Wrote {path}", "green")
    if missing_variables:
        echo(f"Still to set in the environment: {', '.join(missing_variables)}", "yellow")
    config_option = f" --config {shlex.quote(str(path))}" if config else ""
    echo(f"Next: frontdesk doctor{config_option}, then frontdesk {'serve' if source_types else 'chat'}{config_option}")
