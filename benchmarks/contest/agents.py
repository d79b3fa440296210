"""Installs and starts each agent, and maps the scripted actions to its tools."""

import asyncio
import json
import platform
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import ClassVar

import aiohttp

from tests.support.desk import TOKEN, ReplyReceiver, build_webhook_settings
from tests.support.programs import TOOLS_DIRECTORY, ensure_installed, find_free_port, install_npm_packages
from tests.support.waiting import async_wait_until

LAUNCHER_DIRECTORY = Path(__file__).parent
# Real names, so that each agent loads its price list and prices every call, as it does for its users.
MODELS = {"openai": "gpt-4.1", "responses": "gpt-4.1", "anthropic": "claude-sonnet-4-5"}
RELEASE_COMMIT = "78796c6"
_SETTLE_SECONDS = 0.3


class Agent:
    """Base class for an agent. By default it runs from its own virtual environment."""

    name: str
    package: str
    env: ClassVar = {}

    def __init__(self, directory, repo):
        self.directory, self.repo = directory, repo
        directory.mkdir()

    def build_final_calls(self, script):
        """Return the tool calls that end a run of `script`."""
        return ()

    @classmethod
    def install(cls):
        def create_environment(directory):
            cls._create_virtual_environment()
            cls._pip_install(cls.package)

        ensure_installed(cls._get_environment_directory().name, create_environment)

    @classmethod
    def _get_environment_directory(cls):
        return TOOLS_DIRECTORY / f"peers-{cls.name.lower().replace(' ', '-')}"

    @classmethod
    def _create_virtual_environment(cls):
        subprocess.run(["uv", "venv", "-q", "--python", sys.executable, cls._get_environment_directory()], check=True)

    @classmethod
    def _pip_install(cls, *arguments):
        # Copies, so that no environment shares its libraries' pages with another.
        command = ["uv", "pip", "install", "-q", "--compile-bytecode", "--link-mode=copy"]
        subprocess.run([*command, "--python", cls._get_environment_directory(), *arguments], check=True)

    def _get_program_path(self, program):
        return self._get_environment_directory() / "bin" / program

    async def _start_process(self, tree, program, *arguments):
        env = {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": str(self.directory), "LANG": "C.UTF-8"} | self.env
        command = tree.wrap_command(self._get_program_path(program), *map(str, arguments))
        with (self.directory / "log").open("w") as log:
            return await asyncio.create_subprocess_exec(
                *command, cwd=self.repo, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    async def run_process(self, tree, *command):
        await self._wait_for_success(await self._start_process(tree, *command))

    async def _wait_for_success(self, process):
        if await process.wait():
            raise RuntimeError(f"{self.name} failed:\n{(self.directory / 'log').read_text()[-3000:]}")


class MiniSweAgent(Agent):
    name = "mini-swe-agent"
    package = "mini-swe-agent==2.4.6"
    env: ClassVar = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "MSWEA_COST_TRACKING": "ignore_errors"}

    def build_final_calls(self, script):
        return (("bash", {"command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"}),)

    def build_shell_call(self, command):
        return "bash", {"command": command}

    async def run(self, tree, url, script):
        await self.run_process(
            tree, "python", LAUNCHER_DIRECTORY / "run_mini.py", url, MODELS[script.api], script.workers
        )


class DeepSeekHarnessAgent(Agent):
    name = "DeepSeek Harness"
    package = "deepseek-harness-sdk==0.2.1rc2"
    env: ClassVar = {"DSH_TELEMETRY_DISABLED": "1"}

    def build_shell_call(self, command):
        return "bash", {"command": command, "description": "Read"}

    async def run(self, tree, url, script):
        await self.run_process(
            tree, "python", LAUNCHER_DIRECTORY / "run_harness.py", url.removesuffix("/v1"), self.directory
        )


class CodexAgent(Agent):
    name = "Codex"
    package = "@openai/codex@0.182.0"

    @classmethod
    def install(cls):
        install_npm_packages(cls._get_environment_directory().name, cls.package)

    def build_shell_call(self, command):
        # By default Codex starts a login shell, which Frontdesk does not.
        return "exec_command", {"cmd": command, "login": False}

    async def run(self, tree, url, script):
        codex_home = self.directory / ".codex"
        codex_home.mkdir(exist_ok=True)
        (codex_home / "config.toml").write_text(
            f'model = "{MODELS[script.api]}"\nmodel_provider = "scripted"\ncheck_for_update_on_startup = false\n'
            f'[model_providers.scripted]\nname = "scripted"\nbase_url = "{url}"\nwire_api = "responses"\n'
            "[analytics]\nenabled = false\n[features]\nplugins = false\n"
        )
        await self.run_process(tree, "codex", "exec", "--sandbox", "workspace-write", "Job 0: what do the files hold?")

    def _get_program_path(self, program):
        """Return the native binary, so that the Node.js launcher is not counted."""
        vendor_pattern = f"node_modules/@openai/codex-*/vendor/{platform.machine()}-*/bin/{program}"
        (path,) = self._get_environment_directory().glob(vendor_pattern)
        return path


class FrontdeskAgent(Agent):
    name = "Frontdesk"
    package = str(TOOLS_DIRECTORY.parent)
    cli_command = ("frontdesk",)

    def __init__(self, directory, repo):
        super().__init__(directory, repo)
        self.env = {"FRONTDESK_HOME": str(directory / "home"), "OPS_TOKEN": TOKEN}

    @classmethod
    def install(cls):
        super().install()
        cls._pip_install("--reinstall-package=frontdesk", cls.package)

    def build_final_calls(self, script):
        return (("finish", {"status": "ok" if script.edits else "answer", "summary": "Done."}),)

    def build_shell_call(self, command):
        return "shell", {"command": command}

    async def run(self, tree, url, script):
        """Run `script`. With `script.served_requests`, return the mean CPU seconds of one."""
        if script.workers > 1:
            return await self._run_concurrent_requests(tree, url, script)
        if script.served_requests:
            return await self._run_sequential_requests(tree, url, script)
        options = ["--config", self._write_settings(url, script), *["--check=grep -q more f0"] * script.edits]
        return await self.run_process(tree, *self.cli_command, "run", "Job 0: what do the files hold?", *options)

    def _write_settings(self, url, script, extra_toml=""):
        file, preset = self.directory / "frontdesk.toml", "anthropic" if script.api == "anthropic" else "openai"
        file.write_text(
            f'workers = {script.workers}\n[roles]\npatch = ["scripted/{MODELS[script.api]}"]\n'
            f'[providers.scripted]\npreset = "{preset}"\napi = "{script.api}"\nbase_url = "{url}"\n'
            "[budget]\nmax_steps = 10_000\nmax_tokens = 1_000_000_000\nmax_cost = 1e4\nmax_daily_cost = 1e4\n"
            + extra_toml
        )
        return file

    async def _run_concurrent_requests(self, tree, url, script):
        async with self._run_server(tree, url, script, script.workers) as client:
            for index in range(script.workers):
                await client.post_request(index)
            for index in range(script.workers):
                await client.wait_for_reply(index)

    async def _run_sequential_requests(self, tree, url, script):
        cpu_samples = []
        async with self._run_server(tree, url, script, script.served_requests + 1) as client:
            for index in range(script.served_requests + 1):
                await client.post_request(index)
                await client.wait_for_reply(index)
                await asyncio.sleep(_SETTLE_SECONDS)
                cpu_samples.append(tree.get_cpu_seconds())
        return (cpu_samples[-1] - cpu_samples[0]) / script.served_requests

    @asynccontextmanager
    async def _run_server(self, tree, url, script, sender_count):
        """Run `frontdesk serve`, and yield a `_WebhookClient`. If the server fails, the block is cancelled."""
        with ReplyReceiver() as receiver:
            senders = [f"user{index}" for index in range(sender_count)]
            extra_toml = build_webhook_settings(receiver, self.repo, allow=senders) + '[[rules]]\nmatch = "^Job"\n'
            port, settings = find_free_port(), self._write_settings(url, script, extra_toml)
            desk = await self._start_process(tree, "frontdesk", "serve", "--port", port, "--config", settings)
            async with (
                asyncio.TaskGroup() as tasks,
                aiohttp.ClientSession(f"http://127.0.0.1:{port}", raise_for_status=True) as http,
            ):
                tasks.create_task(self._wait_for_success(desk))
                client = _WebhookClient(http, receiver, senders)
                await async_wait_until(client.is_healthy, timeout_seconds=600, interval_seconds=0.2)
                yield client
                desk.terminate()


class ReleasedFrontdeskAgent(FrontdeskAgent):
    """The release `RELEASE_COMMIT`, installed from this repository's history."""

    name = "Frontdesk 0.2.0"

    @staticmethod
    def is_in_history():
        command = ["git", "cat-file", "-e", f"{RELEASE_COMMIT}^{{commit}}"]
        return subprocess.run(command, cwd=TOOLS_DIRECTORY.parent, capture_output=True).returncode == 0

    @classmethod
    def install(cls):
        def create_environment(directory):
            cls._create_virtual_environment()
            archive = directory / "release.tar.gz"
            command = ["git", "archive", "--prefix=frontdesk/", "--output", archive, RELEASE_COMMIT]
            subprocess.run(command, cwd=TOOLS_DIRECTORY.parent, check=True)
            cls._pip_install(archive)

        ensure_installed(cls._get_environment_directory().name, create_environment)


class _WebhookClient:
    """Posts the requests of `senders` to a desk, and waits for their final replies."""

    def __init__(self, http, receiver, senders):
        self._http, self._receiver, self._senders = http, receiver, senders

    async def is_healthy(self):
        with suppress(aiohttp.ClientError):
            (await self._http.get("/healthz")).release()
            return True
        return False

    async def post_request(self, index):
        sender, text = self._senders[index], f"Job {index}: what do the files hold?"
        data = json.dumps({"id": sender, "thread": sender, "sender": sender, "text": text, "addressed": True})
        (await self._http.post("/hooks/ops", data=data, headers={"Authorization": f"Bearer {TOKEN}"})).release()

    async def wait_for_reply(self, index):
        await asyncio.to_thread(self._receiver.wait_for_reply, self._senders[index], "Done.", 600)
