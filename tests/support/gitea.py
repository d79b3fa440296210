"""A real Gitea server on loopback.

A test that uses the fixture `gitea_server` or `gitea` must be marked `services`. `gitea` is a fresh
repository that alice owns; bob and frontdesk may write to it, and mallory may only read it.
"""

import json
import os
import re
import subprocess
import urllib.error
import urllib.parse
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import pytest

from tests.support.programs import find_free_port, install_conda_packages
from tests.support.repos import CALCULATOR_FILES, commit_files, make_repo, run_git
from tests.support.signing import create_ssh_key
from tests.support.waiting import FORGE_POLL_INTERVAL_SECONDS, wait_until

PASSWORD = "only-for-this-test"
DESK_SCOPES = "write:repository,write:issue,read:user"
"""The minimum scopes that docs/forges.md requires."""
USERS = ("alice", "bob", "mallory", "frontdesk")
# Each new opener loads the system's certificates.
_proxyless_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
APP_INI_TEMPLATE = """
RUN_MODE = prod
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
[webhook]
ALLOWED_HOST_LIST = loopback
[cron]
ENABLED = false
[cron.update_checker]
ENABLED = false
[picture]
DISABLE_GRAVATAR = true
ENABLE_FEDERATED_AVATAR = false
[repository]
DISABLE_MIGRATIONS = true
[repository.signing]
SIGNING_FORMAT = ssh
SIGNING_KEY = {server_key}.pub
SIGNING_NAME = Gitea
SIGNING_EMAIL = gitea@example.invalid
TRUSTED_SSH_KEYS = {desk_public_key}
INITIAL_COMMIT = never
CRUD_ACTIONS = never
MERGES = commitssigned
[mirror]
ENABLED = false
[actions]
ENABLED = false
[log]
LEVEL = Warn
"""


@dataclass
class GiteaServer:
    """A running server, with an API token for each user."""

    url: str
    tokens: dict[str, str]
    desk_signing_key: Path
    """An SSH key whose signatures the server trusts."""

    def call_api(self, user, method, path, body=None):
        headers = {"Authorization": f"Bearer {self.tokens[user]}", "Content-Type": "application/json"}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(f"{self.url}/api/v1{path}", data, headers, method=method)
        with _proxyless_opener.open(request, timeout=60) as response:
            return json.loads(response.read() or "null")

    def is_healthy(self):
        try:
            return self.call_api("alice", "GET", "/version")
        except OSError:
            return False


