"""The events of a Ticket's append-only log, from which all other Ticket state is derived."""

from frontdesk.core.events import candidates, execution, lifecycle, pull_requests, reviews, screenshots, worker
from frontdesk.core.events.base import Event, EventRecord

EVENT_TYPES_BY_KIND: frozendict[str, type[Event]] = frozendict(
    {event_type.KIND: event_type for event_type in Event.__subclasses__()}
)

__all__ = [
    "EVENT_TYPES_BY_KIND",
    "Event",
    "EventRecord",
    "candidates",
    "execution",
    "lifecycle",
    "pull_requests",
    "reviews",
    "screenshots",
    "worker",
]
