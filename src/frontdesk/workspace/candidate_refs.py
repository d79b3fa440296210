"""Keeps a Ticket's candidate commits in its mirror, and moves the checkout between them."""

from collections.abc import Awaitable, Callable

from msgspec import Struct

from frontdesk.workspace.checkout import Checkout


class CandidateRefs(Struct, frozen=True):
    """The `candidates/COMMIT` refs of the Ticket that owns `checkout`."""

    checkout: Checkout
    update_base: Callable[[str], Awaitable[None]]

    async def keep_commit(self, commit: str) -> None:
        """Add a ref to `commit`, so that it stays in the mirror and in checkpoints after later commits replace it."""
        checkout_refs, name = self.checkout.checkout_refs, f"candidates/{commit}"
        if name not in checkout_refs.refs:
            await checkout_refs.update_refs(**{name: commit})

    async def restore_tree(self, commit: str) -> None:
        """Replace the working tree with that of `commit`, as uncommitted edits."""
        async with self.checkout.git_lock:
            await self._apply_tree(commit)

    async def restore_commit(self, commit: str) -> None:
        """Make the kept `commit` the head of the checkout, so that its Proof applies to the Ticket's work."""
        checkout = self.checkout
        async with checkout.git_lock:
            await self._apply_tree(commit)
            # `set_branch_head` installs the index of the last snapshot.
            await checkout.save_snapshot()
            await checkout.checkout_refs.update_refs(head=commit, snapshot=commit)
            await (await checkout.get_clone()).set_branch_head(commit)
        await self.update_base(commit)

    async def _apply_tree(self, commit: str) -> None:
        snapshot = await self.checkout.save_snapshot()
        await (await self.checkout.get_clone()).apply_tree_changes(snapshot.commit, commit)
