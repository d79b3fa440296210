"""The Source for Linear's agent API."""

import re
import time
from collections.abc import Sequence
from contextlib import aclosing
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any
from uuid import UUID

from msgspec.structs import replace

from frontdesk.core.acts import Parcel, Refused, Reply, UpdateIssue
from frontdesk.core.findings import Finding
from frontdesk.core.ports.sources import HookRefused, SourceContext
from frontdesk.core.stages import ACTIVE_STAGES
from frontdesk.core.triggers import Person, Trigger
from frontdesk.sources.forge.markdown import split_into_comments
from frontdesk.sources.forge.uploads import UUID_PATTERN
from frontdesk.sources.linear import content, schemas, triggers
from frontdesk.sources.linear.client import LinearClient
from frontdesk.sources.linear.schemas import Connection
from frontdesk.sources.linear.settings import LinearSettings
from frontdesk.sources.payloads import shaped
from frontdesk.sources.tracker.enrichment import POST_ID_KEY
from frontdesk.sources.tracker.source import TrackerSource
from frontdesk.sources.tracker.types import IssueContent, StatusCategory, Workflow, WorkflowStatus
from frontdesk.utils.markdown import WORD_JOINER

_MAX_WEBHOOK_AGE_SECONDS = 60
_MAX_ACKNOWLEDGEMENT_AGE_SECONDS = 30
_ACTIVITY_TYPE_BY_KIND = frozendict(message="response", progress="thought", question="elicitation", error="error")
_CATEGORY_BY_STATE_TYPE: frozendict[str, StatusCategory] = frozendict(
    started="started", completed="done", canceled="cancelled", duplicate="cancelled"
)
_PROFILE_PATH_PATTERN = re.compile(r"(linear\.app/[^/\s]+/)(?=profiles/)", re.IGNORECASE)
_PULL_REQUEST_LABEL = "Pull Request"


