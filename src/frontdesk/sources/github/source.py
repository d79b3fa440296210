"""The Source and adapter for GitHub and GitHub Enterprise, authenticated with a token or as an App."""

import re
from collections import defaultdict
from collections.abc import Sequence, Set
from contextlib import suppress
from datetime import datetime
from typing import Any, Self
from urllib.parse import urlsplit

from msgspec import Struct, convert
from msgspec.structs import replace
from pydantic import model_validator

from frontdesk.core.acts import Refused, TryLater
from frontdesk.core.findings import Finding
from frontdesk.core.reviews import LineComment
from frontdesk.core.secrets import register_variable, secret
from frontdesk.sources.forge.adapter import (
    format_iso_timestamp,
    has_draft_prefix,
    replace_draft_prefix,
    to_unix_timestamp,
)
from frontdesk.sources.forge.branch_rules import BranchRules
from frontdesk.sources.forge.client import ForgeAccessError, ForgeClient, ForgeNotFoundError
from frontdesk.sources.forge.github_compatible import (
    GitHubCompatibleAdapter,
    Issue,
    Label,
    PostFields,
    PullRequest,
    User,
    build_item_path,
    build_since_query,
)
from frontdesk.sources.forge.settings import ForgeSettings, ForgeUrl
from frontdesk.sources.forge.source import ForgeSource
from frontdesk.sources.forge.types import (
    AssignmentEvent,
    CiCheck,
    ForgeItem,
    ForgePost,
    InlineComment,
    IssueRef,
    PostVersion,
    PullRequestReview,
    PullRequestSnapshot,
    WebhookEvent,
)
from frontdesk.sources.forge.uploads import FILENAME_PATTERN, UUID_PATTERN
from frontdesk.sources.github import branch_rules, checks, webhooks
from frontdesk.sources.github.auth import GitHubAppAuth
from frontdesk.sources.github.webhooks import ReviewComment, SubmittedReview

_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
_CLOUD_STORAGE_ORIGINS = (
    "https://*.githubusercontent.com",
    "https://github-production-user-asset-6210df.s3.amazonaws.com",
    "https://github-production-repository-file-5c1aeb.s3.amazonaws.com",
)
_REQUIRED_APP_PERMISSIONS = frozendict(
    contents="write", issues="write", pull_requests="write", statuses="write", checks="read"
)
_EDIT_HISTORY_QUERY = (
    "query($id: ID!) { node(id: $id) { ... on Comment "
    "{ userContentEdits(first: 100) { nodes { editedAt diff editor { __typename login } } } } } }"
)


class GitHubSettings(ForgeSettings):
    url: ForgeUrl = "https://github.com"
    """The web URL; your own for GitHub Enterprise."""
    api_url: ForgeUrl | None = None
    """The URL of the REST API. Default: derived from `url`."""
    token_env: str = "GITHUB_TOKEN"
    """The environment variable that holds the token. An App needs none."""
    app_id: int | str | None = None
    """The App's id or client id."""
    private_key_env: str | None = None
    """The environment variable that holds the App's private key, or the path of its file."""

    @model_validator(mode="after")
    def _validate_app_settings(self) -> Self:
        if (self.app_id is None) != (self.private_key_env is None):
            raise ValueError("an App needs both app_id and private_key_env")
        return self


class _Comment(PostFields, kw_only=True):
    issue_url: str


class _IssueEvent(Struct):
    id: int
    event: str
    created_at: datetime
    actor: User | None = None
    label: Label | None = None
    assignee: User | None = None
    assigner: User | None = None
    requested_reviewer: User | None = None


class _Edit(Struct, rename="camel"):
    edited_at: datetime
    diff: str | None = None
    """The full text after the edit, despite the field's name."""
    editor: dict[str, str] | None = None

    def to_post_version(self) -> PostVersion:
        editor = self.editor or {}
        login = editor.get("login", "ghost")
        if editor.get("__typename") == "Bot":
            login += "[bot]"  # GraphQL omits the suffix that the REST API uses.
        return PostVersion(login, to_unix_timestamp(self.edited_at), self.diff or "")


