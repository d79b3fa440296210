"""The `dependency` tool, which reaches a package registry through the setup sandbox."""

from frontdesk.core.ports.workspace import DependencyError
from frontdesk.worker.context import WorkerContext
from frontdesk.worker.session import WorkerSession
from frontdesk.worker.tools.base import Tool, ToolError


class Dependency(Tool, frozen=True):
    """List a package's versions or, given version (or latest), lock and install it."""

    name: str
    """Prefixed with `DIRECTORY:` if several projects use it. An error explains that, to keep the schema small."""
    version: str = ""

    def validate_call(self, context: WorkerContext) -> None:
        if self.version and context.jobs:
            raise ToolError(f"An upgrade restarts the sandbox. First wait for job {min(context.jobs)}, or stop it.")

    async def run(self, session: WorkerSession) -> str:
        manager = session.run_context.workspace.get_dependency_manager()
        if manager is None:
            raise ToolError("This repository no longer has a setup that installs packages.")
        directory, _, name = self.name.rpartition(":")
        try:
            if not self.version:
                return await manager.look_up_versions(name, directory)
            old_sandbox = await session.get_sandbox()
            text = await manager.upgrade_package(name, "" if self.version == "latest" else self.version, directory)
        except DependencyError as error:
            raise ToolError(str(error)) from None
        if (sandbox := await session.get_sandbox()) is not old_sandbox:
            for reconnect in {tool.reconnect for tool in session.mcp_tools.values()}:
                await reconnect(sandbox)
        return text
