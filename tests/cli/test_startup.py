"""Guards the start-up cost by what a command imports, which does not depend on the machine's load."""

import re
import subprocess
import sys
from collections import Counter

import pytest
from typer.testing import CliRunner

from frontdesk.cli.main import build_cli
from frontdesk.core.events import EVENT_TYPES_BY_KIND
from frontdesk.store.schema import metadata
from frontdesk.testing.model import make_finish_turn
from tests.support.cli import write_settings

LIST_MODULES_SCRIPT = """
import atexit, sys
from frontdesk.cli.main import main
atexit.register(lambda: print("\\nMODULES", *sys.modules))
main()
"""
LIST_PROCESSES_SCRIPT = """
import os, sys
from frontdesk.cli.main import main
sys.addaudithook(lambda event, values: event == "subprocess.Popen" and os.write(1, f"PROCESS {values[0]}\\n".encode()))
main()
"""
SERVER_MODULES = {"aiohttp.web", "alembic", "fastapi", "httpx", "httpx2", "psycopg", "starlette", "temporalio"}


def run_python(script, *arguments, cwd=None):
    process = subprocess.run([sys.executable, "-c", script, *arguments], cwd=cwd, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


def list_imported_modules(*arguments, cwd=None):
    return set(run_python(LIST_MODULES_SCRIPT, *arguments, cwd=cwd).rpartition("MODULES")[2].split())


def run_with_lazy_imports(script, cwd=None):
    prefix = "from frontdesk.utils.lazy_imports import enable_lazy_imports; enable_lazy_imports()\n"
    return run_python(prefix + script, cwd=cwd)


def test_help_imports_no_database_validation_or_markdown_library():
    modules = list_imported_modules("--help")
    assert "typer" in modules
    assert not modules & (SERVER_MODULES | {"asyncio", "markdown_it", "pydantic", "pygments", "rich", "sqlalchemy"})


def test_root_help_equals_that_of_the_complete_application():
    output, expected = (CliRunner().invoke(app, ["--help"]).output for app in (build_cli("--help"), build_cli()))
    assert "List Tickets" in output and output == expected


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--help"], "Inspect: tickets List Tickets, the newest last. show"),
        (["eval", "--help"], "Commands: router Score the Router on labelled messages: accuracy per action,"),
    ],
)
def test_help_lists_whole_summaries_in_sections(arguments, expected):
    output = " ".join(CliRunner().invoke(build_cli(), arguments).output.split())
    assert expected in output and not re.search(r"[a-z,]\.\.\. ", output)


def test_commands_import_only_the_modules_that_they_use(home, repo, model):
    write_settings(home, model)
    model.set_script([make_finish_turn("It subtracts.", "answer")])
    unused_modules = SERVER_MODULES | {"frontdesk.cli.evals", "frontdesk.router", "prompt_toolkit", "yaml"}
    run_modules = list_imported_modules("run", "What does add do?", cwd=repo)
    assert "frontdesk.worker.loop" in run_modules
    assert not run_modules & (unused_modules | {"frontdesk.proof.runners", "frontdesk.worker.verifier.agent"})
    for arguments in (["tickets"], ["show", "1"]):
        modules = list_imported_modules(*arguments)
        assert "frontdesk.store.tickets" in modules
        assert not modules & (unused_modules | {"aiohttp", "frontdesk.execution", "frontdesk.sandbox", "rich.table"})


def test_second_run_loads_no_price_list(home, repo, model):
    home.settings_file.write_text(
        f'[providers.local]\npreset = "openai"\napi = "openai"\nbase_url = "{model.url}"\n'
        '[roles]\npatch = ["local/gpt-4.1"]\n'
    )
    model.set_script([make_finish_turn("It subtracts.", "answer")] * 2)
    runs = [list_imported_modules("run", "What does add do?", cwd=repo) for _ in range(2)]
    assert ["genai_prices" in modules for modules in runs] == [True, False]
    assert "email.parser" not in runs[1]


def test_answered_run_starts_few_host_processes(home, repo, model):
    write_settings(home, model)
    model.set_script([make_finish_turn("It subtracts.", "answer")])
    output = run_python(LIST_PROCESSES_SCRIPT, "run", "What does add do?", cwd=repo)
    programs = Counter(re.findall(r"(?m)^PROCESS .*?(\w+)$", output))
    assert 0 < programs["git"] <= 16 and programs["bwrap"] <= 2, programs


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("from frontdesk.core.events import EVENT_TYPES_BY_KIND as names", EVENT_TYPES_BY_KIND),
        ("from frontdesk.store.schema import metadata; names = metadata.tables", metadata.tables),
    ],
    ids=["events", "tables"],
)
def test_registry_is_complete_when_imports_are_lazy(script, expected):
    assert set(run_with_lazy_imports(f"{script}\nprint(*names)").split()) == set(expected)


def test_plugin_keeps_its_lazy_imports_and_its_eager_imports(tmp_path):
    (tmp_path / "side_effect.py").write_text("print('imported')")
    (tmp_path / "plugin.py").write_text("import side_effect\nlazy import missing_dependency\nNAME = 'loaded'")
    script = """
from importlib.metadata import EntryPoint
from frontdesk.utils.lazy_imports import load_entry_point
print(load_entry_point(EntryPoint("plugin", "plugin:NAME", "frontdesk.models")))
"""
    assert run_with_lazy_imports(script, cwd=tmp_path).split() == ["imported", "loaded"]
