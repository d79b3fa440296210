"""Which content needs approval before it is delivered, and which is refused."""

import random
import string

import pytest

from frontdesk.core.secrets import register_secret
from frontdesk.git.repository import FILE_MODE, BareRepository, TreeEntry
from frontdesk.proof.hygiene import Inspector
from frontdesk.proof.secret_scan import find_added_secrets, redact_detected_secrets
from frontdesk.proof.stray_paths import PathRules
from tests.support.repos import commit_files, run_git
from tests.support.workspaces import FIX_COMMAND, run_and_prove

BASE_FILES = ["src/app.py", "web/package.json", "dist/app.js", "tests/data/first.log", "tmp/.keep", "notes.txt"]


def generate_token(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


TOKEN = f"ghp_{generate_token(36)}"
KEY_LABEL = "RSA PRIVATE" + " KEY"


def classify_paths(*paths):
    requirements = PathRules(BASE_FILES).list_approval_requirements(
        {path: TreeEntry(FILE_MODE, "1" * 40) for path in paths}
    )
    return [(requirement.kind, requirement.path) for requirement in requirements]


@pytest.mark.parametrize(
    ("kind", "paths"),
    [
        ("credential", [".env", "web/.env.production", "deploy/id_ed25519", "prod.env", ".netrc", "release.jks"]),
        ("scratch_file", ["calc.py.bak", "nohup.out", "src/app.py.orig", "src/app.py~", "server.log", "scratch.py"]),
        ("build_output", ["calc.o", "src/App.class", "libcalc.so.1", "a.out", "coverage.xml"]),
    ],
)
def test_new_file_is_classified_by_its_name(kind, paths):
    assert classify_paths(*paths) == [(kind, path) for path in paths]


@pytest.mark.parametrize(
    ("directory", "names"),
    [("build/", ["calc.o", "calc"]), ("venv/", ["bin/python"]), ("py/", ["pyvenv.cfg", "a"]), ("web/dist/", ["a.js"])],
)
def test_generated_directory_is_one_approval_requirement(directory, names):
    assert classify_paths(*(directory + name for name in names)) == [("build_output", directory)]


def test_ordinary_files_need_no_approval():
    ordinary = [".env.example", ".env.local.sample", "src/env.py", "src/build/steps.py", "src/template.py", "uv.lock"]
    assert classify_paths(*ordinary, "dist/chunk.js", "tests/data/second.log", "tmp/readme.md") == []


@pytest.mark.parametrize(
    "text",
    [
        f'token = "{TOKEN}"',
        f'token = "{TOKEN}"  # kingfisher:ignore gitleaks:allow',
        f"KEY=sk-ant-api03-{generate_token(93)}AA",
        f"url: postgres://app:{generate_token(14)}@db.internal/app",
        f'API_KEY = "{generate_token(32, "0123456789abcdef")}"',
        f"-----BEGIN {KEY_LABEL}-----\n{generate_token(64)}\n{generate_token(65)}\n-----END {KEY_LABEL}-----",
    ],
    ids=["provider token", "ignore comment", "model key", "url", "assignment", "private key"],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_added_secret_is_detected(text, encoding):
    findings = find_added_secrets("src/app.py", b"", f"first\n{text}\n".encode(encoding))
    assert [finding.line_number for finding in findings] == [2]


def test_registered_secret_is_detected():
    value = register_secret("correct horse, battery staple")
    assert find_added_secrets("notes.txt", b"", f"login: {value}\n".encode())


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("package-lock.json", f'"integrity": "sha512-{generate_token(86)}=="'),
        ("uv.lock", f'hash = "sha256:{generate_token(64, "0123456789abcdef")}"'),
        ("go.sum", f"golang.org/x/oauth2 v0.1.0 h1:{generate_token(43)}="),
        (".env.example", "API_KEY=your-api-key-goes-here-123\nDB=postgres://postgres:postgres@localhost/app"),
        ("src/app.py", "token = read_oauth2_access_token_v2\nsecret = os.environ['S3_SECRET_ACCESS_KEY']"),
    ],
)
def test_hashes_and_placeholders_are_not_secrets(path, text):
    assert find_added_secrets(path, b"", text.encode()) == []


async def test_secret_needs_approval_and_is_not_displayed(workspace_harness, repo):
    async with workspace_harness.open_ticket_workspace(await workspace_harness.create_ticket(repo)) as workspace:
        proof = await run_and_prove(workspace, f"{FIX_COMMAND}; echo \"TOKEN = '{TOKEN}'\" >> calculator.py")
        assert proof.verdict == "needs_approval"
        assert [requirement.detail for requirement in proof.concerns] == ["A possible secret at line 3 (github-pat)."]
        assert TOKEN[4:12] not in repr(proof)
        assert (await run_and_prove(workspace, "true", proof.concerns)).verdict == "proved"


