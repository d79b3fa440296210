"""User-facing exceptions. Each message is a single line that names the reason."""

from collections.abc import Iterable
from difflib import get_close_matches


class FrontdeskError(Exception):
    """Base class of the errors that are displayed as a message, without a traceback."""

    exit_code = 1


class UsageError(FrontdeskError):
    """Invalid arguments, input or settings."""

    exit_code = 2


class NotFoundError(UsageError):
    """The requested Ticket, Trigger or row does not exist."""


class InvalidTransitionError(UsageError):
    """The Ticket's stage does not allow the requested transition."""


class SandboxUnavailableError(UsageError):
    """No sandbox backend works on this machine. The message explains how to install one."""


class StoreUnavailableError(FrontdeskError):
    """The database cannot be reached or written. Nothing was stored."""


class StaleOwnerError(FrontdeskError):
    """A write was rejected because the Ticket was stopped or has a newer owner."""


class BudgetExceededError(FrontdeskError):
    """A budget allows no further model call."""

    exit_code = 4


class InfrastructureError(FrontdeskError):
    """A failure of git, a setup command or a service. No model can fix it, so it is never escalated."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


class SetupError(InfrastructureError):
    """The `setup` command failed."""


class OutageError(FrontdeskError):
    """A provider, a remote service or the disk is temporarily unavailable. It pauses a Ticket instead of failing it.

    `retry_after` is the delay that the service requested, in seconds.
    """

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class BranchExistsError(InfrastructureError):
    """The branch existed before the Ticket was opened. `available_branch` is an unused name."""

    def __init__(self, branch: str, available_branch: str) -> None:
        super().__init__(f"The branch {branch} exists already and is not this Ticket's.")
        self.available_branch = available_branch


def format_suggestion(name: str, candidates: Iterable[str]) -> str:
    """Return a "did you mean" suffix with the closest of `candidates` to `name`, or "" if none is close."""
    matches = get_close_matches(name.lower(), list(candidates), n=1, cutoff=0.5)
    return f" (did you mean {matches[0]!r}?)" if matches else ""


def format_missing_extra(feature: str, extra: str) -> str:
    """Return the error message for a `feature` that requires the optional dependency group `extra`."""
    # The command installs from the clone, because `pip install frontdesk` would fetch whichever package has that name
    # on PyPI.
    return f"{feature} needs frontdesk[{extra}]. In Frontdesk's clone, run: pipx install --force '.[all]'"
