import asyncio
import re
import sys

import pytest

from frontdesk.core.outcomes import Outcome
from tests.support import history
from tests.support.markup import write_markup_everywhere

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance,ignored_auth"


@pytest.mark.services
@pytest.mark.timeout(600)
async def test_api_conforms_to_openapi_document_when_fuzzed(site, repo, tmp_path):
    await write_markup_everywhere(site, repo)
    await site.store.write(history.create_proved_ticket)
    await site.store.write(history.create_blocked_ticket, Outcome("budget_exhausted", "Spent."))
    # Without this dictionary, nearly every generated id would match no Ticket.
    (tmp_path / "schemathesis.toml").write_text(
        "[dictionaries.known]\nvalues = [1, 2, 3, 4]\n"
        '[parameters]\n"path.number" = { dictionary = "known", probability = 0.8 }'
    )
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()", "run"),
        *(f"{site.url}/api/openapi.json", "--header", f"Authorization: Bearer {site.token}", "--checks", CHECKS),
        *("--phases", "coverage,fuzzing", "--max-examples", "25", "--seed", "1", "--suppress-health-check", "all"),
        # These would configure generated addresses, and call them.
        *("--exclude-path-regex", "^/api/(doctor|setup)"),
        cwd=tmp_path,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    report = (await process.communicate())[0].decode()
    assert process.returncode == 0, report
    assert int(re.search(r"(\d+) generated", report)[1]) > 300, report
