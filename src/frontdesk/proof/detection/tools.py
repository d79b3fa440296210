"""Classifies steps by the tool that they run, and tasks by their names."""

import re

from frontdesk.proof.detection.steps import Step

TEST_TASK = re.compile(r"(run[-_]?|unit[-_:]?|py)?tests?([-_:](unit|only|ci))?|unit|check")
LINT_TASK = re.compile(
    r"(test:|check:)?(lint(ers?|ing)?|style|flake8|ruff|mypy|typing|types?|type[-_:]?check(ing)?|check[-_]types)"
    r"(:check)?|(format|fmt)[-_:]check|black|isort|pylint"
)
NODE_RUNNERS = r"jest|vitest|_?mocha|ava|tape?|uvu|jasmine|borp|bnt|qunit|lab"
WORKSPACE_OPTION = re.compile(r" (-r|--recursive|-F|--filter|-ws|--workspaces?|workspaces?)([ =]|$)|^npm .* -w ")

_NODE_TEST_SCRIPT = r"node (-\S+ )*(\./)?(tests?|spec)([/.]\S*)?( |$)"
_TEST_RUNNERS = frozendict(
    {
        "python": r"(pytest|py\.test|unittest|nose2|(django|django-admin) test)( |$)"
        r"|python (\S*/)?(manage\.py test|(run_?tests?|quicktest)\.py)( |$)",
        "node": rf"({NODE_RUNNERS})( |$)|(node|tsx) (.* )?--test( |$)|(bun|react-scripts) test( |$)"
        rf"|{_NODE_TEST_SCRIPT}"
        r"|node .*node_modules/(\.bin/)?(jest|vitest|mocha)\b"
        r"|(turbo|lerna|nx) .*\btest( |$)|(pnpm|npm|yarn)(?=.* (-r|--recursive|-ws|--workspaces|workspaces) ).* test\b",
        "go": r"go test( |$)",
        "rust": r"cargo (\+\S+ )?(test|nextest run)( |$)",
    }
)
_RUNS_NO_TESTS = re.compile(
    r" (--collect-only|--co|--no-run|--list\w*|--version|--help|--watch(All)?|--typecheck\.only|--benchmark-only"
    r"|--codspeed|-u|--update(Snapshot)?|--snapshot-update|-bench\S*|-fuzz\S*)( |$)(?!bdd|tdd|exports|qunit)"
    r"|^vitest (\S+ )?(bench|watch|dev|list|typecheck)\b"
)
_LINTERS = frozendict(
    {
        "python": r"(ruff check|flake8|pylint|mypy|pycodestyle|pyflakes|ty check)( |$)"
        r"|(black|isort|ruff format) (.* )?(--check|--check-only|-c)( |$)",
        "node": r"(eslint|xo|standard|semistandard|oxlint|tsd|jshint|biome (check|lint|ci))( |$)"
        r"|flow check( |$)|((vue-)?tsc|tsgo) (.* )?--noEmit( |$)(?!false)"
        r"|(prettier|oxfmt) (.* )?(-c|--check|-l|--list-different)( |$)",
        "go": r"(go vet|golangci-lint run|staticcheck)( |$)",
        "rust": r"cargo (clippy|fmt .*--check)( |$)",
    }
)
_MODIFIES_FILES = re.compile(r" (--fix\S*|--write|--apply\S*|--watch)( |$)")
_PUBLISHES = re.compile(
    r"(?i)^(twine|scp|rsync|ssh|kubectl|helm|aws|gcloud|gh|np|semantic-release|goreleaser|codecov|coveralls)\b"
    r"|^(git|docker) push|^\S+( run)? (publish|deploy|release|upload)\b|^\S*(publish|deploy)"
)
_UTILITY = re.compile(
    r"(echo|printf|true|false|:|exit|test|\[|set|source|\.|sleep|ls|cat|mkdir|rm|rimraf|del|cp|mv|touch|chmod|git|sed"
    r"|grep|find|cc|c\+\+|gcc|g\+\+|clang\S*|ar|pip|uv|npm|pnpm|yarn|coverage|tsc|prettier|black|isort|ruff|pre-commit"
    r"|\S*lint\S*|size-limit|attw|knip|cspell|codespell|sphinx-build|(nyc|c8) (report|check-coverage))( |$)"
)
_SPECIAL_WORD = re.compile(
    r"(?i)(?<![a-z])(e2e|integration|browsers?|bench\w*|perf\w*|fuzz\w*|stress|slow|nightly|canary|beta|dev|next|main"
    r"|master|head|upstream|downstream|min\w*|lowest|old\w*|legacy|pypy\w*|graalpy|docs?|doctests?|examples?|smoke"
    r"|services|release|publish|deploy|cov|coverage|types?|typing|bun|deno|wasm|dist|prod\w*|random|warnings"
    r"|(?<!ubuntu-)latest|\d+t)(?![a-z])"
)


def is_test_runner(step: Step, language: str | None = None) -> bool:
    """Return whether `step` runs tests with a known runner of `language`, or of any language."""
    patterns = [_TEST_RUNNERS[language]] if language else _TEST_RUNNERS.values()
    return any(re.match(pattern, step.text) for pattern in patterns) and not _RUNS_NO_TESTS.search(step.text)


def is_test_script(step: Step) -> bool:
    """Return whether `step` runs a file in a test directory directly, without a test framework."""
    return bool(re.match(_NODE_TEST_SCRIPT, step.text)) and "--test" not in step.arguments


def is_linter(step: Step, language: str) -> bool:
    """Return whether `step` runs a linter, type checker or formatter of `language` that changes no file."""
    return bool(re.match(_LINTERS[language], step.text)) and not _MODIFIES_FILES.search(step.text)


def is_publishing(step: Step) -> bool:
    return bool(_PUBLISHES.search(step.text))


def may_run_tests(step: Step) -> bool:
    """Return whether `step`, which is part of a test task, is anything but a tool that is known to run no test."""
    if is_test_runner(step) or (WORKSPACE_OPTION.search(step.text) and "test" in step.arguments):
        return True
    is_lint = any(re.match(pattern, step.text) for pattern in _LINTERS.values())
    return not (is_lint or is_publishing(step) or _UTILITY.match(step.text) or _RUNS_NO_TESTS.search(step.text))


def count_special_words(name: str) -> int:
    """Count the words in the name of a job or task that suggest it is not the project's ordinary test suite."""
    return len(_SPECIAL_WORD.findall(re.sub(r"^main\.ya?ml", "", name)))