class GitHubAdapter(GitHubCompatibleAdapter):
    """The adapter for GitHub's REST and GraphQL APIs."""

    event_header = "x-github-event"
    suggestion_language = "suggestion"

    def __init__(self, settings: GitHubSettings) -> None:
        host = urlsplit(settings.url).netloc.lower()
        is_cloud = host == "github.com" or host.endswith(".ghe.com")
        base_url = settings.api_url or (f"https://api.{host}" if is_cloud else f"{settings.url}/api/v3")
        self._settings, self._graphql_url = settings, f"{base_url.removesuffix('/v3')}/graphql"
        self.storage_origins = _CLOUD_STORAGE_ORIGINS if is_cloud else (f"https://media.{host}",)
        key_env = settings.private_key_env
        self._app = GitHubAppAuth(str(settings.app_id), key_env, base_url, _HEADERS) if key_env else None
        self.client = ForgeClient(
            "GitHub", base_url, self.get_token, headers=_HEADERS, write_interval_seconds=1.0 if is_cloud else 0.0
        )
        self.client.on_unauthorized = self._app.clear_tokens if self._app else None

    def parse_webhook(self, payload: Any, event: str | None) -> WebhookEvent | None:
        return webhooks.parse_webhook(payload, event)

    async def get_token(self, repo: str) -> str:
        return await self._app.get_token(repo) if self._app else secret(self._settings.token_env)

    async def get_login(self) -> str:
        if self._app:
            return await self._app.get_login()
        if register_variable(self._settings.token_env).startswith("ghs_"):
            return self._settings.identity or "github-actions[bot]"  # An installation's token has no user to look up.
        return (await self.client.get("", "/user", User)).login

    async def check_write_permissions(self, repo: str) -> Sequence[Finding]:
        if self._app:
            granted = (await self._app.get_installation(repo)).permissions
            missing = [
                f"{name}: {level}"
                for name, level in _REQUIRED_APP_PERMISSIONS.items()
                if granted.get(name) not in (level, "write")
            ]
            fix = "Add that in the App's settings, and accept it for the installation."
            return [Finding(repo, False, f"the App lacks {', '.join(missing)}", fix)] if missing else []
        if ((await self.get_repository(repo)).permissions or {}).get("push", True):
            return []
        return [Finding(repo, False, "the desk's account may not write there", "Give it the Write role.")]

    async def fetch_branch_rules(self, repo: str, base: str, ticket_branch: str) -> BranchRules:
        return await branch_rules.fetch_branch_rules(self.client, repo, base, ticket_branch)

    def resolve_upload_url(self, repo: str, link: str) -> str | None:
        file_path = rf"files/\d+/{FILENAME_PATTERN}|assets/(?:\d+/)?{UUID_PATTERN}"
        forge_path = rf"(?:user-attachments|{re.escape(repo)})/(?:{file_path})|storage/user/\d+/files/{UUID_PATTERN}"
        pattern = rf"{re.escape(self._settings.url)}/(?:{forge_path})"
        if self.storage_origins == _CLOUD_STORAGE_ORIGINS:
            pattern += r"|https://(?:private-)?user-images\.githubusercontent\.com/\S+"
        return link if re.fullmatch(pattern, link, re.IGNORECASE) else None

    async def list_changed_items(self, repo: str, since: float) -> Sequence[ForgeItem]:
        query = {"since": format_iso_timestamp(since), "sort": "updated", "direction": "desc"}
        issues = await self.client.get_all_rows(repo, f"/repos/{repo}/issues", Issue, query | {"state": "all"})
        items = {issue.number: issue.to_item(repo) for issue in issues}
        # Editing a comment does not always change its issue's `updated_at`.
        for comment in await self.client.get_all_rows(repo, f"/repos/{repo}/issues/comments", _Comment, query):
            number = int(comment.issue_url.rpartition("/")[2])
            with suppress(ForgeNotFoundError):
                item = items.get(number) or await self.get_item(IssueRef(repo, number))
                items[number] = replace(item, updated_at=max(item.updated_at, to_unix_timestamp(comment.updated_at)))
        return list(items.values())

    async def list_post_versions(self, repo: str, post: ForgePost) -> Sequence[PostVersion] | None:
        try:
            node = (await self._query_graphql(repo, _EDIT_HISTORY_QUERY, post.node_id)).get("node") or {}
        except Refused, ForgeAccessError:
            return None
        edits = convert((node.get("userContentEdits") or {}).get("nodes") or [], list[_Edit])
        return sorted((edit.to_post_version() for edit in reversed(edits)), key=lambda version: version.edited_at)

    async def list_assignment_events(self, issue_ref: IssueRef, since: float) -> Sequence[AssignmentEvent]:
        assignments = []
        for event in await self.client.get_all_rows(
            issue_ref.repo, f"{build_item_path(issue_ref)}/events", _IssueEvent
        ):
            # In an assignment, `actor` is the assignee.
            actor = (event.assigner or event.actor or User()).login
            event_id, created_at = str(event.id), to_unix_timestamp(event.created_at)
            if event.event == "labeled" and event.label:
                assignments.append(AssignmentEvent("label", actor, event.label.name, event_id, created_at))
            elif event.event == "assigned" and event.assignee:
                assignments.append(AssignmentEvent("assignment", actor, event.assignee.login, event_id, created_at))
            elif event.event == "review_requested" and event.requested_reviewer:
                assignments.append(
                    AssignmentEvent("review", actor, event.requested_reviewer.login, event_id, created_at)
                )
        return assignments

    async def get_pull(self, issue_ref: IssueRef) -> PullRequestSnapshot:
        return (await self.client.get(issue_ref.repo, build_item_path(issue_ref, "pulls"), PullRequest)).to_snapshot()

    async def list_branch_pulls(self, repo: str, branch: str, base: str) -> Sequence[PullRequestSnapshot]:
        query = {"head": f"{repo.partition('/')[0]}:{branch}", "state": "all"}
        return [
            pull.to_snapshot()
            for pull in await self.client.get_all_rows(repo, f"/repos/{repo}/pulls", PullRequest, query)
        ]

    async def list_reviews(self, issue_ref: IssueRef, known_ids: Set[str], since: float) -> Sequence[PullRequestReview]:
        reviews = await self.client.get_all_rows(
            issue_ref.repo, f"{build_item_path(issue_ref, 'pulls')}/reviews", SubmittedReview
        )
        active_reviews = [review for review in reviews if review.submitted_at and review.state != "DISMISSED"]
        new_reviews = [
            review
            for review in active_reviews
            if to_unix_timestamp(review.submitted_at) >= since and f"review:{review.id}" not in known_ids
        ]
        inline: defaultdict[int | None, list[InlineComment]] = defaultdict(list)
        for comment in await self._fetch_review_comments(issue_ref) if new_reviews else ():
            inline[comment.pull_request_review_id].append(comment.to_inline_comment())
        return [review.to_review(tuple(inline[review.id])) for review in new_reviews]

    async def list_checks(self, repo: str, ref: str) -> Sequence[CiCheck]:
        return await checks.list_checks(self.client, repo, ref)

    async def get_log_tail(self, repo: str, check: CiCheck, max_bytes: int) -> bytes:
        return await self.client.download_tail(repo, f"/repos/{repo}/actions/jobs/{check.id}/logs", max_bytes)

    async def rerun_ci(self, repo: str, run_id: str) -> None:
        await self.client.send_request(
            repo, "POST", f"/repos/{repo}/actions/runs/{run_id}/rerun-failed-jobs", None, object
        )

    async def post_comment(self, issue_ref: IssueRef, text: str, parent_id: str) -> str:
        if not parent_id:
            return await super().post_comment(issue_ref, text, parent_id)
        comment_id = parent_id.removeprefix("line:")
        if not comment_id.isdecimal():
            raise ForgeNotFoundError(f"{issue_ref} has no review comment {parent_id}.")
        parent_comment = await self.client.get(
            issue_ref.repo, self.build_comment_path(issue_ref.repo, "line", comment_id), ReviewComment
        )
        # GitHub accepts replies only to a review thread's first comment.
        first_comment_id = parent_comment.in_reply_to_id or parent_comment.id
        path = f"{build_item_path(issue_ref, 'pulls')}/comments/{first_comment_id}/replies"
        reply = await self.client.send_request(issue_ref.repo, "POST", path, {"body": text}, PostFields)
        return f"line:{reply.id}"

    async def list_posts_for_retry(self, issue_ref: IssueRef, parent_id: str, since: float) -> Sequence[ForgePost]:
        inline = await self._fetch_review_comments(issue_ref, since) if parent_id.startswith("line:") else []
        return [*await self.list_comments(issue_ref, since), *(comment.to_inline_comment().post for comment in inline)]

    def build_comment_position(self, comment: LineComment) -> dict[str, object]:
        position: dict[str, object] = {"line": comment.end_line, "side": "RIGHT"}
        if comment.line < comment.end_line:  # GitHub rejects a `start_line` that equals `line`.
            position |= {"start_line": comment.line, "start_side": "RIGHT"}
        return position

    def build_comment_path(self, repo: str, kind: str, comment_id: str) -> str:
        return f"/repos/{repo}/{'pulls' if kind == 'line' else 'issues'}/comments/{comment_id}"

    async def open_pull(
        self, repo: str, branch: str, base: str, title: str, body: str, *, draft: bool
    ) -> PullRequestSnapshot:
        fields: dict[str, object] = {"head": branch, "base": base, "title": title, "body": body}
        try:
            return await self.create_pull(repo, fields | {"draft": draft})
        except Refused as error:
            if not draft or "draft" not in str(error).lower():
                raise
        # Some plans have no drafts in private repositories.
        return await self.create_pull(repo, fields | {"title": replace_draft_prefix(title, "WIP: ")})

    async def edit_pull(self, issue_ref: IssueRef, pull: PullRequestSnapshot, body: str, *, draft: bool) -> None:
        fields: dict[str, object] = {"body": body}
        if draft != pull.draft:
            # A title prefix represents the draft state in repositories that do not support drafts.
            uses_prefix = has_draft_prefix(pull.title)
            if uses_prefix or not await self._set_draft(issue_ref.repo, pull.node_id, draft=draft):
                fields["title"] = replace_draft_prefix(pull.title, "WIP: " if draft else "")
        await self.patch_pull(issue_ref, fields)

    async def close(self) -> None:
        await super().close()
        if self._app:
            await self._app.client.close()

    async def _fetch_review_comments(self, issue_ref: IssueRef, since: float = 0.0) -> list[ReviewComment]:
        path = f"{build_item_path(issue_ref, 'pulls')}/comments"
        return await self.client.get_all_rows(issue_ref.repo, path, ReviewComment, build_since_query(since))

    async def _set_draft(self, repo: str, node_id: str, *, draft: bool) -> bool:
        """Set the draft state, which only GraphQL supports. Return False if conversion to a draft is refused."""
        name = "convertPullRequestToDraft" if draft else "markPullRequestReadyForReview"
        try:
            mutation = f"mutation($id: ID!) {{ {name}(input: {{pullRequestId: $id}}) {{ clientMutationId }} }}"
            await self._query_graphql(repo, mutation, node_id)
        except Refused:
            if not draft:
                raise
            return False
        return True

    async def _query_graphql(self, repo: str, query: str, node_id: str) -> dict[str, Any]:
        """Run `query` with `node_id` as `$id` and return its data. Raise `TryLater` or `Refused` on errors."""
        request = {"query": query, "variables": {"id": node_id}}
        response = await self.client.send_request(repo, "POST", self._graphql_url, request, dict[str, Any])
        for error in response.get("errors") or ():
            message = f"GitHub's GraphQL API answered: {error.get('message')}"
            raise TryLater(message, 60) if error.get("type") == "RATE_LIMITED" else Refused(message)
        return response.get("data") or {}


class GitHubSource(ForgeSource[GitHubSettings]):
    """The Source of type "github"."""

    Settings = GitHubSettings

    def create_adapter(self) -> GitHubAdapter:
        return GitHubAdapter(self.settings)
