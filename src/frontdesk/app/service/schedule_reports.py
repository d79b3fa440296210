"""Sends a schedule Source's job replies and digest to its `report_to` Thread. No model is called."""

import asyncio
from typing import NamedTuple

from frontdesk.core.acts import Reply
from frontdesk.core.i18n import Language
from frontdesk.core.settings import Settings
from frontdesk.core.stages import OPEN_STAGES, WAITING_STAGES
from frontdesk.core.tickets import Ticket
from frontdesk.core.triggers import Thread
from frontdesk.engine import reply_templates
from frontdesk.engine.replies import ReplyTarget
from frontdesk.runtime.storage import StorageContext
from frontdesk.sources.schedule import POLL_INTERVAL_SECONDS, ScheduleSettings, compute_next_run_time
from frontdesk.store import key_value, outbox, reports, thread_history, tickets, timers
from frontdesk.store.key_value import Scope
from frontdesk.store.transaction import Transaction
from frontdesk.utils.text import format_cost, format_single_line


class _ReportingSchedule(NamedTuple):
    name: str
    settings: ScheduleSettings
    report_thread: Thread


def build_digest(tx: Transaction, since: float, report_thread: Thread, language: Language) -> str:
    """Summarize open Tickets, and ended Tickets and cost after `since`. Returns "" if there are none."""
    ended = reports.list_tickets_ended_since(tx, since)
    open_tickets = tickets.list_tickets(tx, OPEN_STAGES)[::-1]
    waiting = [ticket for ticket in open_tickets if ticket.stage in WAITING_STAGES]
    cost, unpriced_count = reports.get_cost_since(tx, since)
    if not (ended or open_tickets or cost or unpriced_count):
        return ""
    counts = {"ended": len(ended), "waiting": len(waiting), "busy": len(open_tickets) - len(waiting)}
    header = reply_templates.DIGEST_HEADER.render(language, cost=format_cost(cost), **counts)
    if unpriced_count:
        header += reply_templates.DIGEST_UNPRICED_CALLS.render(language, calls=unpriced_count)
    return "\n".join(
        [header, *(_format_ticket_line(tx, ticket, report_thread, language) for ticket in (*waiting, *ended))]
    )


def _format_ticket_line(tx: Transaction, ticket: Ticket, report_thread: Thread, language: Language) -> str:
    """Format `ticket` for the digest, hiding its title if it came from another private chat."""
    mandate = tickets.get_mandate(tx, ticket.id)
    is_title_hidden = mandate.private and Thread(mandate.thread.source, mandate.channel) != report_thread
    title = (
        reply_templates.DIGEST_PRIVATE_TITLE.render(language)
        if is_title_hidden
        else format_single_line(ticket.title, 60)
    )
    if ticket.stage in WAITING_STAGES:
        url = ticket.pull.url if ticket.pull else ticket.branch
        state = reply_templates.DIGEST_WAITING_LABELS[ticket.need].render(
            language, person=format_single_line(str(ticket.sender)), url=url
        )
    else:
        state = reply_templates.STAGE_LABELS[ticket.stage].render(language)
    return f"- #{ticket.id} {title}: {state}"


async def run_schedule_report_loop(storage: StorageContext) -> None:
    """Enqueue due reports periodically until cancelled."""
    while True:
        if _list_reporting_schedules(storage.settings):
            await storage.store.write(enqueue_schedule_reports, storage.settings)
        await asyncio.sleep(POLL_INTERVAL_SECONDS)


def enqueue_schedule_reports(tx: Transaction, settings: Settings) -> None:
    """Enqueue each schedule's new job replies, and its digest if it is due."""
    # Each cursor advances in the transaction that enqueues its messages, so none is lost or duplicated.
    for name, schedule, report_thread in _list_reporting_schedules(settings):
        _forward_replies(tx, name, report_thread)
        if not schedule.digest:
            continue
        cursor = key_value.get(tx, Scope.REPORT_CURSORS, f"{name} digest")
        if cursor and float(cursor) > tx.now + timers.MAX_CLOCK_SKEW_SECONDS:
            cursor = None
        if cursor and compute_next_run_time(schedule.digest, schedule.timezone, float(cursor)) > tx.now:
            continue
        key_value.put(tx, Scope.REPORT_CURSORS, f"{name} digest", str(tx.now))
        target_settings = settings.sources.get(report_thread.source)
        language = schedule.language or (target_settings and target_settings.language) or "en"
        if cursor and (text := build_digest(tx, float(cursor), report_thread, language)):
            outbox.enqueue_act(tx, report_thread, None, ReplyTarget(report_thread).build_reply(text))


def _list_reporting_schedules(settings: Settings) -> list[_ReportingSchedule]:
    schedules = {name: table for name, table in settings.sources.items() if isinstance(table, ScheduleSettings)}
    return [
        _ReportingSchedule(name, table, table.report_thread)
        for name, table in schedules.items()
        if table.enabled and table.report_thread
    ]


def _forward_replies(tx: Transaction, source: str, report_thread: Thread) -> None:
    """Copy the new replies of `source` to `report_thread`. The first call only sets the cursor."""
    key = f"{source} replies"
    cursor = key_value.get(tx, Scope.REPORT_CURSORS, key)
    if cursor is None:
        return key_value.put(tx, Scope.REPORT_CURSORS, key, str(thread_history.get_latest_outbox_id(tx)))
    if new_replies := thread_history.list_replies(tx, source, after_id=int(cursor)):
        replies = [
            (
                report_thread,
                stored_reply.ticket_id,
                Reply(f"[{stored_reply.thread_key}] {stored_reply.reply.text}", stored_reply.reply.document),
            )
            for stored_reply in new_replies
        ]
        outbox.enqueue_acts(tx, replies)
        key_value.put(tx, Scope.REPORT_CURSORS, key, str(new_replies[-1].row_id))
    return None
