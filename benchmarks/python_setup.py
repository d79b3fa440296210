"""Measures the detected Python setup, cold and warm, beside the same installation with pip. Needs a package index."""

import asyncio
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.figures import Figure, run_benchmark
from frontdesk.core.home import Home
from frontdesk.core.settings.repos import RepoSettings
from frontdesk.git.mirror import Mirror, get_no_credential
from frontdesk.proof.base_settings import load_base_configuration
from frontdesk.proof.setup_resolver import SetupResolver
from frontdesk.sandbox.provider import LocalSandboxProvider
from tests.support.repos import make_repo

PROJECT_FILES = {
    "pyproject.toml": """[project]
name = "shop"
version = "1"
requires-python = ">=3.10"
dependencies = ["flask", "requests", "sqlalchemy"]
optional-dependencies.test = ["pytest"]

[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
""",
    "src/shop/__init__.py": "",
    "tests/test_shop.py": "import shop\n\n\ndef test_name():\n    assert shop.__name__ == 'shop'\n",
}
PIP_SETUP = "python3 -m venv .venv && .venv/bin/python -m pip install -q -e '.[test]' pytest"


async def measure_setup_seconds(home_directory, settings, *, expect_cached):
    """Return the time to detect the commands and to build or find the setup."""
    home_directory.mkdir(exist_ok=True)
    home = Home(home_directory)
    mirror = Mirror(home, settings.url, get_no_credential)
    commit = (await mirror.fetch(["HEAD"]))["HEAD"]
    started_at = time.perf_counter()
    base = await load_base_configuration(mirror, commit, settings)
    setup = await SetupResolver(mirror, LocalSandboxProvider(home), base).resolve_setup(commit)
    seconds = time.perf_counter() - started_at
    assert setup.is_cached == expect_cached
    assert list(setup.directory.glob("tree/.venv/lib/*/site-packages/flask"))
    return seconds


async def collect_figures(directory, round_count):
    url = str(make_repo(directory / "shop", PROJECT_FILES))
    detected, with_pip = RepoSettings(url=url), RepoSettings(url=url, setup=PIP_SETUP)
    rounds = [
        (
            await measure_setup_seconds(directory / f"pip-{index}", with_pip, expect_cached=False),
            await measure_setup_seconds(directory / f"uv-{index}", detected, expect_cached=False),
            await measure_setup_seconds(directory / f"uv-{index}", detected, expect_cached=True),
        )
        for index in range(round_count)
    ]
    pip_seconds, cold_seconds, warm_seconds = map(statistics.median, zip(*rounds, strict=True))
    method = (
        "A package with Flask, Requests, SQLAlchemy and pytest, from the machine's package index. The time covers "
        "detection, the sandbox, downloads with an empty cache, bytecode compilation and the snapshot. "
        f"pip and uv alternate. Median of {round_count}."
    )
    return [
        Figure(
            "Cold setup",
            f"{cold_seconds:.1f} s ({cold_seconds / pip_seconds:.2f} of pip's time)",
            method,
            peer=f"venv and pip: {pip_seconds:.1f} s",
            target="at most a third",
            is_met=cold_seconds <= pip_seconds / 3,
        ),
        Figure("Warm setup", f"{warm_seconds:.2f} s", method, target="under 1 s", is_met=warm_seconds < 1),
    ]


def measure_figures(options):
    with tempfile.TemporaryDirectory() as directory:
        return asyncio.run(collect_figures(Path(directory), 1 if options.quick else 3))


if __name__ == "__main__":
    run_benchmark(measure_figures)
