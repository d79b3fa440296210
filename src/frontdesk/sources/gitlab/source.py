"""The GitLab Source and its adapter. Merge requests are treated as pull requests."""

import re
from collections.abc import Callable, Sequence, Set
from contextlib import suppress
from datetime import datetime
from typing import Any, Literal
from urllib.parse import quote

from msgspec import Struct

from frontdesk.core.acts import PROOF_STATUS_NAME, CommitStatus, Refused, TryLater
from frontdesk.core.findings import Finding
from frontdesk.core.ports.sources import Hook
from frontdesk.core.reviews import LineComment
from frontdesk.core.secrets import secret
from frontdesk.sources.forge.adapter import ForgeAdapter, format_iso_timestamp, replace_draft_prefix, to_unix_timestamp
from frontdesk.sources.forge.branch_rules import BranchRules
from frontdesk.sources.forge.client import ForgeClient, ForgeNotFoundError
from frontdesk.sources.forge.settings import ForgeSettings, ForgeUrl
from frontdesk.sources.forge.source import ForgeSource
from frontdesk.sources.forge.types import (
    OPENING_POST_ID,
    AssignmentEvent,
    CiCheck,
    ForgeItem,
    ForgePost,
    IssueRef,
    PullRequestReview,
    PullRequestSnapshot,
    WebhookEvent,
)
from frontdesk.sources.forge.uploads import FILENAME_PATTERN
from frontdesk.sources.gitlab import branch_rules, pipelines, webhooks
from frontdesk.sources.gitlab.schemas import (
    DiffVersion,
    Discussion,
    Issue,
    MergeRequest,
    Note,
    Status,
    group_notes_into_reviews,
)
from frontdesk.sources.gitlab.webhooks import User, build_post_id
from frontdesk.sources.payloads import is_same_secret

_PIPELINE_WAIT_SECONDS = 30
_ASSIGNMENT_NOTE_PATTERN = re.compile(
    r"(assigned to|requested review from) (.*?)(?: and (?:unassigned|removed review).*)?"
)


class GitLabSettings(ForgeSettings):
    url: ForgeUrl = "https://gitlab.com"
    """The web URL; your own for a self-managed GitLab."""
    token_env: str = "GITLAB_TOKEN"
    """The environment variable that holds the access token."""


class _Project(Struct):
    default_branch: str | None = None
    only_allow_merge_if_pipeline_succeeds: bool | None = None


class _MergeRequestDiff(Struct):
    diff_refs: dict[str, str | None] | None = None
    """`base_sha`, `start_sha` and `head_sha`. GitLab sets them asynchronously."""


class _Member(Struct):
    access_level: int
    state: str = "active"


class _LabelEvent(Struct):
    id: int
    action: str
    created_at: datetime
    user: User | None = None
    label: dict[str, Any] | None = None


def _build_project_path(repo: str) -> str:
    return f"/projects/{quote(repo, safe='')}"


def _build_item_path(issue_ref: IssueRef) -> str:
    collection = "merge_requests" if issue_ref.separator == "!" else "issues"
    return f"{_build_project_path(issue_ref.repo)}/{collection}/{issue_ref.number}"


