"""Lists commands in named sections as plain text. Typer's Rich panels take 40% of the time of `--help`."""

import inspect
from collections import defaultdict
from typing import Any, override

from typer.core import TyperGroup


class SectionedGroup(TyperGroup):
    """A command group whose help has one section for each `rich_help_panel` of its commands."""

    @override
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        rows_by_section = defaultdict(list)
        for name, command in self.commands.items():
            summary = inspect.cleandoc(command.help or "").partition("\n\n")[0]
            rows_by_section[getattr(command, "rich_help_panel", None) or "Commands"].append((name, summary))
        name_width = max(map(len, self.commands))
        for section, rows in rows_by_section.items():
            with formatter.section(section):
                formatter.write_dl([(name.ljust(name_width), summary) for name, summary in rows])
