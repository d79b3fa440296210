"""The `frontdesk` entry point. Its imports are lazy, so that `enable_lazy_imports` applies to them."""

import sys
from copy import copy
from importlib import import_module
from io import TextIOWrapper
lazy from importlib import metadata
lazy from typing import Annotated

lazy import typer

from frontdesk.cli import gc_tuning
from frontdesk.utils.lazy_imports import enable_lazy_imports
lazy from frontdesk.cli.common import echo, echo_wrapped
lazy from frontdesk.cli.help_sections import SectionedGroup
lazy from frontdesk.core.errors import FrontdeskError, InfrastructureError, UsageError
lazy from frontdesk.core.logs import install_stderr_redaction
lazy from frontdesk.core.secrets import redact_diagnostic, register_environment

_HELP_OPTIONS = ("--help", "-h")
# In the order of `--help`, with the panel that lists each module's commands.
_HELP_PANEL_BY_MODULE = frozendict(
    {
        "run": "Start",
        "review": "Start",
        "demo": "Start",
        "init": "Start",
        "doctor": "Start",
        "chat": "Start",
        "mcp": "Start",
        "tickets": "Inspect",
        "ticket_control": "Control",
        "working_tree": "Control",
        "traces": "Records",
        "evals": "Records",
        "service": "Server",
        "triggers": "Server",
        "maintenance": "Server",
        "allow": "Server",
        "tokens": "Server",
        "cluster": "Server",
        "models": "Models",
    }
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        echo(f"frontdesk {metadata.version('frontdesk')}")
        raise typer.Exit


def _handle_root_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """One desk in front of many coding agents. Nothing is called done until it is proved."""


def _load_commands(module_name: str) -> typer.Typer:
    commands: typer.Typer = import_module(f"frontdesk.cli.{module_name}").commands
    return commands


def _find_command_module(command_name: str) -> str | None:
    """Return the name of the module that defines the command or group `command_name`, or None."""
    for module_name in _HELP_PANEL_BY_MODULE:
        commands = _load_commands(module_name)
        names = [command.name for command in commands.registered_commands]
        if command_name in names or command_name in [group.name for group in commands.registered_groups]:
            return module_name
    return None


def _copy_without_parameters(commands: typer.Typer) -> typer.Typer:
    """Return `commands` with only what the root help lists. Typer would otherwise inspect every parameter."""
    outline = copy(commands)
    outline.registered_commands = [copy(command) for command in commands.registered_commands]
    for command in outline.registered_commands:
        command.help, command.callback = command.help or command.callback.__doc__, lambda: None
    outline.registered_groups = [copy(group) for group in commands.registered_groups]
    for group in outline.registered_groups:
        group.typer_instance = group.typer_instance and _copy_without_parameters(group.typer_instance)
    return outline


def build_cli(first_argument: str | None = None) -> typer.Typer:
    """Build the Typer application. If `first_argument` is a command or `--help`, build only what it needs."""
    app = typer.Typer(
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        cls=SectionedGroup,
        rich_markup_mode=None,
        callback=_handle_root_options,
        context_settings={"help_option_names": _HELP_OPTIONS},
    )
    command_module = _find_command_module(first_argument) if first_argument else None
    for module_name in [command_module] if command_module else _HELP_PANEL_BY_MODULE:
        commands, help_panel = _load_commands(module_name), _HELP_PANEL_BY_MODULE[module_name]
        for command in commands.registered_commands:
            command.rich_help_panel = help_panel
        for group in commands.registered_groups:
            group.rich_help_panel = help_panel
        app.add_typer(_copy_without_parameters(commands) if first_argument in _HELP_OPTIONS else commands)
    return app


def main() -> None:
    """Run the CLI, and report expected errors as one redacted line with an exit code."""
    gc_tuning.defer_garbage_collection()
    enable_lazy_imports()
    register_environment()
    install_stderr_redaction()
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        build_cli(*sys.argv[1:2])(prog_name="frontdesk")
    except FrontdeskError as error:
        if isinstance(error, InfrastructureError) and error.output:
            echo(redact_diagnostic(error.output), err=True)
        echo_wrapped(f"frontdesk: {redact_diagnostic(str(error))}", "red", err=True)
        sys.exit(error.exit_code)
    except UnicodeEncodeError as error:
        if not any(error.object[error.start] in argument for argument in sys.argv):
            raise
        echo("frontdesk: An argument is not UTF-8 text.", "red", err=True)
        sys.exit(UsageError.exit_code)
    except OSError as error:
        echo(f"frontdesk: {redact_diagnostic(str(error))}", "red", err=True)
        sys.exit(1)