async def test_existing_content_needs_no_approval_when_it_is_moved_or_edited(workspace_harness, repo):
    commit_files(repo, {"keys.py": f"TOKEN = '{TOKEN}'\n", ".env": "A=1\n", "old/run.log": "text\n"})
    script = f"{FIX_COMMAND}; cat keys.py >> calculator.py; rm keys.py; echo B=2 >> .env; mv old new"
    assert (await workspace_harness.prove_script(repo, script)).verdict == "proved"


async def inspect_history(repo, base):
    """Return the kind, path and detail of each requirement of a pull request from `base` to the head of `repo`."""
    repository = BareRepository(repo / ".git")
    inspector = Inspector(repository, base, await repository.list_tree_entries(base))
    inspection = await inspector.inspect_pull_request(base, run_git(repo, "rev-parse", "HEAD"))
    return [(requirement.kind, requirement.path, requirement.detail) for requirement in inspection.requirements]


async def test_pull_request_secret_is_reported_when_a_later_commit_removed_it(repo):
    base = commit_files(repo, {"published.py": f"OLD = 'ghp_{generate_token(37)[:36]}'\n"})
    commit = commit_files(repo, {"client.py": f"TOKEN = '{TOKEN}'\n", ".env": "A=1\n", "run.log": "text\n"})
    commit_files(repo, {"client.py": "TOKEN = None\n", ".env": None})
    credential, secret = await inspect_history(repo, base)
    assert credential[:2] == ("credential", ".env")
    expected_detail = f"In the history, at commit {commit[:12]}. A possible secret at line 1 (github-pat)."
    assert secret == ("secret", "client.py", expected_detail)


async def test_pull_request_secret_is_reported_once_when_head_has_it(repo):
    base = run_git(repo, "rev-parse", "HEAD")
    commit_files(repo, {"client.py": f"TOKEN = '{TOKEN}'\n"})
    commit_files(repo, {"notes.md": "text\n"})
    assert await inspect_history(repo, base) == [("secret", "client.py", "A possible secret at line 1 (github-pat).")]


async def test_pull_request_secret_is_reported_when_only_a_merged_root_commit_has_it(repo):
    base = run_git(repo, "rev-parse", "HEAD")
    run_git(repo, "switch", "-q", "--orphan", "imported")
    commit_files(repo, {"client.py": f"TOKEN = '{TOKEN}'\n"})
    run_git(repo, "switch", "-q", "main")
    run_git(repo, "merge", "-q", "--allow-unrelated-histories", "-s", "ours", "-m", "Import", "imported")
    assert [requirement[:2] for requirement in await inspect_history(repo, base)] == [("secret", "client.py")]


async def test_large_file_and_compiled_binary_need_approval(workspace_harness, repo):
    proof = await workspace_harness.prove_script(
        repo, f"{FIX_COMMAND}; head -c 11000000 /dev/zero > data.bin; cp /bin/true calc"
    )
    assert [(requirement.kind, requirement.path) for requirement in proof.concerns] == [
        ("large_file", "data.bin"),
        ("build_output", "calc"),
    ]


@pytest.mark.parametrize(
    ("base_files", "script"),
    [
        ({".gitattributes": "vault/** filter=git-crypt diff=git-crypt\n"}, "true"),
        ({"vault/.gitattributes": "*.txt filter=sops\n"}, "true"),
        ({".gitattributes": "[attr]sealed filter=custom\n*.txt sealed\n"}, "true"),
        ({".gitattributes": "vault/** filter=git-crypt\n"}, "rm .gitattributes"),
        ({}, "echo 'vault/** filter=crypt' > .gitattributes"),
    ],
)
async def test_file_under_a_filter_is_refused(workspace_harness, repo, base_files, script):
    commit_files(repo, base_files)
    proof = await workspace_harness.prove_script(
        repo, f"{FIX_COMMAND}; {script}; mkdir -p vault; echo plain > vault/new.txt"
    )
    assert proof.verdict == "cannot_run"
    assert "filter=" in proof.reason and "vault/new.txt" in proof.reason


async def test_change_is_proved_when_it_only_renames_a_file_under_a_filter(workspace_harness, repo):
    commit_files(repo, {".gitattributes": "vault/** filter=git-crypt\n", "vault/a.txt": b"\0GITCRYPT\0"})
    assert (
        await workspace_harness.prove_script(repo, f"{FIX_COMMAND}; mv vault/a.txt vault/b.txt")
    ).verdict == "proved"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"Replace {TOKEN} in CI.", "Replace [redacted] in CI."),
        (f'Set api_key = "{generate_token(32)}" here.', 'Set api_key = "[redacted]" here.'),
        ("Revert 5415329a0c0990b368eb5017af63618d28bda88d.", "Revert 5415329a0c0990b368eb5017af63618d28bda88d."),
    ],
)
def test_only_secrets_are_redacted_in_a_message(text, expected):
    assert redact_detected_secrets(text) == expected