@dataclass
class GiteaRepo:
    """A repository on the server. The methods that simulate user actions match those of `FakeForge`."""

    server: GiteaServer
    name: str
    checkout: Path
    """alice's clone."""
    kind = "gitea"

    @property
    def url(self):
        return f"{self.server.url}/{self.name}.git"

    def build_settings(self, source="hub", extra_toml='allow = ["alice", "bob"]'):
        """Return the Source's table. Its token is in GITEA_TOKEN."""
        return (
            f'[sources.{source}]\ntype = "gitea"\nurl = "{self.server.url}"\nrepos = ["{self.name}"]\n'
            f"poll_seconds = 0.5\n{extra_toml}\n"
        )

    def call_api(self, user, method, path, body=None):
        return self.server.call_api(user, method, f"/repos/{self.name}{path}", body)

    def get_remote_url(self, user="alice"):
        return self.url.replace("://", f"://{user}:{self.server.tokens[user]}@")

    def push_files(self, branch, files, *, start=None):
        """Commit files on top of a branch, or of `start` for a new one, as alice."""
        run_git(self.checkout, "fetch", "-q", self.get_remote_url(), start or branch)
        run_git(self.checkout, "checkout", "-q", "--detach", "FETCH_HEAD")
        commit = commit_files(self.checkout, files)
        run_git(self.checkout, "push", "-q", self.get_remote_url(), f"HEAD:refs/heads/{branch}")
        return commit

    def create_issue(self, title, body="", user="alice"):
        return self.call_api(user, "POST", "/issues", {"title": title, "body": body})["number"]

    def add_comment(self, number, text, user="alice"):
        return self.call_api(user, "POST", f"/issues/{number}/comments", {"body": text})

    def list_desk_comments(self, number):
        """Return the desk's comments."""
        comments = self.call_api("alice", "GET", f"/issues/{number}/comments")
        return [comment["body"] for comment in comments if comment["user"]["login"] == "frontdesk"]

    def list_desk_inline_comments(self, number):
        reviews = [review for review in self._list_desk_review_objects(number) if review["comments_count"]]
        comments_per_review = [
            self.call_api("alice", "GET", f"/pulls/{number}/reviews/{review['id']}/comments") for review in reviews
        ]
        return [
            (comment["path"], comment["position"], comment["body"])
            for comments in comments_per_review
            for comment in comments
        ]

    def list_desk_reviews(self, number):
        return [review["body"] for review in self._list_desk_review_objects(number) if review["body"]]

    def _list_desk_review_objects(self, number):
        reviews = self.call_api("alice", "GET", f"/pulls/{number}/reviews")
        return [review for review in reviews if review["user"]["login"] == "frontdesk"]

    def get_item_url(self, number):
        return self.call_api("alice", "GET", f"/issues/{number}")["html_url"]

    def edit_post(self, number, comment, text, user="alice"):
        path = f"/issues/comments/{comment['id']}" if comment else f"/issues/{number}"
        self.call_api(user, "PATCH", path, {"body": text})

    def add_label(self, number, name, user="alice"):
        label = self.call_api("alice", "POST", "/labels", {"name": name, "color": "#000000"})
        self.call_api(user, "POST", f"/issues/{number}/labels", {"labels": [label["id"]]})

    def assign_user(self, number, login, user="alice"):
        self.call_api(user, "PATCH", f"/issues/{number}", {"assignees": [login]})

    def request_review(self, number, login, user="alice"):
        self.call_api(user, "POST", f"/pulls/{number}/requested_reviewers", {"reviewers": [login]})

    def open_pull(self, branch, title="A change", body="", user="alice"):
        fields = {"head": branch, "base": "main", "title": title, "body": body}
        return self.call_api(user, "POST", "/pulls", fields)["number"]

    def protect_branch(self, rule_name, **rules):
        self.call_api("alice", "POST", "/branch_protections", {"rule_name": rule_name} | rules)

    def attach_file(self, number, name, data):
        """Attach a file to an issue without linking it in the text."""
        body = f'--boundary\r\nContent-Disposition: form-data; name="attachment"; filename="{name}"\r\n\r\n'.encode()
        headers = {
            "Authorization": f"Bearer {self.server.tokens['alice']}",
            "Content-Type": "multipart/form-data; boundary=boundary",
        }
        url = f"{self.server.url}/api/v1/repos/{self.name}/issues/{number}/assets"
        request = urllib.request.Request(url, body + data + b"\r\n--boundary--\r\n", headers)
        _proxyless_opener.open(request, timeout=60).close()

    def close(self, number):
        self.call_api("alice", "PATCH", f"/pulls/{number}", {"state": "closed"})

    def list_pulls(self):
        return self.call_api("alice", "GET", "/pulls?state=all")

    def read_pull(self, number):
        return self.call_api("alice", "GET", f"/pulls/{number}")

    def get_pull_head(self, number):
        return self.read_pull(number)["head"]["sha"]

    def set_commit_status(self, commit, state, description="", context="ci/tests"):
        body = {"state": state, "context": context, "description": description}
        return self.call_api("alice", "POST", f"/statuses/{commit}", body)

    def get_commit_statuses(self, commit):
        statuses = self.call_api("alice", "GET", f"/commits/{commit}/status")["statuses"] or []
        return {status["context"]: status["status"] for status in statuses}

    def submit_review(self, number, event, body="", inline=(), user="alice"):
        """`event` is APPROVED, REQUEST_CHANGES or COMMENT, and `inline` holds (path, line, text)."""
        comments = [{"path": path, "new_position": line, "body": text} for path, line, text in inline]
        review = {"event": event, "body": body, "comments": comments, "commit_id": self.get_pull_head(number)}
        return self.call_api(user, "POST", f"/pulls/{number}/reviews", review)

    def reply_to_review(self, number, text, user="alice"):
        """Reply to the first inline comment through the web UI, since the API has no replies."""
        review = next(
            review for review in self.call_api(user, "GET", f"/pulls/{number}/reviews") if review["comments_count"]
        )
        first = self.call_api(user, "GET", f"/pulls/{number}/reviews/{review['id']}/comments")[0]
        browser = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor())

        def submit_form(path, /, **fields):
            page = browser.open(f"{self.server.url}/user/login").read().decode()
            token = re.search(r"csrfToken: '([^']*)'", page)
            form = urllib.parse.urlencode(fields | {"_csrf": token[1] if token else ""}).encode()
            browser.open(self.server.url + path, form).close()

        submit_form("/user/login", user_name=user, password=PASSWORD)
        location = {"origin": "timeline", "side": "proposed", "path": first["path"], "line": first["position"]}
        path = f"/{self.name}/pulls/{number}/files/reviews/comments"
        submit_form(path, content=text, reply=review["id"], single_review="true", **location)

    def merge(self, number):
        def try_merge():
            try:
                self.call_api("alice", "POST", f"/pulls/{number}/merge", {"Do": "squash"})
            except urllib.error.HTTPError as error:
                # Gitea answers 405 while it is still checking for conflicts.
                assert error.code == 405, error.read()
                return False
            return True

        wait_until(try_merge, interval_seconds=FORGE_POLL_INTERVAL_SECONDS)


