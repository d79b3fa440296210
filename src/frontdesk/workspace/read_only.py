"""A read-only view of a Ticket's work for a side question, independent of the running Worker."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from frontdesk.core.mandates import Mandate
from frontdesk.core.ports.workspace import Workspace
from frontdesk.core.tickets import Ticket
from frontdesk.git.checkout_refs import CheckoutRefs, get_ticket_ref_prefix
from frontdesk.git.mirror import CredentialProvider, Mirror
from frontdesk.proof.base_settings import load_base_configuration
from frontdesk.runtime.locks import build_scratch_path
from frontdesk.sandbox.filesystem import discard_tree
from frontdesk.workspace.base import CheckoutWorkspace
from frontdesk.workspace.checkout import Checkout
from frontdesk.workspace.locking import lock_for_reading
from frontdesk.workspace.origin import TicketOrigin
lazy from frontdesk.runtime.runtime import Runtime
lazy from frontdesk.sandbox.copied_files import read_copied_files
lazy from frontdesk.workspace.checkpoint_restore import fetch_remote_checkpoint_refs


@asynccontextmanager
async def open_read_only_workspace(
    runtime: Runtime, ticket: Ticket, mandate: Mandate, *, credential: CredentialProvider
) -> AsyncIterator[Workspace]:
    """Yield a read-only view of the Worker's checkout, in a separate sandbox without setup or services.

    If the checkout is not on this machine, the view shows its last snapshot. Cleanup skips the Ticket meanwhile.
    """
    mirror = Mirror(runtime.home, mandate.url).get_ticket_mirror(ticket.id)
    async with (
        lock_for_reading(mirror.directory / "objects"),
        lock_for_reading(runtime.home.get_workspace_directory(ticket.id)) as has_workspace,
    ):
        checkout = await _build_checkout(runtime, ticket, mandate, credential, has_workspace=has_workspace)
        try:
            async with checkout.open():
                yield CheckoutWorkspace(checkout)
        finally:
            await asyncio.to_thread(discard_tree, checkout.directory)


async def _build_checkout(
    runtime: Runtime, ticket: Ticket, mandate: Mandate, credential: CredentialProvider, *, has_workspace: bool
) -> Checkout:
    """Return a read-only Checkout in a scratch directory. With `has_workspace`, it may share the Worker's files."""
    configured_repo_settings = runtime.settings.get_ticket_repo(mandate)
    origin = TicketOrigin.from_ticket(runtime.home, configured_repo_settings, ticket, mandate, credential)
    if not await origin.load_cached_tips():
        await origin.fetch_tips()
    checkout_refs = await CheckoutRefs.load(origin.mirror, get_ticket_ref_prefix(ticket.id))
    worker_directory = runtime.home.get_workspace_directory(ticket.id)
    is_local = has_workspace and (worker_directory / "checkout").exists()
    if runtime.shared_database and (refs := await fetch_remote_checkpoint_refs(runtime, ticket.id, credential)):
        checkout_refs.refs, is_local = refs, False
    # Only the Worker stores the start ref, so this default stays in memory.
    checkout_refs.refs.setdefault("start", origin.tips[mandate.pull.ref] if mandate.pull else origin.trusted_commit)
    base = await load_base_configuration(
        origin.mirror,
        origin.trusted_commit,
        configured_repo_settings.model_copy(update={"services": (), "copy_files": ()}),
        mandate.check,
    )
    if is_local and configured_repo_settings.copy_files:
        # The Worker's checkout has these files, whose secrets this process may not have registered yet.
        await asyncio.to_thread(read_copied_files, configured_repo_settings)
    return Checkout(
        build_scratch_path(runtime.home, runtime.owner, "reading"),
        checkout_refs,
        base,
        ticket.branch,
        runtime.sandboxes,
        prepare_setup=_do_nothing,
        log_notice=_do_nothing,
        read_only=True,
        origin_refs=origin.tracking_refs,
        shared_directory=worker_directory if is_local else None,
    )


async def _do_nothing(*messages: str) -> None:
    """Replace the setup and notice callbacks: a side question installs nothing and logs nothing."""