class LinearSource(TrackerSource[LinearSettings]):
    """Receives the agent sessions of an OAuth application, and replies with agent activities."""

    Settings = LinearSettings
    requires_response = True
    hook_limit = 5 * 1024 * 1024
    signature_header = "linear-signature"
    client: LinearClient

    def __init__(self, name: str, settings: LinearSettings, desk: SourceContext) -> None:
        super().__init__(name, settings, desk)
        self.client = LinearClient(settings)
        self._app_user_id = settings.identity

    def translate(self, payload: Any, event: str | None = None) -> Sequence[Trigger]:
        if shaped(payload, schemas.WebhookEnvelope).type != "AgentSessionEvent":
            return []
        session_event = shaped(payload, schemas.SessionEvent)
        session, app_user_id = session_event.agent_session, session_event.app_user_id
        if self.settings.identity not in (None, app_user_id):
            return []
        if session_event.action == "created":
            return [triggers.build_session_trigger(self.name, session, app_user_id, session_event.guidance or ())]
        if session_event.action == "prompted" and session_event.agent_activity:
            return [triggers.build_prompt_trigger(self.name, session, session_event.agent_activity, app_user_id)]
        return []

    async def handle_webhook(self, payload: Any) -> None:
        # No request is made here, because Linear waits only 5 seconds for the response.
        age_seconds = abs(time.time() - shaped(payload, schemas.WebhookEnvelope).webhook_timestamp / 1000)
        if age_seconds > _MAX_WEBHOOK_AGE_SECONDS:
            raise HookRefused(401, f"webhookTimestamp is more than {_MAX_WEBHOOK_AGE_SECONDS} s from the current time.")
        await self.desk.submit(*self.translate(payload))

    async def submit_events_since(self, timestamp: float) -> None:
        app_user_id, since = await self._get_app_user_id(), datetime.fromtimestamp(timestamp, UTC)
        app_user = schemas.Entity(id=app_user_id)
        # Prompts are read first, so that the session of each one is in the later listing.
        prompts = self.client.iterate_nodes(
            schemas.PROMPTS_QUERY, "agentActivities", Connection[schemas.SessionActivity], since=since.isoformat()
        )
        events = [
            (prompt.created_at, triggers.build_prompt_trigger(self.name, prompt.agent_session, prompt, app_user_id))
            async for prompt in prompts
            if prompt.agent_session.app_user == app_user
        ]
        # Sessions cannot be filtered. They are listed newest first.
        sessions = self.client.iterate_nodes(schemas.SESSIONS_QUERY, "agentSessions", Connection[schemas.Session])
        async with aclosing(sessions):
            async for session in sessions:
                if session.created_at < since:
                    break
                if session.app_user == app_user:
                    events.append((session.created_at, triggers.build_session_trigger(self.name, session, app_user_id)))
        if events:
            events.sort(key=lambda event: (event[0], event[1].event_id.startswith("prompt/")))
            await self.desk.submit(*(trigger for _, trigger in events))

    async def fetch_account(self) -> Person:
        return (await self.client.execute_query(schemas.VIEWER_QUERY, "viewer", schemas.User)).person

    async def fetch_issue_content(self, issue_id: str) -> IssueContent:
        if issue_id.startswith(triggers.SESSION_THREAD_PREFIX):
            return IssueContent((), ("This request is not on an issue. The page that it is on was not fetched.",))
        issue = await self.client.execute_query(schemas.ISSUE_QUERY, "issue", schemas.Issue, id=issue_id)
        nodes = self.client.iterate_nodes(
            schemas.COMMENTS_QUERY, "issue.comments", Connection[schemas.Comment], id=issue_id
        )
        comments = [comment async for comment in nodes]
        return content.build_issue_content(issue, comments, await self._get_app_user_id(), self.settings.uploads_url)

    def complete_request(self, trigger: Trigger, issue_content: IssueContent) -> tuple[Trigger, IssueContent]:
        posts_by_id = {post.id: post for post in issue_content.posts}
        source_post = posts_by_id.get(trigger.extra.get(triggers.SOURCE_COMMENT_KEY, ""))
        if source_post and source_post.author.id == trigger.sender.id:
            return replace(trigger, text=source_post.text, extra={POST_ID_KEY: source_post.id}), issue_content
        post_id = trigger.extra.get(POST_ID_KEY)
        if post_id and post_id not in posts_by_id:
            # A prompt need not be a comment on the issue, so its files are taken from its own text.
            post = content.build_post(post_id, trigger.sender, trigger.text, self.settings.uploads_url)
            return trigger, replace(issue_content, posts=(*issue_content.posts, post))
        return trigger, issue_content

    async def fetch_workflow(self, issue_id: str) -> Workflow:
        issue = await self.client.execute_query(schemas.STATES_QUERY, "issue", schemas.IssueStates, id=issue_id)
        # An issue returns to a state such as Todo in preference to Backlog or Triage.
        states = sorted(issue.team.states.nodes, key=lambda state: (state.type != "unstarted", state.position))
        return Workflow(_convert_state(issue.state), tuple(map(_convert_state, states)))

    async def transition_issue(self, issue_id: str, target: WorkflowStatus) -> None:
        await self.client.execute_mutation(
            schemas.UPDATE_ISSUE, "issueUpdate", id=issue_id, input={"stateId": target.id}
        )

    async def link_pull_request(self, issue_id: str, update: UpdateIssue) -> None:
        # Both mutations update an existing link that has the same URL.
        if update.message:
            links = {"addedExternalUrls": [{"label": _PULL_REQUEST_LABEL, "url": update.pull_url}]}
            await self.client.execute_mutation(
                schemas.UPDATE_SESSION, "agentSessionUpdate", id=update.message, input=links
            )
        attachment = {"issueId": issue_id, "title": _PULL_REQUEST_LABEL, "url": update.pull_url}
        await self.client.execute_mutation(schemas.CREATE_ATTACHMENT, "attachmentCreate", input=attachment)

    async def post_reply(self, parcel: Parcel, reply: Reply) -> None:
        is_acknowledgement = reply.kind == "progress" and parcel.ticket is None
        if is_acknowledgement and parcel.retry and time.time() - parcel.queued_at > _MAX_ACKNOWLEDGEMENT_AGE_SECONDS:
            return  # It could arrive after the Ticket's outcome, and would mark the session as active again.
        markdown = _PROFILE_PATH_PATTERN.sub(rf"\1{WORD_JOINER}", f"{reply.text}\n\n{reply.document}".strip())
        bodies = split_into_comments(markdown)
        is_work_in_progress = reply.kind == "message" and any(
            ticket.thread == parcel.thread and ticket.stage in ACTIVE_STAGES for ticket in await self.desk.tickets()
        )
        # A Worker may name any word of a message as the parent.
        is_session_id = re.fullmatch(UUID_PATTERN, reply.under)
        session_id = reply.under if is_session_id else await self._find_latest_session_id(parcel.thread.key)
        for index, body in enumerate(bodies):
            activity_id = str(UUID(bytes=sha256(f"{parcel.key}/{index}".encode()).digest()[:16], version=4))
            if parcel.retry and await self._has_activity(activity_id):
                continue
            activity_type = _ACTIVITY_TYPE_BY_KIND[reply.kind]
            activity: dict[str, object] = {"id": activity_id, "content": {"type": activity_type, "body": body}}
            if activity_type == "response" and (is_work_in_progress or index < len(bodies) - 1):
                activity["signal"] = "continue"  # Otherwise, a response completes the session.
            await self.client.execute_mutation(
                schemas.CREATE_ACTIVITY, "agentActivityCreate", input=activity | {"agentSessionId": session_id}
            )

    async def diagnose_access(self, subject: str) -> Sequence[Finding]:
        if (await self.client.execute_query(schemas.VIEWER_QUERY, "viewer", schemas.User)).app:
            return []
        detail = "The token belongs to a person, but only an app can receive agent sessions"
        return [Finding(subject, False, detail, "Use an OAuth application's credentials: see docs/trackers.md.")]

    async def _get_app_user_id(self) -> str:
        self._app_user_id = self._app_user_id or (await self.fetch_account()).id
        return self._app_user_id

    async def _has_activity(self, activity_id: str) -> bool:
        activities = await self.client.execute_query(
            schemas.ACTIVITY_QUERY, "agentActivities", Connection[schemas.Entity], id=activity_id
        )
        return bool(activities.nodes)

    async def _find_latest_session_id(self, issue_id: str) -> str:
        """Return the id of the desk's newest session on the issue. Raise `Refused` if it has none."""
        app_user = schemas.Entity(id=await self._get_app_user_id())
        sessions = self.client.iterate_nodes(schemas.SESSIONS_QUERY, "agentSessions", Connection[schemas.Session])
        async with aclosing(sessions):
            async for session in sessions:
                if session.app_user == app_user and session.issue and session.issue.id == issue_id:
                    return session.id
        raise Refused(f"The desk has no agent session on the issue {issue_id}.")


def _convert_state(state: schemas.WorkflowState) -> WorkflowStatus:
    return WorkflowStatus(state.id, state.name, _CATEGORY_BY_STATE_TYPE.get(state.type, "unstarted"))
