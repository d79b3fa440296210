"""Full-text search of Tickets, on both databases."""

from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import select

from frontdesk.app.admin.move_database import move_database
from frontdesk.core.inbox import InboxMessage
from frontdesk.core.outcomes import Outcome
from frontdesk.core.secrets import register_secret
from frontdesk.core.triggers import MAX_TEXT_BYTES, Person
from frontdesk.store import inbox, tickets
from frontdesk.store.database import Store
from frontdesk.store.reports import TicketFilter, find_tickets
from frontdesk.store.schema.search import search_terms
from frontdesk.store.sqlite import SqliteBackend
from frontdesk.utils.search_terms import extract_document_terms, extract_query_terms
from tests.support import history
from tests.support.servers import PASSWORD, PASSWORD_ENV, build_cluster_table
lazy from frontdesk.store.postgres import PostgresBackend

REQUESTS = (
    "Filler text. " * 30 + "Die Übersicht der Straße is wrong",
    "修复购物车的折扣bug, ログイン 오류를 ОШИБКА हिन्दी",
    "computeTotal in src/cart_items.py can't add 100% -> C++ 🐛",
    "The cart AND the checkout",
)
EXPECTED_IDS_BY_QUERY = {
    "übersicht": [1],
    "UBERSICHT strasse": [1],
    "U\u0308bers": [1],
    "购物车": [2],
    "车": [2],
    "折扣bug": [2],
    "购车": [],
    "ﾛｸﾞｲﾝ 오류 ошибка हिन्": [2],
    "cart": [4, 3],
    "cart wrong": [],
    "computetot": [3],
    "total": [3],
    "src/cart_items.py": [3],
    "can’t": [3],
    "c++": [3],
    "100%": [3],
    "->": [3],
    "🐛": [3],
    '"the checkout"?': [4],
    "(cart) - check*": [4],
    "AND": [4],
    "NOT cart": [],
    "#2": [2],
    "3 cart": [3],
    "alice calcul": [4, 3, 2, 1],
    "\u200b": [],
    "&|!:\\": [],
}


def search_ids(store, query, limit=10, **filters):
    return [ticket.id for ticket in store.read_blocking(find_tickets, TicketFilter(query, **filters), limit)]


@pytest.fixture
async def populated_store(store):
    for text in REQUESTS:
        await store.write(history.create_working_ticket, 0, text=text)
    return store


def test_search_finds_expected_tickets(populated_store):
    assert {query: search_ids(populated_store, query) for query in EXPECTED_IDS_BY_QUERY} == EXPECTED_IDS_BY_QUERY


def test_search_applies_filters_before_limit(populated_store):
    assert search_ids(populated_store, "alice", 2, before_id=4) == [3, 2]
    assert search_ids(populated_store, "alice", repo="other") == []


@given(query=st.text(st.characters() | st.sampled_from("\"'*:&|!()\\^-#1 \0\ud800"), max_size=20))
def test_search_accepts_any_query(populated_store, query):
    assert set(search_ids(populated_store, query)) <= {1, 2, 3, 4}


@given(text=st.text())
def test_document_contains_every_term_of_its_own_text(text):
    assert {term.text for term in extract_query_terms(text)} <= extract_document_terms(text)


async def test_search_combines_request_follow_up_and_outcome(store):
    await store.write(history.create_blocked_ticket, Outcome("blocked", "Which currency?", "Euro or yen."))
    await store.write(inbox.post_message, 1, InboxMessage("person", "Use francs", Person("bob")), requeues_ticket=True)
    assert search_ids(store, "gives currency yen francs") == [1]


async def test_follow_up_is_stored_when_ticket_has_no_index_row(store):
    await store.write(history.create_working_ticket)
    await store.write(lambda tx: tx.db.execute(search_terms.delete()).close())
    await store.write(inbox.post_message, 1, InboxMessage("person", "Use francs", Person("bob")), requeues_ticket=False)
    assert search_ids(store, "#1 francs") == [1]


@pytest.mark.cluster
async def test_search_finds_same_tickets_when_database_was_moved(home, postgres, monkeypatch):
    with closing(Store(SqliteBackend(home.database_file))) as store:
        for text in REQUESTS:
            await store.write(history.create_working_ticket, 0, text=text)
    monkeypatch.setenv(PASSWORD_ENV, PASSWORD)
    url = postgres.create_database()
    home.settings_file.write_text(build_cluster_table(url))
    await move_database(None)
    with closing(Store(PostgresBackend(url, PASSWORD))) as store:
        assert {query: search_ids(store, query) for query in EXPECTED_IDS_BY_QUERY} == EXPECTED_IDS_BY_QUERY


async def test_worker_step_does_not_change_index(store):
    await store.write(history.create_working_ticket)
    await store.write(tickets.append, 1, *history.build_step_events(1, "grep needle"))
    assert search_ids(store, "needle") == []


async def test_index_holds_no_part_of_secret(store):
    await store.write(history.create_working_ticket, text=f"Use {register_secret('Zebra-Quagga-4711')}")
    assert "quagga" not in store.read_blocking(lambda tx: tx.db.scalar(select(search_terms.c.terms)))


async def test_follow_up_is_stored_when_terms_exceed_limit(store):
    await store.write(history.create_working_ticket)
    for stride in (1, 2):
        characters = (0x4E00 + (index * stride + index * index // 997) % 20_011 for index in range(MAX_TEXT_BYTES // 3))
        message = InboxMessage("person", "".join(map(chr, characters)))
        await store.write(inbox.post_message, 1, message, requeues_ticket=True)
    assert search_ids(store, "gives") == [1]
