"""The commands that are detected from CI workflows, task runners and manifests."""

import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from frontdesk.core.settings.repos import RepoSettings
from frontdesk.proof.detected_settings import fill_detected_settings
from frontdesk.proof.detection import detect_commands, list_detection_inputs

UNITTEST, PYTEST = "import unittest\n", "def test_a(): pass\n"
UV = "uv venv -q && uv pip install -q"
RUN_PYTEST = ".venv/bin/python -m pytest -q --junitxml=/tmp/junit.xml"
NPM_INSTALL = "npm install --no-audit --no-fund --no-package-lock"
WORKFLOW = ".github/workflows/ci.yml"
PACKAGE = {"pyproject.toml": "[project]\nname = 'shop'\n", "tests/test_a.py": PYTEST}


def build_package_json(manifest=None, **scripts):
    return json.dumps({"scripts": scripts, "devDependencies": {"jest": "1"}} | (manifest or {}))


def build_workflow(*commands, trigger="push", **job):
    steps = [{"run": command} if isinstance(command, str) else command for command in commands]
    return json.dumps({"on": trigger, "jobs": {"tests": {"steps": steps, **job}}})


def read_inputs(files):
    return {name: files[name].encode() for name in list_detection_inputs(files)}


def detect(files):
    return detect_commands(files, read_inputs(files))


NPM = build_package_json(test="jest")
TOX = """[tox]\r
envlist = py{311-312}-django{52,main}, flake8\r
[base]\r
deps = six\r
[testenv]\r
extras = yaml\r
setenv = DJANGO_SETTINGS_MODULE = tests.settings\r
deps =\r
  {[base]deps}\r
  django52: Django>=5.2,<6  # LTS\r
  djangomain: https://example.test/django.zip\r
  !py312: tomli\r
commands = coverage run --source shop -m django test {posargs:tests}\r
[testenv:flake8]\r
deps = flake8-bugbear\r
commands = flake8 shop\r
"""
NOX = """import nox
@nox.session(python=["3.12"])
def tests(session):
    session.install("-e", ".[yaml]", "freezegun")
    session.run("pytest", "--cov", "tests", "-m", "not slow", *session.posargs)
@nox.session
def release(session):
    session.run("twine", "upload")
"""
GITLAB = """.base:
  variables: {TZ: UTC}
  before_script: [pip install six]
deploy:
  environment: production
  script: [pytest smoke]
unit:
  extends: .base
  script: [pytest -x tests/unit]
"""


