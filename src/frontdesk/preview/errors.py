"""The errors of the web app and the browser."""

from frontdesk.core.errors import InfrastructureError


class PreviewError(InfrastructureError):
    """The app or the browser did not start."""


class DevToolsError(Exception):
    """The browser rejected a command, sent an invalid message, or exited."""


class ResponseTooLargeError(DevToolsError):
    """The response to a command exceeded the pipe's limit for one message, and was discarded."""
