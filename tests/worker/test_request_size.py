"""The size of a Worker's first model request."""

import msgspec

from frontdesk.testing.model import make_finish_turn
from tests.support.repos import commit_files
from tests.support.workers import FakeWorkerCallbacks, get_request_text, list_tool_names


async def test_first_request_is_at_most_5_kb_when_desk_has_setup_check_and_lint(open_worker, model, repo):
    for index in range(5):
        commit_files(
            repo, {"requirements.txt": "requests\n"}, f"Round the totals of an invoice to {index} decimal places"
        )
    model.set_script([make_finish_turn()])
    settings = f'[repos.shop]\nurl = "{repo}"\nsetup = "true"\ncheck = "pytest -q"\nlint = "ruff check ."\n'
    async with open_worker(settings, text="Fix add(2, 3).") as worker:
        await worker.run_worker(callbacks=FakeWorkerCallbacks())
    (request,) = model.requests
    assert {"dependency", "say", "delegate"} <= set(list_tool_names(request))
    assert "To add a package" in get_request_text(request)
    body_bytes = len(msgspec.json.encode(request))  # The encoding in which it is sent.
    assert body_bytes <= 5_000
