"""The refs that the mirror stores for a checkout, which are sufficient to recreate it."""

from collections.abc import Iterable

from msgspec import Struct

from frontdesk.git.mirror import Mirror
from frontdesk.git.signing import CommitSigner


def get_ticket_ref_prefix(ticket_id: int) -> str:
    return f"refs/tickets/{ticket_id}/"


class CheckoutRefs(Struct):
    """The refs of one checkout, stored in `mirror` under `ref_prefix`."""

    mirror: Mirror
    ref_prefix: str
    refs: dict[str, str]
    """Commit ids by ref name. `start` is where the work began, and the others exist once they are needed:

    - `head`: the last commit.
    - `snapshot`: the last saved working tree.
    - `base`: the newest commit of the base branch that the work contains.
    - `manifests`: the commit whose approved manifests the setup uses.
    - `locks`: the commit that holds the generated lock files.
    - `upgrades`: the commit that holds the manifests and lock files of upgrades that need no approval.
    - `rewritten`: the force-pushed branch tip onto which the work was replayed.
    """

    @classmethod
    async def load(cls, mirror: Mirror, prefix: str) -> CheckoutRefs:
        """Read the refs under `prefix` from `mirror`."""
        return cls(mirror, prefix, await mirror.list_refs(prefix) if mirror.may_have_refs(prefix) else {})

    @property
    def start_commit(self) -> str:
        return self.refs["start"]

    @property
    def head_commit(self) -> str:
        return self.refs.get("head", self.start_commit)

    @property
    def snapshot_commit(self) -> str:
        return self.refs.get("snapshot", self.head_commit)

    async def update_refs(self, **commits: str) -> None:
        await self.mirror.set_refs({self.ref_prefix + name: commit for name, commit in commits.items()})
        self.refs |= commits

    async def commit_snapshot(
        self,
        snapshot: str,
        published_commit: str,
        upstream_commits: Iterable[str],
        message: str,
        author: str,
        signer: CommitSigner | None = None,
    ) -> str:
        """Squash `snapshot` into one commit on top of `published_commit`, and return its id.

        Whatever the snapshot has merged from `upstream_commits` becomes an additional parent. The Worker's own commits
        and earlier attempts are squashed, so a push is always a fast-forward, follows the team's conventions, and
        contains no discarded tree.
        """
        merge_bases = [
            await self.mirror.find_merge_base(snapshot, upstream_commit)
            for upstream_commit in dict.fromkeys(upstream_commits)
        ]
        parents = list(dict.fromkeys([published_commit, *filter(None, merge_bases)]))
        if len(parents) > 1:
            independent = await self.mirror.run_git_and_split("merge-base", "--independent", *parents)
            parents = [parent for parent in parents if parent in independent]
        if parents == [snapshot] and snapshot == self.head_commit == self.snapshot_commit:
            return snapshot
        trees = (f"{commit}^{{tree}}" for commit in (snapshot, parents[0], self.head_commit))
        tree, first_parent_tree, head_tree, *head_parents = await self.mirror.run_git_and_split(
            "rev-parse", *trees, f"{self.head_commit}^@"
        )
        if len(parents) == 1 and tree == first_parent_tree:
            commit = parents[0]
        elif (
            tree == head_tree
            and head_parents == parents
            and (not signer or await self.mirror.has_signature(self.head_commit))
        ):
            commit = self.head_commit
        else:
            commit = await self.mirror.create_commit(tree, parents, message, author, signer=signer)
        if self.refs.get("head") != commit or self.refs.get("snapshot") != commit:
            await self.update_refs(head=commit, snapshot=commit)
        return commit

    async def get_uncommitted_snapshot(self) -> tuple[str | None, list[str]]:
        """Return the snapshot taken since the last commit, if any, and the HEAD and MERGE_HEAD that go with it."""
        snapshot = self.snapshot_commit
        if snapshot == self.head_commit:
            return None, [self.head_commit]
        return snapshot, await self.mirror.list_parents(snapshot)
