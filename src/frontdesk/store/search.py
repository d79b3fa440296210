"""Writes and queries the full-text index of Tickets."""

import re
from collections.abc import Iterable
from typing import Any

from sqlalchemy import Select, bindparam, column, select, table, text

from frontdesk.store.schema.search import SEARCH_INDEX_NAME, search_terms
from frontdesk.store.transaction import Transaction
from frontdesk.utils.redaction import redact
from frontdesk.utils.search_terms import QueryTerm, extract_document_terms, extract_query_terms

# PostgreSQL limits a tsvector to 1 MiB.
_MAX_TERMS_BYTES = 900_000
_TICKET_CONDITION = search_terms.c.ticket == bindparam("ticket_id")
_SELECT_TERMS = select(search_terms.c.terms).where(_TICKET_CONDITION)
_UPDATE = search_terms.update().where(_TICKET_CONDITION)
_INSERT = search_terms.insert()


def index_new_ticket(tx: Transaction, ticket_id: int, texts: Iterable[str]) -> None:
    tx.db.execute(_INSERT, {"ticket": ticket_id, "terms": build_initial_terms(ticket_id, texts)})


def add_ticket_texts(tx: Transaction, ticket_id: int, texts: Iterable[str]) -> None:
    """Make `ticket_id` match the words of `texts` too."""
    stored_terms = tx.db.execute(_SELECT_TERMS, {"ticket_id": ticket_id}).scalar_one_or_none()
    if stored_terms is None:
        # A process that opened the database before its migration creates Tickets without a row.
        index_new_ticket(tx, ticket_id, texts)
    elif (terms := _merge_terms(stored_terms, texts)) != stored_terms:
        tx.db.execute(_UPDATE, {"ticket_id": ticket_id, "terms": terms})


def build_initial_terms(ticket_id: int, texts: Iterable[str]) -> str:
    """Return the value of the `terms` column for `ticket_id` and its `texts`."""
    return _merge_terms(_build_id_term(ticket_id), texts)


def select_matching_ids(tx: Transaction, query: str) -> Select[Any]:
    """Return a SELECT of the ids of the Tickets that contain every word of `query`. A number also matches an id."""
    words = query.split()
    id_words = [word for word in words if re.fullmatch(r"#?[0-9]{1,15}", word)]
    other_text = " ".join(word for word in words if word not in id_words)
    is_sqlite = tx.db.dialect.name == "sqlite"
    and_operator, or_operator = (" AND ", " OR ") if is_sqlite else (" & ", " | ")

    def format_terms(terms: Iterable[QueryTerm]) -> str:
        quote, prefix_marker = ('"', "*") if is_sqlite else ("'", ":*")
        return and_operator.join(f"{quote}{term.text}{quote}{prefix_marker * term.is_prefix}" for term in terms)

    clauses = [format_terms(extract_query_terms(other_text))]
    for word in id_words:
        id_term = QueryTerm(_build_id_term(int(word.removeprefix("#"))))
        clauses.append(f"({format_terms([id_term])}{or_operator}({format_terms(extract_query_terms(word))}))")
    # No Ticket has the id 0, so a query without a term matches nothing.
    expression = and_operator.join(filter(None, clauses)) or format_terms([QueryTerm(_build_id_term(0))])
    if is_sqlite:
        matches = select(table(SEARCH_INDEX_NAME, column("rowid")).c.rowid)
        return matches.where(text(f"{SEARCH_INDEX_NAME} MATCH :query").bindparams(query=expression))
    condition = text(f"{SEARCH_INDEX_NAME} @@ CAST(:query AS tsquery)").bindparams(query=expression)
    return select(search_terms.c.ticket).where(condition)


def _merge_terms(stored_terms: str, texts: Iterable[str]) -> str:
    """Append the new terms of `texts` to `stored_terms`, up to `_MAX_TERMS_BYTES`."""
    # A secret must be redacted first, because its terms would no longer be recognized.
    new_terms = extract_document_terms("\n".join(map(redact, texts))).difference(stored_terms.split(" "))
    encoded_terms = " ".join([stored_terms, *sorted(new_terms), ""]).encode()
    return encoded_terms[:_MAX_TERMS_BYTES].rpartition(b" ")[0].decode()


def _build_id_term(ticket_id: int) -> str:
    return f"№{ticket_id}"