class GitLabAdapter(ForgeAdapter):
    """The adapter for GitLab's REST API."""

    pull_separator = "!"
    event_header = "x-gitlab-event"
    git_user = "oauth2"
    bot_login_pattern = re.compile(r"^(?:(?:project|group)_\d+_bot|service_account_)")
    reserved_commands = ("/approve", "/close")
    update_throttle_seconds = 60
    review_gap_seconds = 5
    batches_line_comments = False
    suggestion_language = "suggestion:-0+{extra_line_count}"

    def __init__(self, settings: GitLabSettings) -> None:
        self._settings = settings
        self.client = ForgeClient("GitLab", f"{settings.url}/api/v4", self.get_token)
        self._commits_awaiting_pipeline: set[str] = set()

    def parse_webhook(self, payload: Any, event: str | None) -> WebhookEvent | None:
        return webhooks.parse_webhook(payload)

    def has_valid_signature(self, hook: Hook, secret: str) -> bool:
        return is_same_secret(hook.headers.get("x-gitlab-token", ""), secret)

    async def get_token(self, repo: str) -> str:
        return secret(self._settings.token_env)

    async def get_login(self) -> str:
        return (await self.client.get("", "/user", User)).username

    async def check_write_permissions(self, repo: str) -> Sequence[Finding]:
        if not await self.can_write(repo, await self.get_login()):
            return [Finding(repo, False, "the desk's account may not write there", "Give it the Developer role.")]
        with suppress(Refused):
            if "api" not in (await self.client.get(repo, "/personal_access_tokens/self", dict[str, Any]))["scopes"]:
                return [Finding(repo, False, "the token lacks the scope `api`", "Make a token with that scope.")]
        return []

    async def get_default_branch(self, repo: str) -> str:
        return (await self.client.get(repo, _build_project_path(repo), _Project)).default_branch or "main"

    async def fetch_branch_rules(self, repo: str, base: str, ticket_branch: str) -> BranchRules:
        return await branch_rules.fetch_branch_rules(self.client, repo, _build_project_path(repo), base, ticket_branch)

    def resolve_upload_url(self, repo: str, link: str) -> str | None:
        # The link's own URL accepts only a browser session, so the file is read through the API.
        pattern = rf"(?:/{re.escape(repo)}(?:/-)?|/-/project/\d+)?(/uploads/[0-9a-f]{{32}}/{FILENAME_PATTERN})"
        match = re.fullmatch(pattern, link.removeprefix(self._settings.url), re.IGNORECASE)
        return f"{self.client.base_url}{_build_project_path(repo)}{match[1]}" if match else None

    async def can_write(self, repo: str, login: str) -> bool:
        for user in await self.client.get(repo, "/users", list[User], {"username": login}):
            with suppress(ForgeNotFoundError):
                member = await self.client.get(repo, f"{_build_project_path(repo)}/members/all/{user.id}", _Member)
                return member.access_level >= branch_rules.DEVELOPER_ACCESS_LEVEL and member.state == "active"
        return False

    async def list_changed_items(self, repo: str, since: float) -> Sequence[ForgeItem]:
        query = {"updated_after": format_iso_timestamp(since), "order_by": "updated_at", "scope": "all"}
        issues = await self.client.get_all_rows(repo, f"{_build_project_path(repo)}/issues", Issue, query)
        pulls = await self.client.get_all_rows(repo, f"{_build_project_path(repo)}/merge_requests", Issue, query)
        return [issue.to_item(repo, "#") for issue in issues] + [pull.to_item(repo, "!") for pull in pulls]

    async def get_item(self, issue_ref: IssueRef) -> ForgeItem:
        return (await self.client.get(issue_ref.repo, _build_item_path(issue_ref), Issue)).to_item(
            issue_ref.repo, issue_ref.separator
        )

    async def _fetch_discussions(self, issue_ref: IssueRef) -> list[Discussion]:
        return await self.client.get_all_rows(issue_ref.repo, f"{_build_item_path(issue_ref)}/discussions", Discussion)

    async def _fetch_notes(
        self, issue_ref: IssueRef, since: float, stop_when: Callable[[Note], bool] = lambda _: False
    ) -> list[Note]:
        """Return the notes updated after `since`, paging backwards until one satisfies `stop_when`."""
        # Unlike discussions, notes can be listed newest first.
        query = {"order_by": "updated_at", "sort": "desc"}
        notes = await self.client.get_all_rows(
            issue_ref.repo,
            f"{_build_item_path(issue_ref)}/notes",
            Note,
            query,
            stop_when=lambda note: note.is_updated_before(since) or stop_when(note),
        )
        return [note for note in reversed(notes) if not note.is_updated_before(since)]

    async def list_comments(self, issue_ref: IssueRef, since: float = 0.0) -> Sequence[ForgePost]:
        # A note lacks its discussion id, which a reply needs, so threaded notes are read as discussions.
        notes = (
            [note for note in await self._fetch_notes(issue_ref, since) if note.is_public_comment] if since else None
        )
        if notes is None or any(note.type for note in notes):
            posts = [
                post for discussion in await self._fetch_discussions(issue_ref) for post in discussion.list_comments()
            ]
        else:
            posts = [note.to_post(None) for note in notes]
        return sorted(posts, key=lambda post: post.created_at)

    async def has_internal_notes(self, issue_ref: IssueRef) -> bool:
        return any(note.internal and not note.system for note in await self._fetch_notes(issue_ref, 0))

    async def list_assignment_events(self, issue_ref: IssueRef, since: float) -> Sequence[AssignmentEvent]:
        assignments = [
            AssignmentEvent(
                "label",
                (event.user or User()).username,
                event.label["name"],
                str(event.id),
                to_unix_timestamp(event.created_at),
            )
            for event in await self.client.get_all_rows(
                issue_ref.repo, f"{_build_item_path(issue_ref)}/resource_label_events", _LabelEvent
            )
            if event.action == "add" and event.label
        ]
        # Assignments and review requests appear only as system notes, which users cannot write.
        for note in await self._fetch_notes(issue_ref, since):
            if note.system and (match := _ASSIGNMENT_NOTE_PATTERN.fullmatch(note.body)):
                kind: Literal["assignment", "review"] = "assignment" if match[1] == "assigned to" else "review"
                for login in re.findall(r"@([\w.-]*\w)", match[2]):
                    assignments.append(
                        AssignmentEvent(
                            kind, note.author.username, login, str(note.id), to_unix_timestamp(note.created_at)
                        )
                    )
        return assignments

    async def get_pull(self, issue_ref: IssueRef) -> PullRequestSnapshot:
        merge_request = await self.client.get(issue_ref.repo, _build_item_path(issue_ref), MergeRequest)
        return merge_request.to_snapshot(await self.get_default_branch(issue_ref.repo))

    async def list_branch_pulls(self, repo: str, branch: str, base: str) -> Sequence[PullRequestSnapshot]:
        query = {"source_branch": branch, "scope": "all"}
        merge_requests = await self.client.get_all_rows(
            repo, f"{_build_project_path(repo)}/merge_requests", MergeRequest, query
        )
        snapshots = [merge_request.to_snapshot() for merge_request in merge_requests]
        return [snapshot for snapshot in snapshots if not snapshot.pull.fork]

    async def list_reviews(self, issue_ref: IssueRef, known_ids: Set[str], since: float) -> Sequence[PullRequestReview]:
        recent_notes = await self._fetch_notes(issue_ref, since, stop_when=lambda note: note.is_review_note)
        if not any(note.is_review_note for note in recent_notes):
            return []
        discussions = await self._fetch_discussions(issue_ref)
        until = self.client.get_server_time() - self.review_gap_seconds

        def build_new_reviews(versions: Sequence[DiffVersion]) -> list[PullRequestReview]:
            reviews = group_notes_into_reviews(discussions, versions, self.review_gap_seconds, until)
            return [review for review in reviews if review.post.updated_at >= since and review.post.id not in known_ids]

        if not build_new_reviews([]):  # Fetch the diff versions only if there is a new review.
            return []
        return build_new_reviews(
            await self.client.get_all_rows(issue_ref.repo, f"{_build_item_path(issue_ref)}/versions", DiffVersion)
        )

    async def list_checks(self, repo: str, ref: str) -> Sequence[CiCheck]:
        commits = f"{_build_project_path(repo)}/repository/commits"
        if not re.fullmatch("[0-9a-f]{40,64}", ref):
            ref = (await self.client.get(repo, f"{commits}/{quote(ref, safe='')}", dict[str, Any]))["id"]
        statuses = await self.client.get_all_rows(repo, f"{commits}/{ref}/statuses", Status)
        latest = {status.name: status for status in sorted(statuses, key=lambda status: status.id)}
        checks = [status.to_check() for status in latest.values()]
        # A failed status, including the desk's own, already explains a failed pipeline.
        if not pipelines.has_jobs(checks) and not any(check.state == "failure" for check in checks):
            checks += await pipelines.list_pipeline_failures(self.client, repo, _build_project_path(repo), ref)
        return checks

    async def get_log_tail(self, repo: str, check: CiCheck, max_bytes: int) -> bytes:
        return await self.client.download_tail(
            repo, f"{_build_project_path(repo)}/jobs/{check.run_id}/trace", max_bytes
        )

    async def rerun_ci(self, repo: str, run_id: str) -> None:
        await self.client.send_request(repo, "POST", f"{_build_project_path(repo)}/jobs/{run_id}/retry", None, object)

    async def post_comment(self, issue_ref: IssueRef, text: str, parent_id: str) -> str:
        discussion_id = quote(parent_id.split(":")[1], safe="") if parent_id else None
        path = (
            f"{_build_item_path(issue_ref)}/discussions/{discussion_id}/notes"
            if discussion_id
            else f"{_build_item_path(issue_ref)}/notes"
        )
        note = await self.client.send_request(issue_ref.repo, "POST", path, {"body": text}, Note)
        return build_post_id(note.id, discussion_id)

    async def add_reaction(self, issue_ref: IssueRef, post_id: str) -> None:
        post_path = (
            _build_item_path(issue_ref)
            if post_id == OPENING_POST_ID
            else f"{_build_item_path(issue_ref)}/notes/{post_id.rpartition(':')[2]}"
        )
        with suppress(ForgeNotFoundError):  # GitLab returns 404 if the reaction already exists.
            await self.client.send_request(issue_ref.repo, "POST", f"{post_path}/award_emoji", {"name": "eyes"}, object)

    async def post_review(
        self, issue_ref: IssueRef, text: str, commit: str = "", comments: Sequence[LineComment] = ()
    ) -> None:
        await self.post_comment(issue_ref, text, "")

    async def post_line_comment(self, issue_ref: IssueRef, commit: str, comment: LineComment) -> None:
        path = _build_item_path(issue_ref)
        diff_refs = (await self.client.get(issue_ref.repo, path, _MergeRequestDiff)).diff_refs or {}
        if diff_refs.get("head_sha") != commit:
            raise Refused(f"The diff of {issue_ref} is not at commit {commit}.")
        position = {**diff_refs, "position_type": "text", "old_path": comment.old_path, "new_path": comment.path}
        # An unchanged line needs both of its numbers, and an added line only the new one.
        lines = {"new_line": comment.line} | ({"old_line": comment.old_line} if comment.old_line else {})
        body = {"body": comment.text, "position": position | lines}
        await self.client.send_request(issue_ref.repo, "POST", f"{path}/discussions", body, object)

    async def list_line_comments(self, issue_ref: IssueRef, since: float) -> Sequence[ForgePost]:
        return [note.to_post(None) for note in await self._fetch_notes(issue_ref, since) if note.position]

    async def open_pull(
        self, repo: str, branch: str, base: str, title: str, body: str, *, draft: bool
    ) -> PullRequestSnapshot:
        title = replace_draft_prefix(title, "Draft: " if draft else "")
        fields = {"source_branch": branch, "target_branch": base, "title": title, "description": body}
        return (
            await self.client.send_request(
                repo, "POST", f"{_build_project_path(repo)}/merge_requests", fields, MergeRequest
            )
        ).to_snapshot()

    async def edit_pull(self, issue_ref: IssueRef, pull: PullRequestSnapshot, body: str, *, draft: bool) -> None:
        title = pull.title if draft == pull.draft else replace_draft_prefix(pull.title, "Draft: " if draft else "")
        await self.client.send_request(
            issue_ref.repo, "PUT", _build_item_path(issue_ref), {"title": title, "description": body}, object
        )

    async def set_status(self, repo: str, status: CommitStatus) -> None:
        state = "failed" if status.state == "failure" else status.state
        body: dict[str, object] = {"state": state, "name": PROOF_STATUS_NAME, "description": status.description}
        pipeline = await pipelines.find_head_pipeline(self.client, repo, _build_project_path(repo), status.commit)
        if pipeline is None:
            if state == "success":
                await self._require_other_ci(repo, status.commit)
        elif pipeline.status == "failed" and not pipelines.has_jobs(await self.list_checks(repo, status.commit)):
            raise Refused(f"The pipeline {pipeline.id} failed without a job, and a status would replace that result.")
        else:
            body["pipeline_id"] = pipeline.id
        try:
            await self.client.send_request(
                repo, "POST", f"{_build_project_path(repo)}/statuses/{status.commit}", body, object
            )
        except Refused as error:
            if "in progress" in str(error):  # Another status of this commit is being written.
                raise TryLater(str(error)) from None
            if "Cannot transition" not in str(error):  # That error means the state is already set.
                raise

    async def _require_other_ci(self, repo: str, commit: str) -> None:
        """Raise if a status on `commit`, which has no pipeline, would alone satisfy "Pipelines must succeed"."""
        project = await self.client.get(repo, _build_project_path(repo), _Project)
        if not project.only_allow_merge_if_pipeline_succeeds:
            return
        if any(check.name != PROOF_STATUS_NAME for check in await self.list_checks(repo, commit)):
            return
        message = f'{commit[:8]} has no pipeline, and a status alone would satisfy "Pipelines must succeed".'
        if commit in self._commits_awaiting_pipeline:
            self._commits_awaiting_pipeline.remove(commit)
            raise Refused(message)
        # GitLab creates a pipeline some seconds after the push. A longer wait would delay the Ticket's other acts.
        self._commits_awaiting_pipeline.add(commit)
        raise TryLater(message, _PIPELINE_WAIT_SECONDS)


class GitLabSource(ForgeSource[GitLabSettings]):
    """The Source of type "gitlab"."""

    Settings = GitLabSettings

    def create_adapter(self) -> GitLabAdapter:
        return GitLabAdapter(self.settings)