@pytest.mark.parametrize(
    ("files", "setup", "check"),
    [
        ({"README.md": ""}, "", ""),
        ({"test_a.py": UNITTEST}, "", "python3 -m unittest discover -q"),
        ({"tests/test_a.py": UNITTEST}, "", "python3 -m unittest discover -q -s tests"),
        ({"requirements.txt": "x", "test_a.py": PYTEST}, f"{UV} -r requirements.txt pytest", RUN_PYTEST),
        (
            {"pyproject.toml": "\ufeff[project.optional-dependencies]\r\ntest = ['x']\r\n", "tests/test_a.py": PYTEST},
            f"{UV} -e '.[test]' pytest",
            RUN_PYTEST,
        ),
        (
            {"tests/requirements.txt": "x", "tests/test_a.py": PYTEST},
            f"{UV} -r tests/requirements.txt pytest",
            RUN_PYTEST,
        ),
        (
            {"pyproject.toml": "[dependency-groups]\ndev=['x']", "test_a.py": PYTEST},
            f"{UV} --group dev pytest",
            RUN_PYTEST,
        ),
        (
            {"pyproject.toml": "[tool.poetry.group.dev.dependencies]\nx = '^1'\ny = {path = 'y'}", "test_a.py": PYTEST},
            f"{UV} x -e . pytest",
            RUN_PYTEST,
        ),
        (
            {"requirements.txt": "", "manage.py": "", "shop/tests.py": UNITTEST},
            f"{UV} -r requirements.txt",
            ".venv/bin/python manage.py test",
        ),
        ({"package.json": NPM, "package-lock.json": ""}, "npm ci --no-audit --no-fund", "npm test"),
        ({"package.json": "[broken"}, "", ""),
        (
            {"Cargo.toml": "[package]"},
            "cargo fetch && (cargo test --no-run || true)",
            "cargo test --offline --no-fail-fast",
        ),
        ({"go.mod": "", "go.sum": ""}, "go mod download && (go test -cover -exec=true ./... || true)", "go test ./..."),
        (
            {"go.work": "use (\n\t./a\n\t./b\n)\n", "a/go.mod": ""},
            "go mod download && (go test -cover -exec=true ./a/... ./b/... || true)",
            "go test ./a/... ./b/...",
        ),
        ({"Makefile": "test: a.c\n\t$(CC) a.c\n\t./a.out\n", "a.c": ""}, "", "make test"),
        ({"justfile": "test *args:\n    bats {{args}} tests\n"}, "", "just test"),
        (
            {"api/requirements.txt": "", "api/test_a.py": PYTEST, "web/package.json": NPM, "web/package-lock.json": ""},
            f"(cd api && {UV} -r requirements.txt pytest) && (cd web && npm ci --no-audit --no-fund)",
            {"api/**": f"cd api && {RUN_PYTEST}", "web/**": "cd web && npm test"},
        ),
    ],
)
def test_manifests_yield_setup_and_check(files, setup, check):
    detected = detect(files)
    assert (detected.setup, detected.check) == (setup, check)


@pytest.mark.parametrize(
    ("files", "setup", "check", "origin"),
    [
        (
            {
                WORKFLOW: build_workflow(
                    "python -m pip install -U pip six .[yaml]", "pytest -xv --cov shop tests | tee a"
                )
            },
            f"{UV} six -e '.[yaml]' pytest",
            f"{RUN_PYTEST} tests",
            WORKFLOW,
        ),
        (
            {
                WORKFLOW: build_workflow("tox -e ${{ matrix.env }}", strategy={"matrix": {"env": ["py"]}}),
                "tox.ini": TOX,
            },
            f"{UV} six 'Django>=5.2,<6' -e '.[yaml]'",
            "DJANGO_SETTINGS_MODULE=tests.settings .venv/bin/python -m django test tests",
            f"{WORKFLOW}, tox.ini",
        ),
        (
            {"tox.toml": "[env_run_base]\ndeps = ['six']\ncommands = [['pytest', {replace = 'posargs'}, 'tests']]"},
            f"{UV} six -e . pytest",
            f"{RUN_PYTEST} tests",
            "tox.toml",
        ),
        ({"noxfile.py": NOX}, f"{UV} freezegun -e '.[yaml]' pytest", f"{RUN_PYTEST} -m 'not slow'", "noxfile.py"),
        ({".gitlab-ci.yml": GITLAB}, f"{UV} six pytest", f"TZ=UTC {RUN_PYTEST} tests/unit", ".gitlab-ci.yml"),
        (
            {"Makefile": "PY ?= python3\ndeps:\n\tpip install six\ntest: deps\n\t@env -i $(PY) runtests.py\n"},
            f"{UV} six",
            ".venv/bin/python runtests.py",
            "Makefile",
        ),
        (
            {WORKFLOW: build_workflow("scripts/test"), "scripts/test": "#!/bin/sh\nP=''\n${P}pytest tests $@\n"},
            "uv venv -q --system-site-packages && uv pip install -q pytest",
            f"{RUN_PYTEST} tests",
            f"{WORKFLOW}, scripts/test",
        ),
        (
            {".devcontainer.json": '{// A comment\n"postCreateCommand": "pip install six",}'},
            f"{UV} six pytest",
            RUN_PYTEST,
            "tests/test_a.py",
        ),
        (
            {
                ".github/workflows/copilot-setup-steps.yml": build_workflow(
                    "pip install six", trigger="workflow_dispatch"
                )
            },
            f"{UV} six pytest",
            RUN_PYTEST,
            "tests/test_a.py",
        ),
    ],
)
def test_python_commands_follow_ci_and_task_runners(files, setup, check, origin):
    detected = detect(PACKAGE | files)
    assert (detected.setup, detected.check, detected.origins["check"]) == (setup, check, origin)


