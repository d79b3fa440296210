"""Starts a repository's web app inside a sandbox."""

import asyncio

from frontdesk.core.ports.sandbox import ProcessHandle, Sandbox
from frontdesk.core.settings.preview import PreviewSettings
from frontdesk.preview.errors import PreviewError
from frontdesk.utils.text import format_single_line

_MAX_OUTPUT_BYTES = 3_000


async def start_web_app(sandbox: Sandbox, settings: PreviewSettings) -> ProcessHandle:
    """Start the app, which ends with `sandbox`, and wait until it listens. Raise `PreviewError` if it does not."""
    name = f"The app `{format_single_line(settings.command)}`"
    app = await sandbox.start_command(
        f"export PORT={settings.port}\n{settings.command}", max_output_bytes=_MAX_OUTPUT_BYTES
    )
    is_listening = f"grep -qsE ':{settings.port:04X} 0+:0000 0A ' /proc/net/tcp /proc/net/tcp6"
    probe = await sandbox.start_command(f"until {is_listening}; do sleep 0.1; done")
    exit_task, probe_task = asyncio.create_task(app.wait()), asyncio.create_task(probe.wait())
    try:
        async with asyncio.timeout(settings.timeout):
            await asyncio.wait((exit_task, probe_task), return_when=asyncio.FIRST_COMPLETED)
            # Exit code 0 may mean that the app continues as a daemon.
            if exit_task.done() and (result := exit_task.result()).exit_code:
                message = f"{name} exited with code {result.exit_code}. {result.termination_reason}"
                raise PreviewError(message.strip(), format_app_output(app))
            await probe_task
    except TimeoutError:
        message = f"{name} did not listen on port {settings.port} within {settings.timeout:g} s (`preview.timeout`)."
        raise PreviewError(message, format_app_output(app)) from None
    finally:
        exit_task.cancel()
        probe_task.cancel()
    return app


def format_app_output(app: ProcessHandle) -> str:
    """Return the start and the end of the output of `app` so far."""
    output = app.get_output()
    return "\n[…]\n".join(filter(None, (output.head, output.tail))).strip()
