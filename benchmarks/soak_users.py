"""Simulated users for the soak benchmark: each makes a request on one Source and follows it to completion."""

import asyncio
import json
import random
from asyncio import to_thread
from contextlib import suppress
from dataclasses import dataclass, field
from http.client import HTTPException

from sqlalchemy import select

from frontdesk.app.terminal_chat import TerminalChat
from frontdesk.core.events.worker import InboxMessageRead
from frontdesk.core.stages import RUNNING_STAGES, Stage
from frontdesk.store import events, outbox, tickets
from frontdesk.store.schema.tickets import tickets as table
from tests.support.desk import ReplyReceiver, ServerProcess
from tests.support.verified_requests import select_request_kind
from tests.support.waiting import async_wait_until

FOLLOW_UP = "and date them"


def format_job_request(job):
    """Return the request of `job`, which has the form `job-INDEX-`."""
    return select_request_kind(int(job.split("-")[1])).format_request(f"{job} write the notes", job)


def list_job_tickets(tx, job):
    ticket_ids = tx.db.scalars(select(table.c.id).where(table.c.title.contains(job))).all()
    return [tickets.get(tx, ticket_id) for ticket_id in ticket_ids]


def count_read_follow_ups(tx, ticket):
    return sum(FOLLOW_UP in event.note.text for event in events.list_events(tx, ticket.id, InboxMessageRead))


@dataclass
class SimulatedUsers:
    """Each public method makes one request.

    If the Source shows replies, the method returns a function that lists those on the request's Thread.
    """

    desk: ServerProcess
    receiver: ReplyReceiver
    token: str
    chat: TerminalChat
    rng: random.Random
    merge_lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def request_by_webhook(self, job):
        for index, text in enumerate((format_job_request(job), FOLLOW_UP)):
            await self._post_with_retries(
                "/hooks/ops", {"id": f"{job}{index}", "thread": job, "sender": "alice", "text": text}
            )
            await self._pause_randomly()
        await self._wait_until_idle(job, follow_up_count=1)
        return lambda: self.receiver.list_reply_texts(job)

    async def request_by_api(self, job):
        await self._post_with_retries(
            "/api/requests", {"id": job, "text": format_job_request(job), "repo": "shop"}, self.token
        )
        ticket = await self._wait_until_idle(job)
        # A side question is not durable: one that a kill interrupts is not asked again.
        with suppress(OSError, HTTPException):
            question = json.dumps({"text": "What was written?"}).encode()
            await to_thread(self.desk.send_request, f"/api/tickets/{ticket.id}/ask", question, self.token)

    async def request_in_terminal(self, job):
        await self.chat.send_message(format_job_request(job))
        await self._wait_until_idle(job)

    async def request_in_group_chat(self, service, job):
        root = await self._send_chat_message(service, format_job_request(job))
        await self._pause_randomly()
        await self._send_chat_message(service, FOLLOW_UP, root=root)
        await self._wait_until_idle(job, follow_up_count=1)
        return lambda: service.list_reply_texts(root)

    async def request_on_forge(self, forge, job):
        number = await to_thread(forge.create_issue, f"{job} write the notes", f"@frontdesk {format_job_request(job)}")
        await self._pause_randomly()
        await to_thread(forge.add_comment, number, f"@frontdesk {FOLLOW_UP}")
        ticket = await self._wait_until_idle(job, follow_up_count=1)
        await to_thread(forge.set_commit_status, ticket.commit, "success")
        await self._pause_randomly()
        # Gitea rejects one of two concurrent merges.
        async with self.merge_lock:
            await to_thread(forge.merge, ticket.pull.number)
        await self._wait_until_idle(job, stage=Stage.MERGED)
        return lambda: forge.list_desk_comments(number)

    async def _pause_randomly(self):
        await asyncio.sleep(self.rng.uniform(0, 4))

    async def _post_with_retries(self, path, message, *token):
        """Post `message` until the server responds, as a client with an idempotency key may."""
        body = json.dumps(message | ({} if token else {"addressed": True})).encode()
        while True:
            with suppress(OSError, HTTPException):
                status, response_body = await to_thread(self.desk.send_request, path, body, *token)
                assert status == 202, response_body
                return
            await asyncio.sleep(0.5)

    async def _send_chat_message(self, service, text, **message_options):
        """Add a chat message and push its event at most once. The desk must find a missed one in the chat's history."""
        message = service.add_message(text, **message_options)
        if service.sockets:
            with suppress(TimeoutError, ConnectionError):
                await asyncio.wait_for(service.push_event(service.build_event(message)), 3)
        return message

    async def _wait_until_idle(self, job, follow_up_count=0, stage=None):
        """Wait until the Ticket of `job` is idle, has read `follow_up_count` follow-ups and is in `stage`, if given."""

        def find_idle_ticket(tx):
            for ticket in list_job_tickets(tx, job):
                is_busy = ticket.stage in RUNNING_STAGES | {Stage.QUEUED} or outbox.list_unfinished_rows(tx, ticket.id)
                if (
                    not is_busy
                    and stage in (None, ticket.stage)
                    and count_read_follow_ups(tx, ticket) >= follow_up_count
                ):
                    return ticket
            return None

        # No timeout here: the soak reports a request that never completes.
        store = self.chat.desk.runtime.store
        return await async_wait_until(lambda: store.read(find_idle_ticket), timeout_seconds=None, interval_seconds=1)