def test_workflow_yields_linux_combination_with_its_directory_and_variables():
    workflow = build_workflow(
        {"run": "pytest windows_only", "if": "runner.os == 'Windows'"},
        {"run": "pytest ${{ matrix.paths }}", "env": {"MODE": "${{ matrix.mode || 'fast' }}", "A": "${{ secrets.A }}"}},
        strategy={"matrix": {"include": [{"os": "macos-15", "paths": "a"}, {"os": "ubuntu-latest", "paths": "b"}]}},
        defaults={"run": {"working-directory": "./api"}},
        **{"runs-on": "${{ matrix.os }}"},
    )
    files = {WORKFLOW: workflow, "api/requirements.txt": "", "api/test_a.py": PYTEST}
    assert detect(files).check == {"api/**": f"cd api && MODE=fast {RUN_PYTEST} b"}


@pytest.mark.parametrize(
    ("lock_file", "manifest", "expected"),
    [
        ("uv.lock", "[dependency-groups]\nci = ['pytest']", "uv sync --frozen --group=ci"),
        ("uv.lock", "[tool.uv.workspace]\nmembers = ['*']", "uv sync --frozen --all-packages"),
        (
            "poetry.lock",
            "[tool.poetry.group.test.dependencies]\npytest = '*'",
            "uv venv -q && uvx poetry install --no-interaction --compile --with=test",
        ),
        (
            "pdm.lock",
            "[tool.pdm.dev-dependencies]\ntest = ['pytest']",
            "uv venv -q && uvx '--with=hishel<2' pdm sync --group=test",
        ),
    ],
)
def test_python_setup_installs_only_from_lock_file(lock_file, manifest, expected):
    files = {lock_file: 'name = "pytest"', "pyproject.toml": manifest, "test_a.py": PYTEST}
    assert detect(files | {WORKFLOW: build_workflow("pip install -U pytest", "pytest")}).setup == expected


@pytest.mark.parametrize(
    ("files", "declared", "package", "install"),
    [
        ({"pnpm-lock.yaml": ""}, "pnpm@10.28.0+sha512.0f", "pnpm@10.28.0", "pnpm install --frozen-lockfile"),
        ({"pnpm-lock.yaml": "lockfileVersion: '6.0'"}, "$(x)", "pnpm@8", "pnpm install --frozen-lockfile"),
        ({"yarn.lock": "# yarn lockfile v1"}, "", "yarn@1", "yarn install --frozen-lockfile"),
        ({"yarn.lock": "__metadata:\n  version: 6"}, "", "@yarnpkg/cli-dist@3", "yarn install --immutable"),
        ({"yarn.lock": "", ".yarnrc.yml": "yarnPath: a.cjs"}, "yarn@4.4.1", "yarn@1", "yarn install --immutable"),
        ({"bun.lock": ""}, "", "--allow-scripts=bun bun@1", "bun install --frozen-lockfile"),
    ],
)
def test_node_setup_installs_package_manager_of_lock_file(files, declared, package, install):
    setup = detect(files | {"package.json": build_package_json({"packageManager": declared})}).setup
    assert setup.startswith(f"npm install -g --prefix ~/.local {package} && ")
    assert setup.endswith(install)


