"""Checks each dependency of a desk, and reports how to fix failures."""

import asyncio
import platform
import shutil
import subprocess
from collections.abc import Awaitable, Sequence
from importlib import metadata
from typing import Any

from frontdesk.app.service.desk import Desk
from frontdesk.core.errors import FrontdeskError
from frontdesk.core.findings import DiagnosticsListener, Finding
from frontdesk.core.ports.sources import Source
from frontdesk.core.settings.repos import RepoSettings
from frontdesk.core.settings.sandbox import SandboxSettings
from frontdesk.core.setup_proposals import SetupAgentMode
lazy from frontdesk.app.admin import mcp_check, preview_check
lazy from frontdesk.app.admin.repo_check import diagnose_repository
lazy from frontdesk.app.cluster import node_admin
lazy from frontdesk.sources.forge.source import ForgeSource
lazy from frontdesk.worker.tools import TOOLS
lazy from frontdesk.workspace.signing import load_verified_signer


async def run_diagnostics(
    desk: Desk,
    repo: str | None = None,
    notify: DiagnosticsListener = lambda _: None,
    *,
    agent_mode: SetupAgentMode = "auto",
) -> list[Finding]:
    """Return a Finding for each dependency. With `repo`, also run its setup and checks on its base commit."""
    runtime = desk.runtime
    path = runtime.live_settings.path
    findings = [Finding("Settings", True, str(path) if path.exists() else f"the defaults, as there is no {path}")]
    findings.append(
        Finding("Frontdesk", True, f"{metadata.version('frontdesk')} on Python {platform.python_version()}")
    )
    findings.append(await asyncio.to_thread(_diagnose_git))
    checks = [
        _run_check("Sandbox", _diagnose_sandboxes(desk)),
        _run_check("Models", runtime.models.probe_routes(tuple(tool.build_spec(name) for name, tool in TOOLS.items()))),
        *(_run_check(f"Source {name}", _diagnose_source(desk, source)) for name, source in desk.sources.items()),
        *(
            _run_check(f"Signing key of {name}", _diagnose_signing_key(name, settings, settings.signing_key))
            for name, settings in runtime.settings.repos.items()
            if settings.signing_key
        ),
        *(
            _run_check(f"Browser of {name}", preview_check.diagnose_browser(runtime, f"Browser of {name}", settings))
            for name, settings in runtime.settings.repos.items()
            if settings.preview
        ),
        *(
            mcp_check.diagnose_remote_server(runtime.settings, name)
            for name, server in runtime.settings.mcp.items()
            if server.url
        ),
    ]
    if runtime.shared_database:
        findings.append(Finding("Database", True, runtime.shared_database.name))
    if runtime.cluster.temporal:
        checks.append(_run_check("Temporal", node_admin.diagnose_cluster(runtime)))
    for finding in findings:
        notify(finding)
    notify("Checking the sandbox, models and Sources")
    async with asyncio.TaskGroup() as tasks:
        for task in [tasks.create_task(check) for check in checks]:
            for finding in await task:
                findings.append(finding)
                notify(finding)
    if repo:
        findings += await diagnose_repository(runtime, repo, desk.get_git_credential, notify, agent_mode=agent_mode)
    return findings


def _diagnose_git() -> Finding:
    if not (git_path := shutil.which("git")):
        return Finding("git", False, "not found", "Install git.")
    process = subprocess.run([git_path, "--version"], capture_output=True, text=True, check=False)
    return Finding("git", process.returncode == 0, f"{git_path}, {(process.stdout or process.stderr).strip()}")


async def _diagnose_sandboxes(desk: Desk) -> list[Finding]:
    sandbox_settings: list[SandboxSettings] = [*desk.runtime.settings.repos.values()] or [SandboxSettings()]
    backend_names = {await desk.runtime.sandboxes.verify_backend(settings) for settings in sandbox_settings}
    return [Finding("Sandbox", True, ", ".join(sorted(backend_names)))]


async def _diagnose_source(desk: Desk, source: Source[Any]) -> list[Finding]:
    """Return the Findings of `source`, then those about the branch rules of each repository that it can use."""
    findings = list(await source.check())
    if isinstance(source, ForgeSource):
        usable_subjects = {finding.subject for finding in findings if finding.ok}
        for name, url in source.repositories().items():
            if name in usable_subjects:
                findings += await source.diagnose_branch_rules(
                    name, desk.runtime.settings.resolve_repo_settings(name, url)
                )
    return findings


async def _diagnose_signing_key(name: str, repo: RepoSettings, signing_key: str) -> list[Finding]:
    await load_verified_signer(repo, signing_key)
    return [Finding(f"Signing key of {name}", True, f"{signing_key} signs as {repo.author}")]


async def _run_check(subject: str, check: Awaitable[Sequence[Finding]]) -> Sequence[Finding]:
    """Await `check`, and convert a `FrontdeskError` to a failed Finding about `subject`."""
    try:
        return await check
    except FrontdeskError as error:
        return [Finding(subject, False, str(error))]
