"""A Ticket's workspace: its checkout, its commits and their Proofs."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence, Set
from contextlib import asynccontextmanager
from copy import replace
from functools import partial

from frontdesk.core.commit_messages import build_commit_message
from frontdesk.core.home import Home
from frontdesk.core.mandates import Mandate
from frontdesk.core.objections import Revision
from frontdesk.core.ports.sandbox import CachedSetup, Sandbox
from frontdesk.core.ports.workspace import DependencyManager
from frontdesk.core.proofs import Proof
from frontdesk.core.settings.repos import CI_CHECK
from frontdesk.core.tickets import Ticket
from frontdesk.git import lfs
from frontdesk.git.checkout_refs import CheckoutRefs
from frontdesk.git.command import format_path
from frontdesk.git.mirror import CredentialProvider
from frontdesk.git.repository import PathDifference
from frontdesk.git.signing import CommitSigner
from frontdesk.proof import changes
from frontdesk.proof.base_settings import BaseConfiguration, load_base_configuration
from frontdesk.proof.hygiene import Inspection, Inspector
from frontdesk.proof.lock_files import is_package_manifest
from frontdesk.proof.objections import MIN_TEST_TIMEOUT_SECONDS, ObjectionEvaluator
from frontdesk.proof.prover import Prover
from frontdesk.proof.secret_scan import redact_detected_secrets
from frontdesk.proof.setup_resolver import SetupResolver
from frontdesk.sandbox.filesystem import discard_tree, remove_tree, rename_for_removal, walk_tree
from frontdesk.store.key_value import DatabaseKeyValueStore, Scope
from frontdesk.utils.encodings import decode_text_file
from frontdesk.utils.markdown import escape_mentions_and_keywords
from frontdesk.workspace.base import RECENT_SUBJECT_COUNT, CheckoutWorkspace
from frontdesk.workspace.candidate_refs import CandidateRefs
from frontdesk.workspace.checkout import CLEAN_MARKER_FILENAME, Checkout
from frontdesk.workspace.formatting import format_changed_files
from frontdesk.workspace.lock_updates import LockFileUpdater
from frontdesk.workspace.locking import lock_workspace
from frontdesk.workspace.origin import TicketOrigin
from frontdesk.workspace.quarantine import list_parent_candidates
from frontdesk.workspace.rebase import Replayer
from frontdesk.workspace.remembered_commands import RememberedCommands, load_remembered_commands
from frontdesk.workspace.sender_identity import resolve_sender_identity
from frontdesk.workspace.signing import load_ticket_signer
from frontdesk.workspace.upstream_merge import UpstreamMerger
lazy from frontdesk.proof.environment.command_assessment import CommandAssessor
lazy from frontdesk.runtime.runtime import Runtime
lazy from frontdesk.workspace.dependencies import DependencyUpdater
lazy from frontdesk.workspace.repository_setup import RepositorySetup

NoticeCallback = Callable[[str], Awaitable[None]]
_PULL_REQUEST_TEMPLATE_PATH = re.compile(
    r"(?i)((\.github|\.gitea|\.forgejo|docs)/)?pull_request_template\.md|\.gitlab/merge_request_templates/default\.md"
)


@asynccontextmanager
async def open_workspace(
    runtime: Runtime,
    ticket: Ticket,
    mandate: Mandate,
    *,
    credential: CredentialProvider,
    log_notice: NoticeCallback,
    exclusive: bool = False,
) -> AsyncIterator[TicketWorkspace]:
    """Yield the workspace of `ticket` as soon as the mirror has the base.

    The checkout, the setup and the sandbox are prepared in the background. With `exclusive`, as for a user's shell,
    nothing else opens the workspace meanwhile.
    """
    configured_repo_settings = runtime.settings.require_ticket_repo(mandate)
    origin = TicketOrigin.from_ticket(runtime.home, configured_repo_settings, ticket, mandate, credential)
    if "author" not in configured_repo_settings.model_fields_set and (author := await resolve_sender_identity(mandate)):
        configured_repo_settings = configured_repo_settings.model_copy(update={"author": author})
    if mandate.pull and runtime.settings.get_ticket_url(mandate) != mandate.url:
        await origin.verify_pull_request(ticket.id, mandate.pull)
    signer = await load_ticket_signer(configured_repo_settings, mandate)
    wait_notice = f"Waiting for {'another process' if exclusive else 'a shell'} to leave the checkout."
    async with lock_workspace(origin.mirror.directory, exclusive=exclusive, on_wait=lambda: log_notice(wait_notice)):
        checkout_refs = await origin.load_checkout_refs(ticket)
        base = await load_base_configuration(
            origin.mirror, origin.trusted_commit, configured_repo_settings, mandate.check
        )
        remembered = await load_remembered_commands(runtime.store, origin.mirror, base)
        base = remembered.base
        if is_from_fork(mandate):
            # Its code could print the files, and the output is posted where its author can read it.
            base = replace(base, repo_settings=base.repo_settings.model_copy(update={"copy_files": ()}))
        workspace = TicketWorkspace(runtime, ticket, origin, checkout_refs, base, remembered, log_notice, signer)
        if base.detection_summary and not runtime.home.get_workspace_directory(ticket.id).exists():
            await log_notice(base.detection_summary)
        async with workspace.open(await runtime.store.read(list_parent_candidates, ticket)):
            yield workspace


def is_from_fork(mandate: Mandate) -> bool:
    """Return whether the code of `mandate` may be anyone's, as a reviewed commit may be. Such code gets no secrets."""
    return bool((mandate.pull and mandate.pull.fork) or mandate.review_commit)