@pytest.mark.parametrize(
    ("scripts", "check", "lint"),
    [
        ({"test": "xo && mocha && node test/cli.js"}, "npx mocha && node test/cli.js", "npx xo"),
        ({"test": "xo && c8 ava && tsd"}, "npx ava", "npx xo && npx tsd"),
        ({"pretest": "eslint .", "test": "node test.js", "posttest": "npm audit"}, "node test.js", "npx eslint ."),
        ({"test": "npm run build && jest --bail", "build": "tsc"}, "npm run build && npx jest", ""),
        (
            {"test": "run-s test:*", "test:a": "tsc --noEmit", "test:b": "mocha 'a/*'"},
            "npx mocha 'a/*'",
            "npx tsc --noEmit",
        ),
        ({"test": "cross-env TZ=UTC jest", "lint": "eslint --fix ."}, "npm test", ""),
        (
            {"test": "run-s test:*", "test:coverage": "bnt --coverage 100", "test:license": "node test/license.js"},
            "npx bnt && node test/license.js",
            "",
        ),
        (
            {"test": "jest --bail && npm run build && jest -c bundle.js", "build": "tsup"},
            "npx jest && npm run build && npx jest -c bundle.js",
            "",
        ),
        (
            {"test": "oxfmt --check . && tsgo --noEmit && flow check && jest"},
            "npx jest",
            "npx oxfmt --check . && npx tsgo --noEmit && npx flow check",
        ),
        ({"test": "nyc --require ts-node/register mocha"}, "npm test", ""),
    ],
)
def test_package_scripts_are_split_into_check_and_lint(scripts, check, lint):
    detected = detect({"package.json": build_package_json(**scripts)})
    assert (detected.check, detected.lint) == (check, lint)


def test_workspace_is_installed_once_and_tests_its_members():
    detected = detect({"package.json": build_package_json({"workspaces": ["a"]}), "a/package.json": NPM})
    assert (detected.setup, detected.check) == (NPM_INSTALL, "npm test --workspaces --if-present")


def test_check_builds_first_when_tests_import_build_output():
    files = {"package.json": build_package_json(test="jest", build="tsc"), "test/a.js": "require('../dist/a')"}
    assert detect(files).check == "npm run build && npx jest"


@pytest.mark.parametrize(
    "files",
    [
        {"Makefile": "all:\ntest: all\n"},
        {"Makefile": "test:\n\t@echo TODO\ncheck:\n\tflake8 .\n"},
        {"Makefile": "test:\n\t./run\n\ttwine upload dist/*\n"},
        {"package.json": build_package_json(test='echo "Error: no test specified" && exit 1')},
        {"package.json": build_package_json(test="eslint . && tsc")},
        {"package.json": build_package_json(test="npm test")},
        {"package.json": build_package_json(), WORKFLOW: build_workflow("npx vitest bench", "npm publish")},
        {"setup.py": "", WORKFLOW: build_workflow("pytest --collect-only")},
        {"setup.py": "", WORKFLOW: build_workflow("pytest smoke", environment="production")},
        {"setup.py": "", WORKFLOW: build_workflow("pytest smoke", trigger={"push": {"tags": ["v*"]}})},
    ],
)
def test_no_check_is_detected_when_commands_publish_or_test_nothing(files):
    assert detect(files).check == ""


def test_make_recipe_takes_precedence_over_meson():
    files = {"meson.build": "", "tests.c": ""}
    assert detect(files).check.startswith("meson setup")
    assert detect(files | {"Makefile": "test: tests.c\n\tcc -o $@ tests.c\n\t./$@\n"}).check == "make test"


def test_formatter_is_detected_when_tox_environment_has_its_name():
    tox = "[tox]\nenvlist = black, py313\n[testenv]\ncommands = pytest\n[testenv:black]\ncommands = black --check .\n"
    assert detect(PACKAGE | {"tox.ini": tox}).lint == ".venv/bin/black --check ."


