import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from frontdesk.app.settings.toml_edits import edit_toml, set_toml_value

TEXT = """\
# About workers.
workers = 3  # beside workers

# About a.
[repos.a]
url = "a"
base = "main"  # beside base

# --- Models ---

# About local.
[providers.local]
api = "openai"
# About roles.
[roles]
patch = [
    # About small.
    "local/small",  # beside small
    # About large.
    "local/large",
]

# About b.
[repos.b]
url = "b"

# The end.
"""
KEY_PATHS = ["workers", "inferred", "repos.a.check", "repos.b.check", "repos.c.url", "providers.local.key_env"]
KEY_PATHS += ["providers.other.api", "roles.plan", "budget.max_cost"]


def set_value(text, key, value):
    return edit_toml(text, lambda document: set_toml_value(document, key.split("."), value))


@pytest.mark.parametrize(
    "text", [TEXT, "", "# Only a comment", "a.b = 1\n\n# c\n[[c]]\nd = 1\n\n# e\n[[c]]\n  [c.f]\n"]
)
def test_text_is_unchanged_without_an_edit(text):
    assert edit_toml(text, lambda _: None) == text


@given(st.lists(st.sampled_from(KEY_PATHS), max_size=5))
def test_comments_stay_above_their_headers_when_keys_are_added(keys):
    text, expected = TEXT, tomllib.loads(TEXT)
    for key in keys:
        text = set_value(text, key, "x")
        *table_names, name = key.split(".")
        table = expected
        for table_name in table_names:
            table = table.setdefault(table_name, {})
        table[name] = "x"
    assert tomllib.loads(text) == expected
    for pair in ("a.\n[repos.a]", "local.\n[providers.local]", "roles.\n[roles]", "b.\n[repos.b]", "workers.\nworkers"):
        assert f"# About {pair}" in text


def test_comments_follow_routes_when_reordered_or_given_an_effort():
    text = set_value(TEXT, "roles.patch", ["local/large", "local/small#high"])
    assert '# About large.\n    "local/large",\n    # About small.\n    "local/small#high",  # beside small\n]' in text


def test_comment_stays_when_its_key_is_cleared():
    assert set_value(TEXT, "repos.a.base", None) == TEXT.replace('base = "main"  # beside', "# base: beside")


def test_table_removal_deletes_only_its_own_comment():
    text = set_value(TEXT, "providers.local", None)
    assert text == TEXT.replace('\n# About local.\n[providers.local]\napi = "openai"\n', "")


@given(st.lists(st.text(max_size=8), max_size=4))
def test_list_replacement_keeps_comments(values):
    text = set_value('a = [\n  # above\n  "x#y", # beside\n]  # after\n', "a", values)
    assert tomllib.loads(text) == {"a": values}
    assert "# above" in text and "# after" in text


@pytest.mark.parametrize("text", [TEXT, 'repos = { a = { url = "a" } }', 'repos.a.url = "a"\nrepos.b.url = "b"\n'])
def test_entries_can_be_added_and_removed_in_any_table_style(text):
    expected = tomllib.loads(text)
    del expected["repos"]["a"]
    expected["repos"]["c"] = {"url": "c"}
    for key, value in (("repos.c", {}), ("repos.c.url", "c"), ("repos.a", None), ("missing.key", None)):
        text = set_value(text, key, value)
    assert tomllib.loads(text) == expected
