"""Request parameters shared by pages and the API, limited to values that SQLite and PostgreSQL both accept."""

from typing import Annotated, Literal

from fastapi import Depends, Path, Query

from frontdesk.app.views.dashboard import TicketFilter
from frontdesk.core.stages import ENDED_STAGES, LISTED_STAGES, OPEN_STAGES, Stage
from frontdesk.web.auth import TokenOwnerDependency

MAX_ID = 2**53
# The published name of the path parameter is `number`, whichever kind of id it holds.
IdPathParameter = Annotated[int, Path(alias="number", ge=1, le=MAX_ID)]
EventIdPathParameter = Annotated[int, Path(ge=1, le=MAX_ID)]
BeforeIdQuery = Annotated[
    int | None, Query(ge=1, le=MAX_ID, description="Return only items with a lower id, for pagination.")
]
AfterIdQuery = Annotated[int, Query(ge=0, le=MAX_ID, description="Return only items with a higher id, for pagination.")]
LimitQuery = Annotated[int, Query(ge=1, le=1000)]
TextQuery = Annotated[str, Query(max_length=500, pattern=r"^[^\x00]*$")]
_STAGE_GROUPS = frozendict({"": LISTED_STAGES, "all": frozenset[Stage](), "open": OPEN_STAGES, "ended": ENDED_STAGES})


async def _build_ticket_filter(
    token_owner: TokenOwnerDependency,
    q: TextQuery = "",
    stage: Annotated[
        Stage | Literal["", "all", "open", "ended"],
        Query(description="By default, closed Tickets are returned only for a search with `q`."),
    ] = "",
    repo: TextQuery = "",
    source: TextQuery = "",
    mine: Annotated[bool, Query(description="Return only Tickets sent by the token's name or aliases.")] = False,
    before: BeforeIdQuery = None,
) -> TicketFilter:
    stage = stage or ("all" if q.strip() else "")
    stages = _STAGE_GROUPS[stage] if stage in _STAGE_GROUPS else [Stage(stage)]
    senders = (token_owner.name, *token_owner.aliases) if mine else ()
    return TicketFilter(q, stages, repo, source, senders, before)


TicketSearchDependency = Annotated[TicketFilter, Depends(_build_ticket_filter)]