def test_ctest_takes_precedence_over_makefile():
    text = 'option(SHOP_BUILD_TESTS "" OFF)\noption(SHOP_WITHOUT_TESTS "" OFF)\nenable_testing()'
    check = detect({"CMakeLists.txt": text, "Makefile": "test:\n\t./demo\n"}).check
    assert check.startswith("cmake -S . -B /tmp/cmake-build -DSHOP_BUILD_TESTS=ON && ")
    assert check.endswith("--no-tests=error")


@pytest.mark.parametrize(("manifest", "program"), [("pom.xml", "mvn -B -o"), ("build.gradle.kts", "gradle")])
def test_java_check_has_junit_reports(manifest, program):
    detected = detect({manifest: "", "src/test/java/ATest.java": ""})
    assert detected.check.startswith(program)
    assert detected.junit.endswith("*.xml")


def test_lint_setup_succeeds_when_no_linter_can_be_installed(tmp_path):
    detected = detect(PACKAGE | {"tox.ini": TOX, ".pre-commit-config.yaml": ""})
    assert detected.lint == "DJANGO_SETTINGS_MODULE=tests.settings .venv/bin/flake8 shop && pre-commit run --all-files"
    assert "flake8-bugbear" in detected.lint_setup
    assert subprocess.run(["/bin/sh", "-c", detected.lint_setup], cwd=tmp_path, env={"PATH": ""}).returncode == 0


def test_configured_setup_is_kept_and_gets_only_linters_that_it_installs():
    files = {"package.json": build_package_json(lint="eslint ."), ".pre-commit-config.yaml": ""}
    detected = fill_detected_settings(RepoSettings(url="x", setup="npm ci"), files, read_inputs(files))
    assert (detected.repo_settings.setup, detected.repo_settings.lint) == ("npm ci", "npx eslint .")


def test_detection_imports_no_parser_when_repository_has_no_configuration():
    code = (
        "import sys; from frontdesk.proof.detection import detect_commands\n"
        "assert detect_commands(['test_a.py'], {'test_a.py': b'import unittest'}).check\n"
        "assert not {'yaml', 'tree_sitter', 'json5', 'bracex', 'nodesemver'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "files",
    [
        {WORKFLOW: "[" * 100_000},
        {WORKFLOW: build_workflow("(" * 5000 + "pytest" + ")" * 5000)},
        {"package.json": build_package_json(test="npm test; " * 50)},
        {"Makefile": "A = $(A) $(A) $(A)\ntest: test\n\tmake test $(A)\n"},
        {"tox.ini": "[tox]\nenvlist = py{1-99999999}\n[testenv]\ncommands = {[testenv]commands}"},
    ],
)
def test_detection_falls_back_to_manifests_when_files_are_cyclic_or_deeply_nested(files):
    assert detect(PACKAGE | files).check == RUN_PYTEST


KEYS = st.sampled_from(
    [
        "on",
        "jobs",
        "steps",
        "run",
        "env",
        "if",
        "strategy",
        "matrix",
        "include",
        "with",
        "scripts",
        "test",
        "script",
        "extends",
    ]
)
WORDS = st.sampled_from(
    [
        "push",
        "npm",
        "run",
        "test",
        "uv",
        "tox",
        "-e",
        "python",
        "-m",
        "pip",
        "install",
        ".",
        "cd",
        "bash",
        "&&",
        "${{",
        "}}",
        "$A",
        "'",
        "poe",
        "make",
    ]
)
DOCUMENTS = st.recursive(
    st.lists(WORDS, max_size=5).map(" ".join) | st.integers() | st.none(),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(KEYS, values, max_size=4),
    max_leaves=10,
)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(DOCUMENTS, st.lists(WORDS, max_size=6).map(" ".join))
def test_detected_commands_are_valid_shell_for_any_configuration(document, script):
    files = dict.fromkeys(["package.json", ".gitlab-ci.yml", ".devcontainer.json"], json.dumps(document))
    detected = detect(PACKAGE | files | {WORKFLOW: build_workflow(script, document, strategy=document)})
    assert subprocess.run(["bash", "-n", "-c", detected.setup]).returncode == 0