@contextmanager
def run_gitea_server(directory):
    """Start Gitea with its data in `directory`, and yield a `GiteaServer`."""
    program, port = install_conda_packages("gitea", "gitea=1.25") / "gitea", find_free_port()
    (directory / "custom/conf").mkdir(parents=True)
    server_key, desk_key = create_ssh_key(directory / "server-key"), create_ssh_key(directory / "desk-key")
    desk_public_key = desk_key.with_suffix(".pub").read_text().strip()
    app_ini = APP_INI_TEMPLATE.format(port=port, server_key=server_key, desk_public_key=desk_public_key)
    (directory / "custom/conf/app.ini").write_text(app_ini)
    environment = {"PATH": os.environ["PATH"], "HOME": str(directory), "GITEA_WORK_DIR": str(directory)}

    def run_gitea(*arguments):
        return subprocess.run([program, *arguments], env=environment, capture_output=True, text=True, check=True).stdout

    run_gitea("migrate")
    tokens = {}
    for user in USERS:
        account = ["--username", user, "--email", f"{user}@example.invalid", "--password", PASSWORD]
        run_gitea("admin", "user", "create", *account, "--must-change-password=false")
        scopes = DESK_SCOPES if user == "frontdesk" else "all"
        output = run_gitea("admin", "user", "generate-access-token", "-u", user, "--scopes", scopes, "--raw")
        tokens[user] = output.split()[-1]
    server = GiteaServer(f"http://127.0.0.1:{port}", tokens, desk_key)
    with (directory / "log.txt").open("w") as log:
        process = subprocess.Popen([program, "web"], env=environment, stdout=log, stderr=log)
    try:
        wait_until(server.is_healthy)
        yield server
    finally:
        process.kill()
        process.wait()


def create_calculator_repo(server, directory):
    """Create a repository with the calculator project, in which add(2, 3) returns -1."""
    created_repo = server.call_api("alice", "POST", "/user/repos", {"name": f"calc-{uuid4().hex[:6]}"})
    repo = GiteaRepo(server, created_repo["full_name"], make_repo(directory / "alice", CALCULATOR_FILES))
    run_git(repo.checkout, "push", "-q", repo.get_remote_url(), "main")
    for user in ("bob", "frontdesk"):
        repo.call_api("alice", "PUT", f"/collaborators/{user}", {"permission": "write"})
    wait_until(lambda: not repo.call_api("alice", "GET", "")["empty"], interval_seconds=FORGE_POLL_INTERVAL_SECONDS)
    return repo


@pytest.fixture(scope="session")
def gitea_server(tmp_path_factory):
    with run_gitea_server(tmp_path_factory.mktemp("gitea")) as server:
        yield server


@pytest.fixture
def gitea(gitea_server, tmp_path, monkeypatch):
    monkeypatch.setenv("GITEA_TOKEN", gitea_server.tokens["frontdesk"])
    return create_calculator_repo(gitea_server, tmp_path)
