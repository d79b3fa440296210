"""Prints the results of a Ticket's screenshots."""

from textwrap import indent

from frontdesk.cli.common import echo, echo_wrapped
from frontdesk.core.events.screenshots import PagesCaptured


def print_capture(ticket_id: int, capture: PagesCaptured) -> None:
    """Print whether each page of `capture` changed, and every error with the app's output."""
    echo_wrapped(f"\nScreenshots of {capture.commit[:8]}, against the base {capture.base[:8]}:")
    for label, failure in capture.list_failures():
        echo_wrapped(f"  {label}: {failure.message}", "yellow")
        _print_output(failure.output)
    for page in capture.pages:
        echo_wrapped(f"  {page.name} ({page.path}): {page.status}")
        for label, screenshot in (("On the base", page.before), ("On the commit", page.after)):
            for error in screenshot.errors:
                echo_wrapped(f"    {label}: {error}", "yellow")
            _print_output(screenshot.output)
    if any(page.before.image or page.after.image for page in capture.pages):
        echo_wrapped(f"  Save the images with: frontdesk show {ticket_id} --screenshots DIR", "dim")


def _print_output(output: str) -> None:
    if output:
        echo(indent(output, "      "), "dim")
