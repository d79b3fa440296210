"""The bare mirror of a repository, which is the only repository that contacts the origin.

Every checkout uses its objects as an alternate, so it contains only what all Tickets may read. Each Ticket has a nested
mirror for its commits, its branch and its pull request.
"""

import asyncio
import base64
import copy
import hashlib
import os
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path

from frontdesk.core.acts import BranchCheckedOutError, BranchMovedError, BranchNameTakenError, Refused, TryLater
from frontdesk.core.errors import InfrastructureError
from frontdesk.core.home import Home
from frontdesk.core.repositories import is_local_repository, parse_credentials, strip_credentials
from frontdesk.core.secrets import register_credentials, register_secret
from frontdesk.git import bare
from frontdesk.git.command import GitCommandError, build_user_environment, encode_path, run_git
from frontdesk.git.repository import OBJECT_ID_PATTERN, BareRepository
from frontdesk.utils.file_locks import lock_file
lazy from frontdesk.git import partial_clones

CredentialProvider = Callable[[str], Awaitable[tuple[str, str] | None]]
"""Returns the username and token for a URL. Called at each use."""

_TRANSFER_TIMEOUT_SECONDS = 3600
_MAX_PACK_COUNT = 50
_TRANSPORT_CONFIG = {
    "core.hooksPath": os.devnull,
    "protocol.version": "2",
    "protocol.ext.allow": "never",
    "http.lowSpeedLimit": "1",
    "http.lowSpeedTime": "120",
}
_PERMANENT_FAILURE_PATTERN = re.compile(
    r"remote rejected|not found|does not appear to be a git repository|error: 40[34]|Permission to .* denied"
    r"|not allowed to push|bad object|invalid refspec",
    re.IGNORECASE,
)


async def get_no_credential(url: str) -> None:
    """Return no credential, so that the user's git config applies."""


def compute_short_hash(text: str) -> str:
    return hashlib.sha256(encode_path(text)).hexdigest()[:16]


