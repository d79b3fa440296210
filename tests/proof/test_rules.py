"""The Proof rules that need no sandbox: settings, hunks and report parsing."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from frontdesk.core.branch_names import build_branch_name
from frontdesk.core.commit_messages import build_commit_message
from frontdesk.core.errors import UsageError
from frontdesk.core.settings.repos import RepoSettings
from frontdesk.git.repository import BareRepository
from frontdesk.proof import hunks, inline_tests
from frontdesk.proof.base_settings import load_base_configuration
from frontdesk.proof.check_output import extract_output_excerpt
from frontdesk.proof.check_selection import is_single_runner, select_checks
from frontdesk.proof.manifests import extract_install_inputs
from frontdesk.utils.globs import list_unmatched_paths
from tests.support.repos import commit_files, run_git


@pytest.mark.parametrize(
    ("command", "uncovered"),
    [
        ("uv run --no-sync pytest -q", ["a.ts"]),
        ("cd web && CI=1 npm test", ["a.py"]),
        ("pytest && npm test", []),
        ("make test", []),
    ],
)
def test_runner_does_not_cover_other_languages(command, uncovered):
    assert select_checks(["a.py", "a.ts", "data.json"], command).uncovered_paths == uncovered


def test_globs_are_anchored_at_root_and_match_directory_contents():
    paths = ["src/a/.b", "src/gen/c", "srcs/d", "e.py", "lib/f.py", "app/[id]/g.tsx"]
    assert list_unmatched_paths(paths, ["./src/", "!src/gen", "*.py", "app/[id]"]) == [
        "src/gen/c",
        "srcs/d",
        "lib/f.py",
    ]


async def test_desk_settings_override_repository_file(repo):
    head = commit_files(
        repo, {".frontdesk.toml": '\ufeffcheck = "theirs"\r\nformat = "fmt"\r\nprotected = ["db/**"]\r\n'}
    )
    base = await load_base_configuration(
        BareRepository(repo / ".git"), head, RepoSettings(url="x", check="ours", protected=("ops/**",))
    )
    assert (base.repo_settings.check, base.repo_settings.format, base.repo_settings.protected) == (
        "ours",
        "fmt",
        ("ops/**", "db/**"),
    )


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ('network = ["example.com"]', "may not set 'network'"),
        ('setup_secrets = ["TOKEN"]', "may not set 'setup_secrets'"),
        ('toolchains = ["/"]', "may not set 'toolchains'"),
        ('chek = "x"', "did you mean 'check'"),
        ("check_timeout = -1", "invalid 'check_timeout'"),
        ("check =", "not TOML"),
    ],
)
async def test_repository_file_is_rejected_when_key_is_forbidden_or_invalid(repo, text, expected_error):
    head = commit_files(repo, {".frontdesk.toml": text})
    with pytest.raises(UsageError, match=expected_error):
        await load_base_configuration(BareRepository(repo / ".git"), head, RepoSettings(url="x"))


@pytest.mark.parametrize(
    "invalid_settings",
    [{"branch": "main"}, {"branch": "a b/{ticket}"}, {"commit": "{title.upper}"}, {"commit": "{"}, {"author": "me"}],
)
def test_invalid_templates_are_rejected(invalid_settings):
    with pytest.raises(ValidationError):
        RepoSettings(url="x", **invalid_settings)


@given(st.text())
def test_branch_name_is_valid_for_any_title(title):
    run_git(".", "check-ref-format", f"refs/heads/{build_branch_name(RepoSettings(url='x'), 7, title)}")


def test_branch_name_follows_configured_template():
    repo = RepoSettings(url="x", branch="bot/{slug}-{ticket}")
    assert build_branch_name(repo, 7, "Café totals!") == "bot/cafe-totals-7"


def test_commit_message_follows_configured_template():
    repo = RepoSettings(url="x", commit="fix: {summary}\n\nTicket {ticket}", sign_off=True)
    assert (
        build_commit_message(repo, 7, "", "Keep {x}")
        == f"fix: Keep {{x}}\n\nTicket 7\n\nSigned-off-by: {repo.author}\n"
    )


LINES = st.lists(
    st.tuples(
        st.sampled_from([b"a\n", b"b\r\n", b"\n", b"@x\n", b"def test_a():\n", b"def test_b():\n"]), st.booleans()
    )
)


@given(LINES, LINES)
def test_hunks_render_both_versions_exactly(old, new):
    changes = hunks.diff_by_line("a.py", "test", old, new)
    assert changes.render(lambda hunk: True) == b"".join(line for line, _ in new)
    assert changes.render(lambda hunk: False) == b"".join(line for line, _ in old)
    assert len({hunk.fingerprint for hunk in changes.hunks}) == len(changes.hunks)


def test_rust_test_lines_ignore_braces_in_literals_and_comments():
    source = b'fn a() {}\n#[ignore]\n#[test]\nfn t() {\n  f("}", \'}\', r#"}"#); // }\n}\n'
    source += b"fn b<'a>() {}\n#[cfg(test)]\nmod t;\nfn c() {}\n"
    assert inline_tests.find_test_lines("a.rs", source.splitlines(keepends=True)) == {1, 2, 3, 4, 5, 7, 8}


def test_install_inputs_ignore_linter_settings():
    manifest = b'[project]\ndependencies = ["a"]\n'
    install_inputs = extract_install_inputs("pyproject.toml", manifest)
    assert extract_install_inputs("pyproject.toml", manifest + b"[tool.ruff]\nfix = true\n") == install_inputs
    assert extract_install_inputs("pyproject.toml", manifest.replace(b'"a"', b'"b"')) != install_inputs


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("cd api && uv run pytest -q", True),
        ("node --test", True),
        ("pytest && mypy .", False),
        ("npm test", False),
    ],
)
def test_command_is_single_runner_only_when_no_step_can_follow(command, expected):
    assert is_single_runner(command) is expected


@given(LINES, LINES)
def test_unchanged_lines_are_a_subsequence_of_the_old_version(old, new):
    old_content, new_content = (b"".join(line for line, _ in side) for side in (old, new))
    changed_numbers, old_lines = (
        hunks.list_changed_line_numbers(old_content, new_content),
        iter(old_content.splitlines()),
    )
    assert all(
        line in old_lines for number, line in enumerate(new_content.splitlines(), 1) if number not in changed_numbers
    )
    assert hunks.list_changed_line_numbers(old_content, old_content) == []


def test_excerpt_keeps_head_and_tail_of_failure():
    excerpt = extract_output_excerpt("FAIL: test_a\nwhy\n" + "noise\n" * 5000 + "1 failed", 4000, failed=True)
    assert excerpt.startswith("FAIL: test_a\nwhy") and excerpt.endswith("1 failed") and len(excerpt) <= 4000