class TicketWorkspace(CheckoutWorkspace):
    """The Workspace of a Ticket, which adds Proofs and synchronization with the origin."""

    base_commit: str
    """The newest commit of the base that the work contains."""

    def __init__(
        self,
        runtime: Runtime,
        ticket: Ticket,
        origin: TicketOrigin,
        checkout_refs: CheckoutRefs,
        base: BaseConfiguration,
        remembered_commands: RememberedCommands,
        log_notice: NoticeCallback,
        signer: CommitSigner | None,
    ) -> None:
        directory, mandate = runtime.home.get_workspace_directory(ticket.id), origin.mandate
        read_only = mandate.purpose == "review"
        super().__init__(
            Checkout(
                directory,
                checkout_refs,
                base,
                ticket.branch,
                runtime.sandboxes,
                self._prepare_setup,
                log_notice,
                read_only=read_only,
                origin_refs=origin.tracking_refs,
            ),
            signer,
        )
        self._ticket, self._origin, self._log_notice = ticket, origin, log_notice
        self._runtime, self.remembered_commands = runtime, remembered_commands
        self._setup_resolver = SetupResolver(
            origin.mirror, runtime.sandboxes, base, is_from_fork=is_from_fork(mandate), log_notice=log_notice
        )
        self._prover = Prover(
            mandate, self._setup_resolver, self._checkout_pool, DatabaseKeyValueStore(runtime.store, Scope.CHECK_CACHE)
        )
        self._lock_updater = LockFileUpdater(self._checkout, origin, self._setup_resolver)
        self._inspector = Inspector(origin.mirror, base.commit, base.files)
        self._published_commit = checkout_refs.start_commit
        self.replayer = Replayer(self._checkout, origin)
        self.candidate_refs = CandidateRefs(self._checkout, self._update_base)
        self._needs_lfs_warning = not directory.exists()

    @property
    def start_commit(self) -> str:
        """Where the Ticket's own work began: the base, or the head of an existing pull request."""
        return self._checkout_refs.start_commit

    @property
    def checkout_refs(self) -> CheckoutRefs:
        return self._checkout_refs

    @property
    def has_explicit_check(self) -> bool:
        return "check" in self._checkout.base.explicit_keys

    @property
    def has_sandbox_failed(self) -> bool:
        return self._checkout.has_failed

    async def load_repository_setup(self) -> RepositorySetup:
        """Return the repository's automatic commands at the trusted commit, without the request's own check."""
        mandate, remembered = self._origin.mandate, self.remembered_commands
        commit = remembered.detected_base.commit
        if mandate.check is not None:
            base = await load_base_configuration(self._mirror, commit, self._runtime.settings.get_ticket_repo(mandate))
            remembered = await load_remembered_commands(self._runtime.store, self._mirror, base)
        source_commit = mandate.start if mandate.start and commit == mandate.uncommitted else commit
        return RepositorySetup(self._runtime, self._mirror, remembered, source_commit)

    async def find_missing_prerequisite(self) -> str:
        """Return the toolchain, service or ignored file that the check lacks on the base, or an empty string."""
        if self.repo_settings.check in ("", CI_CHECK):
            return ""
        assessor = CommandAssessor(self._setup_resolver, self._checkout_pool, self._prover.result_cache)
        return await assessor.find_missing_prerequisite()

    @asynccontextmanager
    async def open(self, parent_candidates: Sequence[str]) -> AsyncIterator[None]:
        """Open the checkout. New commits descend from the first of `parent_candidates` that the head contains."""
        self.base_commit = await self._find_base_commit(self._checkout_refs.head_commit)
        for candidate in parent_candidates:
            if await self._mirror.is_ancestor(candidate, self._checkout_refs.head_commit):
                self._published_commit = candidate
                break
        if self._checkout_pool.runs_directory.exists():
            await asyncio.to_thread(remove_tree, self._checkout_pool.runs_directory)
        async with self._checkout.open(), self._checkout_pool.enable_reuse(len(self._checkout.base.files)):
            yield

    async def list_recent_subjects(self) -> Sequence[str]:
        mandate = self._origin.mandate
        # The subject of `mandate.uncommitted` is generated, so it is no example of the repository's style.
        if mandate.uncommitted and mandate.start:
            return await self._mirror.list_subjects(mandate.start, RECENT_SUBJECT_COUNT)
        return await super().list_recent_subjects()

    async def commit_changes(self, message: str) -> str:
        mandate, ticket_id = self._origin.mandate, self._ticket.id
        if mandate.is_confidential(self.repo_settings):
            message = build_commit_message(
                self.repo_settings, ticket_id, f"Ticket {ticket_id}", f"Change for Ticket {ticket_id}"
            )
        # A commit that may have been pushed is never squashed into the next.
        pushed = await self._mirror.get_cached_remote_refs(f"refs/heads/{self._origin.branch}")
        self._origin.tips |= pushed
        commit = await super().commit_changes(escape_mentions_and_keywords(message) if mandate.is_remote else message)
        await self._update_base(commit)
        return commit

    async def commit_with_summary(self, summary: str, subject: str = "", details: str = "") -> str:
        """Commit the working tree with a message built from the arguments, without secrets. Return the commit id."""
        # The scan precedes formatting, because a truncated subject would hold an undetectable part of a secret.
        title, summary, subject, details = [
            await asyncio.to_thread(redact_detected_secrets, text)
            for text in (self._ticket.title, summary, subject, details)
        ]
        message = build_commit_message(
            self.repo_settings,
            self._ticket.id,
            title,
            summary,
            subject=subject,
            details=details,
            recent_subjects=await self.list_recent_subjects(),
        )
        return await self.commit_changes(message)

    async def inspect_commit(self, commit: str, approved: Set[str]) -> Inspection:
        """Return what blocks the delivery of `commit`, apart from the `approved` fingerprints."""
        if commit in (self.start_commit, self._origin.branch_tip, self._origin.base_tip):
            return Inspection()
        return (await self._inspector.inspect_commit(commit)).without_approved(approved)

    async def prove_commit(self, commit: str, approved: Set[str]) -> Proof:
        """Return the Proof of `commit`, given the `approved` fingerprints."""
        base = await self._find_base_commit(commit)
        approved = await self._add_generated_fingerprints(approved)
        if self._origin.mandate.is_verification:
            inspection = (await self._inspector.inspect_pull_request(base, commit)).without_approved(approved)
        else:
            inspection = await self.inspect_commit(commit, approved)
        proof = await self._prover.prove_commit(base, commit, approved, inspection)
        manifests = await self._lock_updater.list_changed_manifests(commit) if approved else []
        is_approved = changes.compute_manifest_fingerprints(manifests) <= approved
        # With no changed manifest, an installed upgrade has been reverted.
        if (manifests or "upgrades" in self._checkout_refs.refs) and is_approved and proof.verdict != "cannot_run":
            # The manifests are approved, so the Worker's sandbox gets a setup built from them.
            await self._checkout_refs.update_refs(manifests=commit)
            await self._restart_if_setup_changed()
        return proof

    async def update_lock_files(self, approved: Set[str]) -> None:
        """Write to the checkout the lock files that the setup generates from the `approved` manifests."""
        if approved and "upgrades" in self._checkout_refs.refs:
            await self._create_dependency_updater().refresh_upgraded_lock_files(approved)
            approved = {*approved, *await self._lock_updater.get_fingerprints("upgrades")}
        await self._lock_updater.update_lock_files(approved)

    def get_dependency_manager(self) -> DependencyManager | None:
        has_packages = self.repo_settings.setup and any(map(is_package_manifest, self._checkout.base.files))
        return self._create_dependency_updater() if has_packages else None

    async def run_formatter(self) -> None:
        """Run the formatter, keeping only its edits to files that the Ticket has changed."""
        await format_changed_files(self._checkout, self._origin)

    async def merge_upstream(self) -> str:
        """Merge new commits from the origin. Return a message for the Worker, which is empty if nothing was merged."""
        merger = UpstreamMerger(self._checkout, self._origin, self.commit_with_summary, self._update_base)
        message = await merger.merge_upstream()
        if message:
            await self._restart_if_setup_changed()
        return message

    async def list_changed_paths(self) -> list[str]:
        """List the paths that differ from the base, or none if the checkout is not ready yet."""
        if not self._checkout.is_ready:
            return []
        return await (await self._checkout.get_clone()).list_changed_paths(self.base_commit)

    async def list_committed_paths(self) -> list[str]:
        differences = await self._mirror.list_differences(self.base_commit, self._checkout_refs.head_commit)
        return sorted(format_path(difference.path) for difference in differences)

    async def read_pull_request_template(self) -> str:
        paths = (
            path
            for path in self._checkout.base.files
            if path[-3:].lower() == ".md" and _PULL_REQUEST_TEMPLATE_PATH.fullmatch(path)
        )
        return decode_text_file(await self.read_base_file(next(paths, "")) or b"")

    async def get_patch(self, base: str, commit: str, max_characters: int) -> str:
        return await self._mirror.get_patch(base, commit, max_characters)

    def create_objection_evaluator(
        self, base: str, commit: str, request: str, check_seconds: float, waived_fingerprints: Set[str]
    ) -> ObjectionEvaluator:
        """Return the evaluator of the Verifier's tests against `commit`, whose checks took `check_seconds`."""
        return ObjectionEvaluator(
            partial(self.open_disposable_sandbox, base, commit, approved=waived_fingerprints),
            request,
            min(self.repo_settings.check_timeout, max(MIN_TEST_TIMEOUT_SECONDS, 2 * check_seconds)),
            self.repo_settings.junit,
            waived_fingerprints,
        )

    @asynccontextmanager
    async def open_disposable_sandbox(
        self, base: str, commit: str, revision: Revision, approved: Set[str] = frozenset()
    ) -> AsyncIterator[Sandbox]:
        """Yield a sandbox on a temporary checkout of `base`, or of the tree of `commit` as one commit on `base`."""
        checkout_commit, manifests = base, []
        if revision == "commit":
            # An earlier candidate may have other dependencies than the checkout has now.
            manifests = await self._lock_updater.list_changed_manifests(commit)
            if not changes.compute_manifest_fingerprints(manifests) <= await self._add_generated_fingerprints(approved):
                manifests = await self._list_approved_manifests()
            # The message of `commit` is the Worker's summary, which the Verifier must not read.
            checkout_commit = await self._mirror.create_commit(
                await self._mirror.get_tree_id(commit), [base], "Commit under review\n", date="2000-01-01T00:00:00Z"
            )
        runner = await self._prover.create_check_runner(base, manifests)
        async with runner.open_clean_sandbox(checkout_commit) as sandbox:
            yield sandbox

    def _create_dependency_updater(self) -> DependencyUpdater:
        return DependencyUpdater(self._lock_updater, self._checkout_pool.runs_directory, self._restart_if_setup_changed)

    def _list_commit_parents(self) -> Sequence[str]:
        return [self._published_commit, *filter(None, (self._origin.branch_tip, self._origin.base_tip))]

    async def _find_base_commit(self, commit: str) -> str:
        return await self._origin.find_merge_base(commit, self._checkout_refs.start_commit)

    async def _update_base(self, commit: str) -> None:
        """Record the newest base commit that `commit` contains, so that a rewrite of the base can be detected."""
        self.base_commit = await self._find_base_commit(commit)
        if self.base_commit != self._checkout_refs.refs.get("base", self._checkout_refs.start_commit):
            await self._checkout_refs.update_refs(base=self.base_commit)

    async def _add_generated_fingerprints(self, approved: Set[str]) -> set[str]:
        """Return `approved` with the fingerprints of the manifests and lock files that the desk generated."""
        get_fingerprints = self._lock_updater.get_fingerprints
        return {*approved, *await get_fingerprints("locks"), *await get_fingerprints("upgrades")}

    async def _list_approved_manifests(self) -> list[PathDifference]:
        commit = self._checkout_refs.refs.get("manifests")
        return await self._lock_updater.list_changed_manifests(commit) if commit else []

    async def _prepare_setup(self) -> CachedSetup | None:
        if self._needs_lfs_warning:
            self._needs_lfs_warning = False
            if await lfs.uses_lfs(self._mirror, self._checkout.base.files):
                await self._log_notice(
                    f"{lfs.LFS_UNSUPPORTED_MESSAGE}: such files are only pointers here, and cannot be changed."
                )
        return await self._setup_resolver.resolve_setup(self.base_commit, await self._list_approved_manifests())

    async def _restart_if_setup_changed(self) -> None:
        """Restart the sandbox if the work now requires a different setup."""
        required_setup, current_setup = await self._prepare_setup(), self._checkout.setup
        if required_setup and not (current_setup and current_setup.key == required_setup.key):
            await self._checkout.restart_sandbox()


async def remove_workspace(home: Home, ticket_id: int) -> bool:
    """Remove a Ticket's workspace unless it may hold unsaved work, and return whether it is now absent.

    Its commits stay in the mirror.
    """
    directory = home.get_workspace_directory(ticket_id)

    def remove_if_clean() -> bool:
        if not directory.exists():
            return True
        if not (directory / CLEAN_MARKER_FILENAME).exists() or any(directory.glob("forks/*")):
            return False
        closed_at_ns = (directory / CLEAN_MARKER_FILENAME).stat().st_mtime_ns
        if any(
            entry.stat(follow_symlinks=False).st_mtime_ns > closed_at_ns for entry in walk_tree(directory / "checkout")
        ):
            return False
        discard_tree(rename_for_removal(directory))
        return True

    return await asyncio.to_thread(remove_if_clean)
