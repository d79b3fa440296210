"""Fixtures and Hypothesis settings that all tests share."""

import gc
import os
import shutil
import sys
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from frontdesk.core.home import Home
from frontdesk.proof.check_suite import CheckSuite
from frontdesk.store.database import Store
from frontdesk.store.sqlite import SqliteBackend
from frontdesk.testing.model import ScriptedModel
from tests.support.cli import FORK_SERVER_ENV, run_fork_server
from tests.support.repetitions import repeat_cases_once
from tests.support.repos import CALCULATOR_FILES, make_repo
from tests.support.servers import PASSWORD, PASSWORD_ENV, PostgresServer
from tests.support.workspaces import WorkspaceHarness
lazy from frontdesk.store.postgres import PostgresBackend

pytest_plugins = ["tests.support.clocks", "tests.support.forge_fixtures", "tests.support.gitea"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=50, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

PRESERVED_VARIABLES = {"PATH", "HOME", "LANG", "TMPDIR", "PYENV_ROOT", "CARGO_HOME", "RUSTUP_HOME", "NVM_DIR"}
# The last four let a test install a program from a package registry.
PRESERVED_VARIABLE_PREFIXES = ("PYTEST_", "FRONTDESK_TEST_", "SSL_CERT_", "NODE_EXTRA_CA", "REQUESTS_CA", "HF_HUB_")
# A version manager's shim starts a dozen processes before Python, and a Proof starts Python about ten times.
if any(entry.endswith("/shims") and shutil.which("python3", path=entry) for entry in os.get_exec_path()):
    os.environ["PATH"] = f"{sys.base_prefix}/bin:{os.environ['PATH']}"
MULTI_DATABASE_TEST_GLOBS = ("store/*", "engine/*", "web/test_pages.py")
FULL_PROOF_TEST_GLOBS = ("e2e/*", "test_comparison.py", "test_shortcuts.py", "test_verdicts.py")
"""The tests whose Proofs repeat their demonstrating tests as often as in production."""


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep modules and test items, which live as long as the process, out of garbage collection."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def delete_machine_variables(monkeypatch):
    for name in list(os.environ):
        if name not in PRESERVED_VARIABLES and not name.startswith(PRESERVED_VARIABLE_PREFIXES):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def fork_server_socket():
    with ExitStack() as stack:
        with pytest.MonkeyPatch.context() as monkeypatch:
            delete_machine_variables(monkeypatch)
            socket_path = stack.enter_context(run_fork_server())
        yield socket_path


@pytest.fixture
def single_repetition(monkeypatch):
    """Have Proofs in this process repeat their demonstrating tests once."""
    monkeypatch.setattr(CheckSuite, "repeat_cases", repeat_cases_once)


@pytest.fixture(autouse=True)
def shorten_proofs(request):
    if not any(map(request.path.match, FULL_PROOF_TEST_GLOBS)):
        request.getfixturevalue("single_repetition")


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path, fork_server_socket):
    """Isolate each test from the machine's keys, proxies, git configuration and desk."""
    delete_machine_variables(monkeypatch)
    monkeypatch.setenv(FORK_SERVER_ENV, fork_server_socket)
    monkeypatch.setenv("FRONTDESK_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home").mkdir(exist_ok=True)
    return Home(tmp_path / "home")


def pytest_generate_tests(metafunc):
    if "database_url" in metafunc.fixturenames and any(map(metafunc.definition.path.match, MULTI_DATABASE_TEST_GLOBS)):
        backends = ["sqlite", pytest.param("postgres", marks=pytest.mark.cluster)]
        metafunc.parametrize("database_url", backends, indirect=True)


@pytest.fixture(scope="session")
def postgres():
    with PostgresServer() as server:
        yield server


@pytest.fixture
def database_url(request, monkeypatch):
    """The URL of a new PostgreSQL database, or None for SQLite."""
    if getattr(request, "param", "sqlite") == "sqlite":
        return None
    monkeypatch.setenv(PASSWORD_ENV, PASSWORD)
    return request.getfixturevalue("postgres").create_database()


@pytest.fixture
def connect(home, database_url):
    """A factory of backends that all connect to the test's database."""
    if database_url:
        return lambda: PostgresBackend(database_url, PASSWORD)
    return lambda: SqliteBackend(home.database_file)


@pytest.fixture
def store(connect):
    store = Store(connect())
    yield store
    store.close()


@pytest.fixture
def workspace_harness(home, store):
    return WorkspaceHarness(home, store)


@pytest.fixture
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture
def repo(tmp_path):
    """A repository with a bug: `add(2, 3)` returns -1."""
    return make_repo(tmp_path / "calculator", CALCULATOR_FILES)
