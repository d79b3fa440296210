"""Settings that are rejected with a one-line error."""

import pytest

from frontdesk.app.settings.allowlist import add_to_allowlist
from frontdesk.app.settings.history import SettingsAuthor
from frontdesk.core.errors import UsageError
from frontdesk.proof.base_settings import REPO_SETTINGS_FILE
from frontdesk.runtime.settings_loader import parse_settings
from frontdesk.runtime.storage import open_storage
from tests.support.repos import commit_files

NESTED_DOCUMENTS = {
    "arrays": "a = " + "[" * 5000 + "]" * 5000,
    "inline tables": "a = " + "{a = " * 5000 + "1" + "}" * 5000,
    "dotted keys": "a." * 5000 + "a = 1",
    "table header": "[repos" + ".a" * 900 + "]",
}
nested_documents = pytest.mark.parametrize("text", NESTED_DOCUMENTS.values(), ids=NESTED_DOCUMENTS)


@nested_documents
def test_settings_are_rejected_when_deeply_nested(text):
    with pytest.raises(UsageError, match=r"^frontdesk.toml: tables or arrays are nested more than 32 levels deep$"):
        parse_settings(text, "frontdesk.toml")


@nested_documents
def test_edit_is_rejected_when_file_is_deeply_nested(home, text):
    with open_storage(home=home) as storage:
        home.settings_file.write_text(text)
        with pytest.raises(UsageError, match="nested"):
            add_to_allowlist(storage, SettingsAuthor("alice", "cli"), [])


@nested_documents
async def test_repository_settings_are_rejected_when_deeply_nested(workspace_harness, repo, text):
    commit_files(repo, {REPO_SETTINGS_FILE: text})
    with pytest.raises(UsageError, match="nested more than 32 levels"):
        await workspace_harness.prove_script(repo, "true")


@pytest.mark.parametrize("pattern", ["(" * 5000 + ")" * 5000, "a{99999999999999999999}"], ids=["nested", "repeated"])
def test_rule_is_rejected_when_pattern_is_oversized(pattern):
    with pytest.raises(UsageError, match=r"rules.*match"):
        parse_settings(f"[[rules]]\nmatch = '{pattern}'", "frontdesk.toml")


@pytest.mark.parametrize("origin", ["http://mcp.example.com", "HTTP://192.0.2.1", "http://localhost.example.com"])
def test_mcp_token_is_rejected_when_url_is_unencrypted(origin):
    with pytest.raises(UsageError, match="must use https://, or the token in MCP_TOKEN"):
        parse_settings(f'[mcp.a]\nurl = "{origin}/mcp"\ntoken_env = "MCP_TOKEN"', "frontdesk.toml")


@pytest.mark.parametrize("origin", ["https://example.com", "http://localhost:1", "http://127.0.0.2", "http://[::1]"])
def test_mcp_token_is_accepted_when_url_is_encrypted_or_loopback(origin):
    assert parse_settings(f'[mcp.a]\nurl = "{origin}/mcp"\ntoken_env = "T"', "frontdesk.toml").mcp["a"].token_env == "T"
