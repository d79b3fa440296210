"""Records a person's review of a Ticket's commit, and sends it to the Worker as one message."""

from frontdesk.core.errors import UsageError
from frontdesk.core.events.reviews import ReviewComment, ReviewSubmitted
from frontdesk.core.triggers import MAX_TEXT_BYTES, is_text_too_long
from frontdesk.engine.context import EngineContext
from frontdesk.engine.inbound.ticket_messages import submit_ticket_message
from frontdesk.store import events, tickets
from frontdesk.store.transaction import Transaction
from frontdesk.utils.markdown import format_code_block, format_code_span


def submit_review(tx: Transaction, context: EngineContext, ticket_id: int, review: ReviewSubmitted) -> ReviewSubmitted:
    """Store `review` and pass its text through Intake. A review without text or comments sends no message.

    Returns:
        The stored review. If its author already used `review.id`, that is the earlier one, and nothing changes.

    Raises:
        UsageError: The message is too long, or the Ticket cannot take it. Nothing is stored.
    """
    for stored_review in events.list_events(tx, ticket_id, ReviewSubmitted):
        if (stored_review.by.id, stored_review.id) == (review.by.id, review.id):
            return stored_review
    tickets.append(tx, ticket_id, review)
    if review.text or review.comments:
        message = format_review_message(review)
        if is_text_too_long(message):
            raise UsageError(f"The review exceeds {MAX_TEXT_BYTES // 1024} KiB with its quoted lines. Shorten it.")
        submit_ticket_message(tx, context, ticket_id, review.by, message, f"review/{review.id}")
    return events.get_latest_event(tx, ticket_id, ReviewSubmitted) or review


def format_review_message(review: ReviewSubmitted) -> str:
    """Format `review` as Markdown. The heading keeps `review.text` from being parsed as a command."""
    comments = (_format_comment(comment, review.commit) for comment in review.comments)
    return "\n\n".join(filter(None, (f"Review of commit {review.commit[:10]}:", review.text, *comments)))


def _format_comment(comment: ReviewComment, reviewed_commit: str) -> str:
    location = format_code_span(f"{comment.path}:{comment.line}")
    if comment.side == "old":
        location += f" (a removed line, numbered as in commit {comment.commit[:10]})"
    elif comment.commit != reviewed_commit:
        location += f" (in commit {comment.commit[:10]})"
    return f"{location}\n{format_code_block(comment.code)}\n{comment.text}"
