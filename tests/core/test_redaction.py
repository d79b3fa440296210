"""Redaction of credentials from settings, the environment, command output and logs."""

import logging
import subprocess
import sys
from base64 import b64encode
from urllib.parse import quote, unquote, urlsplit
from uuid import uuid4

import pytest

from frontdesk.app.service.log_format import JsonLogFormatter, TextLogFormatter
from frontdesk.core.proxies import get_proxy_url
from frontdesk.core.secrets import register_credentials, register_secret, secret
from frontdesk.core.settings.sandbox import SandboxSettings
from frontdesk.git.mirror import Mirror
from frontdesk.runtime.settings_loader import parse_settings
from frontdesk.sandbox import host_mounts
from frontdesk.sandbox.environment import build_setup_access
from frontdesk.sandbox.output import OutputCapture
from frontdesk.utils.redaction import redact
from frontdesk.utils.text import format_single_line

separators = pytest.mark.parametrize("separator", "@/:#?")


@separators
def test_index_password_is_redacted_in_every_encoding(monkeypatch, separator):
    password = f"Index{separator}Pass42"
    monkeypatch.setenv("PIP_INDEX_URL", f"https://ci:{password}@pypi.example:8443/simple")
    access = build_setup_access(SandboxSettings(), include_secrets=True)
    assert {redact(form) for form in (password, quote(password, safe=""), b64encode(password.encode()).decode())} == {
        "[secret]"
    }
    assert password in access.secrets and access.network_policy.is_host_listed("pypi.example", 8443)
    assert unquote(urlsplit(access.variables["PIP_INDEX_URL"]).password) == password


def test_credentials_of_mounted_index_configuration_are_redacted(monkeypatch, tmp_path):
    npmrc = tmp_path / "npmrc"
    npmrc.write_text("registry=https://ci:Npm/Pass42@npm.example/\n//npm.example/:_authToken=npm-Token-42\n")
    monkeypatch.setattr(host_mounts, "list_registry_files", lambda: [npmrc])
    assert build_setup_access(SandboxSettings(), include_secrets=True).secrets >= {"Npm/Pass42", "npm-Token-42"}
    assert "42" not in redact(npmrc.read_text())


@separators
def test_repository_password_is_redacted_once_settings_load(home, separator):
    url = f"https://ci:Repo{separator}Pass42@git.example/shop.git"
    parse_settings(f'[repos.shop]\nurl = "{url}"', "frontdesk.toml")
    assert redact(f"Repo{separator}Pass42") == "[secret]"
    assert Mirror(home, url).url == "https://git.example/shop.git"


@pytest.mark.parametrize(
    ("template", "is_secret"),
    [
        ('[mcp.db]\ncommand = "serve-db {url}"', True),
        ("[agents.other]\ncommand = \"agent --proxy='{url}'\"", True),
        ('[repos.shop]\nurl = "/shop"\npreview = {{ command = "DATABASE_URL={url} npm start", port = 80 }}', True),
        ('[repos.env]\nurl = "{url}"', True),
        ('[repos.shop]\nurl = "/shop"\nservices = [{{ command = "db {url}", ready = "ping {url}" }}]', False),
        ('[repos.shop]\nurl = "/shop"\nenv = {{ DATABASE_URL = "{url}" }}', False),
    ],
)
def test_url_password_in_settings_is_redacted_unless_worker_needs_it(template, is_secret):
    password = f"Pass-{uuid4().hex}"
    parse_settings(template.format(url=f"https://app:{password}@db.example/shop"), "frontdesk.toml")
    assert redact(password) == ("[secret]" if is_secret else password)


@separators
def test_proxy_password_is_encoded_and_redacted(monkeypatch, separator):
    monkeypatch.setenv("https_proxy", f"ci:Proxy{separator}Pass42@proxy.example:3128")
    proxy = urlsplit(get_proxy_url("https://models.example"))
    assert (proxy.hostname, proxy.port, redact(proxy.password)) == ("proxy.example", 3128, "[secret]")


def test_preset_key_is_redacted_before_its_first_use(monkeypatch):
    monkeypatch.setenv("DEEPSEEK_API_KEY", "sk-unused-so-far")
    parse_settings("", "frontdesk.toml")
    assert redact("sk-unused-so-far") == "[secret]"


def test_short_secret_is_redacted_only_in_context(monkeypatch):
    register_credentials("https://ci:tiny@short.example/simple")
    monkeypatch.setenv("SHORT_KEY", "tiny")
    secret("SHORT_KEY")
    text = "tiny https://ci:tiny@short.example/x SHORT_KEY=tiny"
    assert redact(text) == "tiny https://[secret]@short.example/x SHORT_KEY=[secret]"


def test_user_is_not_redacted_when_it_names_the_organization():
    register_credentials("https://acme-corp@azure.example/acme-corp/shop")
    assert redact("acme-corp") == "acme-corp"


def test_truncation_leaves_no_fragment_of_a_secret(tmp_path):
    value = register_secret("Truncated-Secret-42")
    capture = OutputCapture(tmp_path / "1.log", max_bytes=20)
    capture.append(f"{value} filler {value}".encode())
    capture.close()
    assert (capture.get_output().head, capture.get_output().tail) == ("[secret]", "[secret]")


def test_single_line_truncation_leaves_no_fragment_of_a_secret():
    value = register_secret("Truncated-Secret-42")
    assert format_single_line(f"key {value}", 16) == "key [secret]"


@pytest.mark.parametrize("formatter", [JsonLogFormatter(), TextLogFormatter()])
def test_log_record_holds_no_credentials(formatter):
    error = ValueError(f"{register_secret('Logged-Secret-1')} https://ci:un/Known@git.example/x")
    fields = {"msg": "%s", "args": (error,), "exc_info": (ValueError, error, None), "repo": str(error)}
    line = formatter.format(logging.makeLogRecord(fields | {"levelname": "ERROR"}))
    assert "https://git.example/x" in line and "Secret-1" not in line and "Known" not in line


def test_uncaught_exception_is_printed_redacted(monkeypatch):
    monkeypatch.setenv("ACME_TOKEN", "Uncaught-Secret-1")
    script = """
import logging, os
from frontdesk.cli import main
def fail():
    logging.getLogger("library").warning(os.environ["ACME_TOKEN"])
    raise RuntimeError(os.environ["ACME_TOKEN"])
main.build_cli = fail
main.main()
"""
    stderr = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert stderr.startswith("[secret]\nTraceback") and stderr.endswith("RuntimeError: [secret]\n")