class Mirror(BareRepository):
    """A bare repository in the home that fetches from and pushes to `url`."""

    def __init__(self, home: Home, url: str, credential: CredentialProvider = get_no_credential) -> None:
        self.home, self.credential_provider = home, credential
        register_credentials(url)
        self.url, self._url_credentials = strip_credentials(url), parse_credentials(url)
        if is_local_repository(url):
            self.url = identity = str(Path(url.removeprefix("file://")).expanduser().resolve())
        else:
            identity = self.url.rstrip("/").removesuffix(".git").lower()
        name = re.sub(r"[^a-zA-Z0-9_-]+", "-", identity.rpartition("/")[2])[:40]
        self.name = f"{name}-{compute_short_hash(identity)}.git"
        self.shared_mirror = self
        super().__init__(home.mirrors_directory / self.name)

    @classmethod
    def from_directory(cls, home: Home, directory: Path) -> Mirror:
        """Return the shared mirror in `directory`, for local operations only: its origin is unknown."""
        mirror = cls(home, str(directory))
        mirror.name, mirror.directory = directory.name, directory
        return mirror

    def get_ticket_mirror(self, ticket_id: int) -> Mirror:
        """Return the Ticket's own mirror, which reads the shared mirror's objects and adds none to them."""
        ticket_mirror = copy.copy(self)
        BareRepository.__init__(ticket_mirror, bare.create_ticket_repository(self.shared_mirror.directory, ticket_id))
        return ticket_mirror

    def list_object_directories(self, submodule_mirror_names: Iterable[str]) -> tuple[Path, ...]:
        """List the object directories that a checkout needs, including those of its submodules' mirrors."""
        mirrors = [
            self.directory,
            self.shared_mirror.directory,
            *(self.home.mirrors_directory / name for name in submodule_mirror_names),
        ]
        return tuple(directory / "objects" for directory in dict.fromkeys(mirrors))

    @property
    def tags_file(self) -> Path:
        """The origin's tags at the last fetch, in the form of git's `packed-refs`."""
        return self.shared_mirror.directory / "origin-tags"

    async def fetch(self, required: Sequence[str], optional: Sequence[str] = ()) -> dict[str, str]:
        """Fetch the `required` refs or commits and the `optional` branches in one transfer.

        Returns:
            The commit id of each ref that exists.

        Raises:
            InfrastructureError: The fetch failed, or a required ref is missing.
        """
        refspecs = [f"+{ref}:{_get_tracking_ref(ref)}" for ref in required]
        optional = [branch for branch in dict.fromkeys(optional) if branch not in required]
        # A pattern may match nothing, whereas a missing literal ref is an error.
        # The wildcard is not at the end, because bot/1* would also fetch bot/12.
        refspecs += [
            f"+{branch.replace('refs/heads/', 'refs/heads*/', 1)}:{_get_tracking_ref(branch)}*" for branch in optional
        ]
        if self.shared_mirror is self:
            refspecs.append("+refs/tags/*:refs/tags/*")
        options = ("-q", "--no-tags", "--update-shallow", "--no-auto-gc", "--no-write-fetch-head")
        bare.create_bare_repository(self.directory)
        async with self.create_lock():
            try:
                await self._run_fetch(*options, "--no-recurse-submodules", "--prune", "--", self.url, *refspecs)
            except GitCommandError as error:
                raise InfrastructureError(self._describe_fetch_failure(error), error.output) from None
            refs_by_tracking_ref = {_get_tracking_ref(ref): ref for ref in (*required, *optional)}
            oids_by_ref = await self.find_refs("refs/tags", *refs_by_tracking_ref)
            if self.shared_mirror is self:
                await self._save_tags(
                    {name: oid for name, oid in oids_by_ref.items() if name not in refs_by_tracking_ref}
                )
        return {ref: oids_by_ref[name] for name, ref in refs_by_tracking_ref.items() if name in oids_by_ref}

    async def get_cached_remote_refs(self, *refs: str) -> dict[str, str]:
        """Return the commit ids of `refs` as of this mirror's last fetch or push."""
        if not refs or not self.may_have_refs("refs/origin"):
            return {}
        oids_by_ref = await self.find_refs(*map(_get_tracking_ref, refs))
        return {ref: oids_by_ref[_get_tracking_ref(ref)] for ref in refs if _get_tracking_ref(ref) in oids_by_ref}

    async def push(self, branch: str, commit: str, *, is_new_branch: bool = False) -> None:
        """Fast-forward the origin's `branch` to `commit`. The operation is idempotent.

        Raises:
            BranchMovedError: The branch has diverged from `commit`.
            BranchNameTakenError: The branch cannot be created, or exists without `commit` although `is_new_branch`.
            BranchCheckedOutError: The branch is checked out in the local origin.
            Refused: The push failed permanently.
            TryLater: The failure may be transient.
        """
        ref = f"refs/heads/{branch}"
        if not OBJECT_ID_PATTERN.fullmatch(commit) or not self.exists or not await self.has_commit(commit):
            raise Refused(f"The desk's mirror of {self.url} does not contain the commit {commit}.")
        options = ["--porcelain", "--no-verify", "--no-follow-tags", "--no-signed", "--recurse-submodules=no"]
        if is_new_branch:
            options.append(f"--force-with-lease={ref}:")  # An empty lease requires that the ref does not exist.
        if is_local_repository(self.url):
            # The repository's own settings might let a push rewrite its checked-out files.
            options.append("--receive-pack=git -c receive.denyCurrentBranch=refuse receive-pack")
        try:
            await self._run_transfer("push", *options, "--", self.url, f"{commit}:{ref}")
        except GitCommandError as error:
            if re.search(r"\[rejected\] \((fetch first|non-fast-forward|stale info)\)", error.output):
                # An earlier push may have succeeded without being recorded, and have commits on top of it now.
                if await self._is_on_branch(branch, commit):
                    return
                if is_new_branch:
                    raise BranchNameTakenError(branch, is_directory_conflict=False) from None
                raise BranchMovedError(f"Someone else has pushed to {branch}.") from None
            if re.search(r"exists; cannot create|directory file conflict|refname conflict", error.output):
                raise BranchNameTakenError(branch, is_directory_conflict=True) from None
            if "branch is currently checked out" in error.output:
                raise BranchCheckedOutError(f"{branch} is checked out in {self.url}.") from None
            if re.search(r"added to a merge queue|queued for merging", error.output):
                raise TryLater(
                    f"{branch} is in the merge queue, which blocks pushes. Remove its pull request from the queue, "
                    f"or it will merge without the commit {commit[:8]}."
                ) from None
            remote_output = " ".join(re.findall(r"(?m)^remote: *(\S.*?)\s*$", error.output))[:300]
            message = f"The push of {branch} to {self.url} failed: {error.reason} {remote_output}".strip()
            is_transient = re.search(r"cannot lock ref|failed to update ref|rate limit", error.output)
            is_permanent = _PERMANENT_FAILURE_PATTERN.search(error.output) and not is_transient
            raise (Refused(message) if is_permanent else TryLater(message)) from None
        async with self.create_lock():
            await self.set_refs({_get_tracking_ref(ref): commit})
        await self.repack_if_needed()

    async def repack_if_needed(self) -> None:
        """Repack when there are more than `_MAX_PACK_COUNT` packs. Each snapshot adds one."""
        async with self.create_lock():
            if len(list(self.directory.glob("objects/pack/*.pack"))) > _MAX_PACK_COUNT:
                with suppress(GitCommandError):
                    await self.repack()

    async def repack(self) -> None:
        """Combine the loose objects and the small packs. The caller holds the lock from `create_lock`."""
        # A geometric repack drops no object, which matters because a checkout may reference any of them.
        await self.run_git("repack", "-q", "-d", "--geometric=2", "--no-write-bitmap-index")

    @property
    def exists(self) -> bool:
        return self.directory.is_dir()

    def may_have_refs(self, prefix: str) -> bool:
        """Return whether refs could exist under `prefix`, without starting a process."""
        return (self.directory / prefix).exists() or (self.directory / "packed-refs").exists()

    async def _save_tags(self, tags: Mapping[str, str]) -> None:
        content = encode_path("".join(f"{oid} {name}\n" for name, oid in tags.items()))
        if content != (self.tags_file.read_bytes() if self.tags_file.exists() else b""):
            # Each loose tag is a file that every fetch would read.
            with suppress(GitCommandError):
                await self.run_git("pack-refs")
            self.tags_file.with_suffix(".new").write_bytes(content)
            self.tags_file.with_suffix(".new").replace(self.tags_file)

    async def _is_on_branch(self, branch: str, commit: str) -> bool:
        """Return whether the origin's `branch` contains `commit`. Raise TryLater if it cannot be fetched."""
        ref = f"refs/heads/{branch}"
        try:
            tip = (await self.fetch([ref]))[ref]
        except InfrastructureError as error:
            raise TryLater(str(error)) from None
        return await self.find_merge_base(commit, tip) == commit

    async def _run_fetch(self, *arguments: str) -> None:
        """Run `git fetch`. If the origin is a local partial clone, the objects that it lacks come from its remote."""
        try:
            await self._run_transfer("fetch", *arguments)
        except GitCommandError as error:
            if not (is_local_repository(self.url) and partial_clones.is_missing_object_error(error)):
                raise
            async with partial_clones.open_upload_pack_command(Path(self.url), self.directory) as command:
                await self._run_transfer("fetch", f"--upload-pack={command}", *arguments)

    async def _run_transfer(self, *arguments: str) -> None:
        """Run a git command that contacts the origin, with credentials and a timeout."""
        settings = dict(_TRANSPORT_CONFIG)
        login = None
        if self.url.startswith(("http://", "https://")):
            login = self._url_credentials or await self.credential_provider(self.url)
        if login:
            username, token = login
            # Passing the token in the environment keeps it out of files and the process list.
            encoded_credentials = register_secret(
                base64.b64encode(f"{username}:{register_secret(token)}".encode()).decode()
            )
            settings |= {
                f"http.{self.url}.extraHeader": f"Authorization: Basic {encoded_credentials}",
                "credential.helper": "",
            }
        try:
            async with asyncio.timeout(_TRANSFER_TIMEOUT_SECONDS):
                await run_git(
                    *arguments,
                    cwd=self.directory,
                    env=build_user_environment(settings) | {"GIT_DIR": str(self.directory)},
                )
        except TimeoutError:
            raise GitCommandError(arguments[0], b"timed out after %d seconds" % _TRANSFER_TIMEOUT_SECONDS) from None

    def _describe_fetch_failure(self, error: GitCommandError) -> str:
        if missing := re.search(r"couldn't find remote ref (\S+)", error.output):
            if missing[1] == "HEAD":
                return f"{self.url} has no commits on its default branch."
            return f"{self.url} has no branch {missing[1].removeprefix('refs/heads/')}."
        if unknown := re.search(r"not our ref (\w+)", error.output):
            return f"{self.url} does not have the commit {unknown[1][:12]}. Push it first."
        if partial_clones.is_missing_object_error(error):
            return (
                f"{self.url} is a partial clone, and the objects that it lacks cannot be downloaded from its remote: "
                f"{error.reason} Check that `git fetch` works in it."
            )
        if re.search("could not read Username|Authentication failed", error.output):
            return f"{self.url} requires authentication, and the desk has no token that it accepts."
        if "mismatched algorithms" in error.output:
            return f"{self.url} uses SHA-256 object ids, and the desk supports only SHA-1 repositories."
        return f"{self.url} cannot be fetched: {error.reason}"

    @property
    def lock_path(self) -> Path:
        return self.directory.with_suffix(".lock")

    def create_lock(self) -> AbstractAsyncContextManager[None]:
        """Return a file lock that serializes ref updates across Tickets and processes."""
        return lock_file(self.lock_path)


def _get_tracking_ref(ref: str) -> str:
    """Return the name of the local ref that tracks the origin's `ref`."""
    # Hashed, because the origin may replace a branch `a` by `a/b`, and git cannot store both.
    return f"refs/origin/{compute_short_hash(ref)}/tip"
