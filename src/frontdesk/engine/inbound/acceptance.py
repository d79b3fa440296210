"""Accepts a Trigger: resolves its repository, builds the Mandate and opens the Ticket."""

import re
from pathlib import PurePath

from msgspec.structs import replace

from frontdesk.core.errors import InvalidTransitionError, UsageError, format_suggestion
from frontdesk.core.inbox import InboxMessage
from frontdesk.core.intent import infer_purpose, strip_leading_mentions
from frontdesk.core.mandates import TERMINAL_SOURCE, Mandate
from frontdesk.core.settings import Settings
from frontdesk.core.settings.desk import Rule
from frontdesk.core.tickets import Ticket
from frontdesk.core.triggers import (
    MANUALLY_ACCEPTABLE_STATES,
    NOTICE_AUTHOR,
    Person,
    Quote,
    StoredTrigger,
    Trigger,
    TriggerDisposition,
    TriggerState,
)
from frontdesk.engine import gate, issue_status, reply_templates
from frontdesk.engine.context import EngineContext, RepositoryInfo
from frontdesk.engine.inbound.batch import TriggerBatch, open_batch
from frontdesk.engine.inbound.command_parser import parse_command
from frontdesk.engine.lifecycle import mandates, scheduler
from frontdesk.store import inbox, thread_history, tickets, triggers
from frontdesk.store.transaction import Transaction
from frontdesk.utils.text import truncate_items, truncate_with_notice

# The stored reason of an observed Trigger starts with this prefix and its repository, which is parsed on acceptance.
_OBSERVED_REPO_PREFIX = "Would accept for "
_OBSERVED_REPO_PATTERN = re.compile(rf"{re.escape(_OBSERVED_REPO_PREFIX)}(.+?)\. ")
_MAX_QUOTES = 20
_MAX_QUOTE_CHARACTERS = 4_000
_MAX_LISTED_REPOS = 20
_MAX_ANSWER_CHARACTERS = 60
_FILLER_WORD_PATTERN = re.compile(
    r"it|s|its|is|that|this|the|in|for|about|on|one|use|repo|repository|project|please|thanks|sorry|oh"
    r"|(?:是|在|用|的|里|仓库|项目|这个|那个|谢谢)+"
)


def find_matching_rule(settings: Settings, text: str) -> Rule | None:
    """Return the first configured rule that matches `text`, with or without its leading mentions."""
    stripped_text = strip_leading_mentions(text)
    return next((rule for rule in settings.rules if rule.match.search(stripped_text) or rule.match.search(text)), None)


def resolve_repo_name(settings: Settings, trigger: Trigger) -> str | None:
    """Return the repository name from a matching rule, `trigger` itself or its Source, in that order."""
    rule = find_matching_rule(settings, trigger.text)
    return (
        (rule and rule.repo)
        or trigger.repo
        or gate.get_admission_policy(settings, trigger.thread.source, trigger.channel).repo
    )


def build_mandate(context: EngineContext, trigger: Trigger, repository: RepositoryInfo, policy: str) -> Mandate:
    """Build the Mandate for `trigger` on `repository`. `policy` is the reason why it was accepted."""
    settings = context.settings
    repo = settings.resolve_repo_settings(repository.name, repository.url)
    command = parse_command(trigger.text)
    is_plan_command = command is not None and command.name == "plan"
    # A rule may send a pull request's comment to another repository.
    is_same_repository = context.find_repository(trigger.repo, trigger.thread.source) in (repository, None)
    pull = trigger.pull if is_same_repository else None
    purpose = infer_purpose(trigger) if pull else "change"
    request_text = command.argument_text if command and is_plan_command else strip_leading_mentions(trigger.text)
    attempt_count = command.attempt_count if command else None
    if command and attempt_count:
        request_text = command.text_after_id
    mandate = Mandate(
        sender=trigger.sender,
        thread=trigger.thread,
        text=trigger.text,
        policy=policy,
        repo=repository.name,
        url=repository.url,
        limits=settings.budget.limits,
        title=trigger.title or request_text[:200],
        message=trigger.message,
        channel=trigger.channel,
        link=trigger.url,
        private=trigger.private,
        language=repo.language or reply_templates.get_trigger_language(settings, trigger),
        quotes=trigger.quotes,
        files=trigger.files,
        purpose=purpose,
        requires_change=trigger.intent == "change" and purpose == "change",
        base=pull.base if pull else repo.base,
        pull=pull,
        forge=context.find_forge_name(repository.url),
        plan_first=(is_plan_command or repo.plan_first) and purpose == "change",
        attempts=attempt_count or 1,
    )
    # /verify reports the result of the base branch's check, which a rule must not replace.
    if not mandate.is_verification and (rule := find_matching_rule(settings, trigger.text)):
        return replace(mandate, paths=rule.paths, tools=rule.tools, check=rule.check, goal=rule.goal)
    return mandate


