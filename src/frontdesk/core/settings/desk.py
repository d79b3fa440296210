"""Settings for server mode: `[desk]` and `[[rules]]`."""

import re
from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, ValidatorFunctionWrapHandler, field_validator

from frontdesk.core.base_model import StrictModel


class Rule(StrictModel):
    """Accepts matching messages without a model call. The Gate still applies."""

    match: re.Pattern[str]
    """A regular expression to search for in the message text."""
    repo: str | None = None
    """The repository to work on. Default: that of the message or its Source, or the only one."""
    paths: Annotated[tuple[str, ...], Field(min_length=1)] = ("**",)
    """Globs that the change must stay inside."""
    tools: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    """The Worker's tools. Default: all."""
    check: str | None = None
    """Overrides the repository's `check`."""
    goal: str = ""
    """An instruction that the Worker receives with the message text."""

    @field_validator("match", mode="wrap")
    @classmethod
    def _reject_oversized_pattern(cls, value: object, validate: ValidatorFunctionWrapHandler) -> object:
        try:
            return validate(value)
        except RecursionError, OverflowError:
            raise ValueError("the regular expression is nested too deeply, or a repeat count is too large") from None


class DeskSettings(StrictModel):
    """Bot limits and data retention in server mode."""

    max_bot_turns: NonNegativeInt = 5
    """Maximum turns that bots can trigger on a Thread before a person writes again."""
    keep_workspaces_days: NonNegativeFloat = 1
    """Days to keep an ended Ticket's checkout. One with uncommitted edits is kept for at least 30 days."""
    keep_noise_days: NonNegativeFloat = 7
    """Days to keep delivered replies and the text of dropped messages."""
