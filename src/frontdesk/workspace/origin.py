"""Tracks a Ticket's start commit and the branch tips of its origin."""

import asyncio

from msgspec import Struct, field

from frontdesk.core.errors import BranchExistsError, InfrastructureError, UsageError
from frontdesk.core.home import Home
from frontdesk.core.mandates import Mandate
from frontdesk.core.settings.repos import RepoSettings
from frontdesk.core.tickets import Ticket
from frontdesk.core.triggers import PullRequestRef
from frontdesk.git.checkout_refs import CheckoutRefs, get_ticket_ref_prefix
from frontdesk.git.mirror import CredentialProvider, Mirror


class TicketOrigin(Struct):
    """The remote repository of a Ticket. `tips` maps its ref names to the commits last fetched."""

    mirror: Mirror
    mandate: Mandate
    base_branch: str | None
    branch: str
    may_have_pushed: bool
    tips: dict[str, str] = field(default_factory=dict)
    replayed_start: str | None = None
    """Replaces `mandate.start` after the work was replayed on rewritten history."""

    @classmethod
    def from_ticket(
        cls, home: Home, repo: RepoSettings, ticket: Ticket, mandate: Mandate, credential: CredentialProvider
    ) -> TicketOrigin:
        # `repo.url` may contain a token, whereas `mandate.url` never does.
        shared, original = Mirror(home, repo.url, credential), Mirror(home, mandate.url)
        # After an edit of `url`, the Ticket's commits are still in the directory of the URL that it began with.
        shared.name, shared.directory = original.name, original.directory
        mirror = shared.get_ticket_mirror(ticket.id)
        # A fixed start commit need not be on the configured base branch, which would then appear rewritten.
        base_branch = mandate.pull.base if mandate.pull else mandate.base or (None if mandate.start else repo.base)
        return cls(mirror, mandate, base_branch, ticket.branch, bool(ticket.commit or ticket.pushed))

    @property
    def base_tip(self) -> str | None:
        """The tip of the base branch, or None if the work starts from a fixed commit and follows no branch."""
        return self.tips.get(self._base_ref or "")

    @property
    def branch_tip(self) -> str | None:
        return self.tips.get(self._branch_ref)

    @property
    def trusted_commit(self) -> str:
        """The commit whose settings apply."""
        has_fixed_start = self.mandate.start and not self.mandate.pull
        commit = (
            (self.replayed_start or self.mandate.uncommitted or self.mandate.start)
            if has_fixed_start
            else self.base_tip
        )
        assert commit, "without a fixed start commit, the base tip has been fetched"
        return commit

    @property
    def tracking_refs(self) -> dict[str, str]:
        tips = {self.base_branch or "HEAD": self.base_tip, self.branch: self.branch_tip}
        return {f"refs/remotes/origin/{name}": tip for name, tip in tips.items() if tip}

    async def fetch_tips(self) -> None:
        """Fetch the base, the Ticket's branch and its pull request, and update `tips`."""
        required, optional = self._get_base_refs()
        # Other Tickets read the shared mirror, so this Ticket's branch and private refs go to its own mirror.
        if self._private_refs or self.may_have_pushed:
            base = await self.mirror.shared_mirror.fetch(required, optional)
            self.tips = base | await self.mirror.fetch(self._private_refs, [self._branch_ref])
        else:
            # The branch is fetched only to detect a name collision, which does not justify a second fetch.
            self.tips = await self.mirror.shared_mirror.fetch(required, [*optional, self._branch_ref])

    async def fetch_base_tip(self) -> str | None:
        """Fetch only the base branch. Return its tip, or None if there is no such branch."""
        if self._base_ref is None:
            return None
        required, optional = ([], [self._base_ref]) if self.base_branch else ([self._base_ref], [])
        return (await self.mirror.shared_mirror.fetch(required, optional)).get(self._base_ref)

    async def load_cached_tips(self) -> bool:
        """Set `tips` from the last fetch. Return whether every required ref is present."""
        required, optional = self._get_base_refs()
        ticket_refs = [*self._private_refs, self._branch_ref]
        base_tips = await self.mirror.shared_mirror.get_cached_remote_refs(*required, *optional)
        self.tips = base_tips | await self.mirror.get_cached_remote_refs(*ticket_refs)
        return all(ref in self.tips for ref in (*required, *self._private_refs))

    async def load_checkout_refs(self, ticket: Ticket) -> CheckoutRefs:
        """Fetch, and return the Ticket's refs in the mirror.

        Work that has started continues if the origin is unavailable.
        """
        fetch_error, checkout_refs = await asyncio.gather(
            self.fetch_tips(), CheckoutRefs.load(self.mirror, get_ticket_ref_prefix(ticket.id)), return_exceptions=True
        )
        if isinstance(checkout_refs, BaseException):
            raise checkout_refs
        if fetch_error:
            can_work_offline = isinstance(fetch_error, InfrastructureError) and "start" in checkout_refs.refs
            if not (can_work_offline and await self.load_cached_tips()):
                raise fetch_error
        if "start" not in checkout_refs.refs:
            await checkout_refs.update_refs(**await self._get_initial_refs(ticket))
        elif checkout_refs.start_commit not in (self.mandate.start, self.mandate.review_commit):
            self.replayed_start = checkout_refs.start_commit
        return checkout_refs

    async def verify_pull_request(self, ticket_id: int, pull: PullRequestRef) -> None:
        """Raise `UsageError` unless the number of `pull` identifies the same pull request after an edit of `url`.

        It does if its head contains the commit that the Ticket started from, or is the tip of `pull.branch`.
        Raises `InfrastructureError` if `pull.ref` cannot be fetched.
        """
        branch_ref = f"refs/heads/{pull.branch}"
        tips = await self.mirror.fetch([pull.ref], [branch_ref])
        if not pull.fork and tips[pull.ref] == tips.get(branch_ref):
            return
        start = (await CheckoutRefs.load(self.mirror, get_ticket_ref_prefix(ticket_id))).refs.get("start")
        if start and await self.mirror.is_ancestor(start, tips[pull.ref]):
            return
        raise UsageError(
            f"The `url` of [repos.{self.mandate.repo}] changed from {self.mandate.url!r}, and {pull.ref} at the new "
            f"URL does not match {pull.url}. Restore `url` and resume, or open a new Ticket."
        )

    async def find_merge_base(self, commit: str, start: str) -> str:
        """Return the newest base commit that `commit` contains, against which its changes are evaluated.

        Raises `InfrastructureError` if they share no history.
        """
        if self.mandate.review_commit:
            return self.trusted_commit
        bases = [tip for tip in (self.base_tip, None if self.mandate.pull else start) if tip]
        if base := await self.mirror.find_merge_base(commit, *bases):
            return base
        raise InfrastructureError(
            f"The work shares no history with {self.base_branch or 'the base'}. Is the repository shallow?"
        )

    async def _get_initial_refs(self, ticket: Ticket) -> dict[str, str]:
        """Return the refs of a new checkout. Raise `BranchExistsError` if someone else has the branch name."""
        if commit := self.mandate.review_commit:
            return {"start": commit, "manifests": commit}
        pull = self.mandate.pull
        is_pull_request_branch = pull and not pull.fork and pull.branch == self.branch
        if self.branch_tip and not (is_pull_request_branch or self.may_have_pushed):
            raise BranchExistsError(self.branch, await self.find_free_branch())
        start = self.tips[pull.ref] if pull else self.trusted_commit
        for previous_commit in filter(None, (ticket.commit, ticket.pushed)):
            # The mirror was recreated, so the work resumes from the last commit that reached the origin.
            if await self.mirror.has_commit(previous_commit):
                return {
                    "start": await self.mirror.find_merge_base(previous_commit, start) or start,
                    "head": previous_commit,
                }
        return {"start": start}

    async def find_free_branch(self) -> str:
        """Return the Ticket's branch name with the lowest numeric suffix that the origin does not have."""
        suffix = 2
        while await self.mirror.fetch([], [f"refs/heads/{self.branch}-{suffix}"]):
            suffix += 1
        return f"{self.branch}-{suffix}"

    @property
    def _base_ref(self) -> str | None:
        if self.base_branch:
            return f"refs/heads/{self.base_branch}"
        return None if self.mandate.start else "HEAD"

    @property
    def _branch_ref(self) -> str:
        return f"refs/heads/{self.branch}"

    @property
    def _private_refs(self) -> list[str]:
        """The required refs that no other Ticket may read."""
        ref = self.mandate.pull.ref if self.mandate.pull else self.mandate.uncommitted or self.mandate.review_commit
        return [ref] if ref else []

    def _get_base_refs(self) -> tuple[list[str], list[str]]:
        """Return the required and the optional refs of the base."""
        base = [self._base_ref] if self._base_ref else []
        return ([self.mandate.start], base) if self.mandate.start and not self.mandate.pull else (base, [])