def collect_quotes(
    tx: Transaction, context: EngineContext, stored: StoredTrigger, *, addressed: bool
) -> tuple[Quote, ...]:
    """Return the messages to quote to the Worker, preferring the Source's quotes to the stored Thread history.

    Other people's messages reach a Worker only when a listed person has `addressed` the desk.
    """
    trigger = stored.trigger
    if not addressed:
        return ()
    if trigger.handed_back or any(quote.author != NOTICE_AUTHOR for quote in trigger.quotes):
        return trigger.quotes
    unread_messages = thread_history.list_unread_thread_messages(tx, trigger.thread, stored.id, _MAX_QUOTES)
    history_quotes = tuple(
        Quote(_resolve_quote_author(context, message), truncate_with_notice(message.text, _MAX_QUOTE_CHARACTERS))
        for message in unread_messages
    )
    return (*history_quotes, *trigger.quotes)


def accept_trigger(
    batch: TriggerBatch, stored: StoredTrigger, policy: str, *, selected_repo: str | None = None, note: str = ""
) -> TriggerDisposition:
    """Open a Ticket for `stored` if its strength and repository allow that, and return its disposition.

    `selected_repo` is the Router's choice, used if nothing else determines the repository. `note` is the Router's note
    for the Worker.
    """
    trigger = stored.trigger
    admission_policy = gate.get_admission_policy(batch.settings, trigger.thread.source, trigger.channel)
    is_explicit = gate.evaluate_policy(admission_policy, trigger).strength == "explicit"
    name = resolve_repo_name(batch.settings, trigger) or selected_repo
    if not is_explicit and admission_policy.inferred_mode != "auto":
        summary = f"{_OBSERVED_REPO_PREFIX}{name}" if name else "Would accept"
        return TriggerDisposition(TriggerState.OBSERVED, f"{summary}. {policy}")
    repository = _resolve_repository(batch.context, trigger, name)
    if repository and batch.can_use_repo(trigger, repository.name):
        return _open_ticket(batch, stored, repository, policy, note, addressed=is_explicit)
    if not is_explicit:
        return TriggerDisposition(TriggerState.HELD, "It has no repository that its sender may use.")
    if repository:
        return TriggerDisposition(
            TriggerState.DROPPED,
            batch.enqueue_template_reply(trigger, reply_templates.REPO_ACCESS_DENIED, repo=repository.name),
        )
    if name or not batch.context.repositories_by_name:
        return TriggerDisposition(
            TriggerState.HELD,
            batch.enqueue_template_reply(
                trigger, reply_templates.UNKNOWN_REPO if name else reply_templates.NO_REPO, repo=name
            ),
        )
    names = ", ".join(truncate_items(list(batch.context.repositories_by_name), _MAX_LISTED_REPOS))
    return TriggerDisposition(
        TriggerState.AWAITING_REPOSITORY, batch.enqueue_template_reply(trigger, reply_templates.WHICH_REPO, repos=names)
    )


def resolve_repository_answer(batch: TriggerBatch, answer: Trigger) -> TriggerDisposition | None:
    """Accept the Trigger that awaits a repository if `answer` only names one. Otherwise return None."""
    text = strip_leading_mentions(answer.text).strip().casefold()
    if len(text) >= _MAX_ANSWER_CHARACTERS:
        return None
    tokens = {text, *(word.rstrip(".") for word in re.findall(r"[\w./-]+", text, re.A))}
    repositories_by_alias = batch.context.repositories_by_alias
    matches = {repository for name, repository in repositories_by_alias.items() if name in tokens}
    if not matches:
        matches = {
            repository for name, repository in repositories_by_alias.items() if name.rpartition("/")[2] in tokens
        }
    if len(matches) != 1:
        return None
    # Any other word may negate the name or add an instruction, so the normal rules then apply to the message.
    names = {spelling for name in repositories_by_alias for spelling in (name, name.rpartition("/")[2])}
    remainder = re.sub(r"[\w./-]+", lambda word: " " if word[0].rstrip(".") in names else word[0], text, flags=re.A)
    if text not in names and not all(_FILLER_WORD_PATTERN.fullmatch(word) for word in re.findall(r"\w+", remainder)):
        return None
    batch.flush()
    is_single_word = len(text.split()) == 1
    awaiting_triggers = triggers.list_awaiting_repository(batch.tx, answer.thread.source, answer.sender.id)
    same_thread_triggers = [stored for stored in awaiting_triggers if stored.trigger.thread == answer.thread]
    if same_thread_triggers:
        awaiting_triggers = same_thread_triggers
    elif not (awaiting_triggers and is_single_word and answer.addressed):
        return None
    name = matches.pop().name
    disposition = accept_trigger(
        batch, awaiting_triggers[0], f"Its sender named the repository {name}.", selected_repo=name
    )
    batch.set_disposition(awaiting_triggers[0], disposition)
    return TriggerDisposition(
        TriggerState.HANDLED, f"It names the repository of Trigger {awaiting_triggers[0].id}.", disposition.ticket_id
    )


