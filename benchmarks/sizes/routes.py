"""Times the API and the pages."""

import json
import time
from statistics import median

from benchmarks.sizes.costs import ResourceUsage

# `sizes.inputs` says what each Ticket, Trigger and row is.
GET_PATHS = (
    "/api/triggers", "/api/triggers?state=observed", "/api/triggers?source=ops", "/api/triggers?source=web",
    "/api/tickets", "/api/tickets/2", "/api/tickets/4", "/api/tickets/3/events", "/api/tickets/4/events",
    "/api/tickets/2/diff", "/api/tickets/4/trace", "/api/outbox", "/api/pools", "/api/usage", "/api/openapi.json",
    "/healthz", "/metrics", "/", "/tickets", "/intake", "/intake/outbox", "/models", "/settings", "/docs", "/tickets/2",
    "/tickets/2/diff", "/tickets/2/proof", "/tickets/2/mandate", "/tickets/3", "/tickets/4",
)  # fmt: skip
POST_BODIES = {
    "/api/tickets/2/ask": {"text": "Why?"},
    "/api/tickets/2/budget": {"steps": 1},
    "/api/tickets/2/say": {"text": "More."},
    "/api/tickets/2/stop": {},
    "/api/tickets/2/resume": {},
    "/api/tickets/6/approve": {},
    "/api/triggers/200/accept": {},
    "/api/outbox/2/drop": {},
    "/api/outbox/2/retry": {},
}


def time_request(desk, token, path, body=None):
    """Return the seconds that the server `desk` takes to answer a request, which is a POST if it has a `body`."""
    started_at = time.monotonic()
    status, response_body = desk.send_request(path, body, token)
    assert status == 200, (path, response_body)
    return time.monotonic() - started_at


def time_routes(desk, token):
    read_usages = {
        f"`GET {path}`": ResourceUsage(median(time_request(desk, token, path) for _ in range(3))) for path in GET_PATHS
    }
    return read_usages | {
        f"`POST {path}`": ResourceUsage(time_request(desk, token, path, json.dumps(body).encode()))
        for path, body in POST_BODIES.items()
    }
