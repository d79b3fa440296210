"""Loading, validation and reloading of the settings file."""

import asyncio

import pytest

from frontdesk.core.errors import UsageError
from frontdesk.runtime.settings_loader import LiveSettings, parse_settings, read_settings
from frontdesk.utils.redaction import redact
from frontdesk.utils.tasks import cancel_and_wait
from tests.support.waiting import async_wait_until

WEBHOOK_SETTINGS = '[sources.ops]\ntype = "webhook"\ntoken_env = "OPS_TOKEN"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("wokers = 3", "unknown key wokers (did you mean 'workers'?)"),
        ("Workers = 3", "unknown key Workers (did you mean 'workers'?)"),
        ('[repos.shop]\nurl = "."\nchek = "x"', "repos.shop.chek (did you mean 'check'?)"),
        ('[repos.a]\nurl = "."\nservices = [{command = "x", prot = 1}]', "services[1].prot (did you mean 'port'?)"),
        (WEBHOOK_SETTINGS + "alow = []", "sources.ops.alow (did you mean 'allow'?)"),
        (WEBHOOK_SETTINGS + "[sources.ops.chats.a]\nwach = 'x'", "sources.ops.chats.a.wach (did you mean 'watch'?)"),
        ('[sources.hub]\ntype = "GitHub"', "did you mean 'github'?"),
        ('[[rules]]\nmatch = "("', "rules[1].match"),
        ('[repos.shop]\nurl = "."\n[[rules]]\nmatch = "x"\nrepo = "shpo"', "did you mean 'shop'?"),
        ("[repos.shop]", "repos.shop.url is missing"),
        ('[repos.shop]\nurl = "~nobody-here/shop"', "'~nobody-here/shop' cannot be found"),
        ('[repos.shop]\nurl = "https://alice:word@[git.example/shop"', "url: the URL's host is not valid"),
        ("budget = 5", "budget: should be a table"),
        ("workers = 0", "workers: should be greater than 0"),
        ("workers = \n", "line 1"),
    ],
)
def test_error_names_invalid_key_at_any_depth(text, message):
    with pytest.raises(UsageError) as error:
        parse_settings(text, "frontdesk.toml")
    assert message in str(error.value)


def test_settings_load_when_file_has_bom_and_crlf(tmp_path):
    (tmp_path / "f.toml").write_bytes(b"\xef\xbb\xbf\r\nworkers = 5\r\n\r\n[repos.shop]\r\nurl = 'shop'\r\n")
    settings = read_settings(tmp_path / "f.toml")
    assert (settings.workers, settings.repos["shop"].url) == (5, str(tmp_path / "shop"))


@pytest.mark.parametrize(
    ("content", "expected_reason"),
    [("workers = 5".encode("utf-16"), "UTF-8"), (b"#" * 2**21, "1 MiB")],
    ids=["utf-16", "large"],
)
def test_error_names_reason_when_file_is_unreadable(tmp_path, content, expected_reason):
    (tmp_path / "f.toml").write_bytes(content)
    with pytest.raises(UsageError, match=expected_reason):
        read_settings(tmp_path / "f.toml")


def test_reload_keeps_previous_settings_when_file_is_invalid(home):
    home.settings_file.write_text("workers = 5")
    live_settings = LiveSettings(home.settings_file)
    home.settings_file.write_text("workers = many")
    live_settings.reload()
    assert live_settings.current.workers == 5
    assert "line 1" in live_settings.error


@pytest.mark.parametrize("initial_text", [None, "workers = 5"])
async def test_watch_applies_edit_when_it_precedes_the_watch(home, initial_text):
    if initial_text:
        home.settings_file.write_text(initial_text)
    live_settings, changed = LiveSettings(home.settings_file), asyncio.Event()
    home.settings_file.write_text("workers = 12")
    watch_task = asyncio.create_task(live_settings.watch_file(changed.set))
    await async_wait_until(changed.is_set)
    await cancel_and_wait(watch_task)
    assert live_settings.current.workers == 12


def test_configured_secret_is_redacted_before_first_use(monkeypatch):
    monkeypatch.setenv("OPS_TOKEN", "named-in-the-settings")
    parse_settings(WEBHOOK_SETTINGS, "frontdesk.toml")
    assert redact("is named-in-the-settings") == "is [secret]"