def accept_trigger_manually(
    tx: Transaction, context: EngineContext, trigger_id: int, person: Person, repo: str | None = None
) -> Ticket:
    """Open a Ticket for an observed, held or ignored Trigger on behalf of `person`.

    Raises:
        UsageError: The Trigger is in another state or is truncated, or its repository is unknown or not allowed for its
            sender.
    """
    record = triggers.get(tx, trigger_id)
    if record.state not in MANUALLY_ACCEPTABLE_STATES or record.trigger is None:
        raise UsageError(f"Trigger {trigger_id} is {record.state}, so it cannot be accepted.")
    require_complete_text(trigger_id, record.trigger)
    stored = StoredTrigger(trigger_id, record.trigger)
    observed_match = _OBSERVED_REPO_PATTERN.match(record.reason)
    name = (
        repo or resolve_repo_name(context.settings, stored.trigger) or (observed_match[1] if observed_match else None)
    )
    if not (repository := _resolve_repository(context, stored.trigger, name)):
        problem = (
            f"There is no repository {name!r}{format_suggestion(name, context.repositories_by_name)}."
            if name
            else "Name its repository."
        )
        raise UsageError(f"{problem} Configured repositories: {', '.join(context.repositories_by_name) or 'none'}.")
    policy = f"Accepted by {person}."
    if not mandates.is_mandate_valid(context.settings, build_mandate(context, stored.trigger, repository, policy)):
        raise UsageError(f"{stored.trigger.sender} may not ask for work on {repository.name}.")
    with open_batch(tx, context, [stored]) as batch:
        disposition = _open_ticket(batch, stored, repository, policy, "", addressed=record.strength == "explicit")
        batch.set_disposition(stored, disposition)
    assert disposition.ticket_id
    return tickets.get(tx, disposition.ticket_id)


def require_complete_text(trigger_id: int, trigger: Trigger | None) -> Trigger:
    """Return `trigger`. Raise `InvalidTransitionError` if its stored text was truncated or has been cleared."""
    if trigger is None or trigger.is_truncated:
        raise InvalidTransitionError(f"The whole text of Trigger {trigger_id} is not stored. Ask for it again.")
    return trigger


def _resolve_quote_author(context: EngineContext, trigger: Trigger) -> Person:
    """Return the sender of `trigger`. A forge reports write access; elsewhere, unlisted senders are untrusted."""
    if (
        context.is_forge(trigger.thread.source)
        or gate.evaluate_gate(context.settings, trigger).sender_class != "unlisted"
    ):
        return trigger.sender
    return replace(trigger.sender, trusted=False)


def _resolve_repository(context: EngineContext, trigger: Trigger, name: str | None) -> RepositoryInfo | None:
    """Return the repository called `name`, or the only repository if `name` is None."""
    if name is None:
        return next(iter(context.repositories_by_name.values())) if len(context.repositories_by_name) == 1 else None
    # Only someone at this machine's terminal may name a directory that the settings do not.
    if (
        trigger.thread.source == TERMINAL_SOURCE
        and gate.get_admission_policy(context.settings, TERMINAL_SOURCE).is_local
        and PurePath(name).is_absolute()
    ):
        return context.find_repository(context.settings.find_repo_name(name)) or RepositoryInfo(name, name)
    return context.find_repository(name, trigger.thread.source)


def _open_ticket(
    batch: TriggerBatch, stored: StoredTrigger, repository: RepositoryInfo, policy: str, note: str, *, addressed: bool
) -> TriggerDisposition:
    tx, trigger = batch.tx, stored.trigger
    batch.flush()
    trigger_with_quotes = replace(trigger, quotes=collect_quotes(tx, batch.context, stored, addressed=addressed))
    ticket = mandates.open_ticket(
        tx, batch.settings, build_mandate(batch.context, trigger_with_quotes, repository, policy), stored.id
    )
    batch.subscribe_ticket(trigger.thread, ticket.id)
    if batch.context.tracks_issues(trigger.thread.source):
        is_change_requested = trigger.kind in ("label", "assignment") or trigger.intent == "change"
        issue_status.track_issue(tx, ticket.id, is_change_requested=is_change_requested)
    batch.enqueue_reaction(trigger)
    if note:
        inbox.post_message(tx, ticket.id, InboxMessage("desk", f"The Router's note: {note}"), requeues_ticket=False)
    scheduler.notify_queue_position(tx, batch.settings, ticket.id)
    return TriggerDisposition(TriggerState.ACCEPTED, policy, ticket.id)
