"""Builds the environment of sandboxed commands from scratch, so that none of the desk's variables leaks in."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from copy import replace
from pathlib import Path

from msgspec import Struct

from frontdesk.core.errors import InfrastructureError, UsageError
from frontdesk.core.ports.sandbox import SANDBOX_CHECKOUT_PATH, SandboxSpec
from frontdesk.core.repositories import encode_credentials, find_urls, parse_url, replace_urls
from frontdesk.core.secrets import register_secret, register_url_credentials, secret, strip_url_credentials
from frontdesk.core.settings.sandbox import SandboxSettings
from frontdesk.sandbox import host_mounts
from frontdesk.sandbox.backend import Isolator
from frontdesk.sandbox.mounts import SANDBOX_HOME, SANDBOX_USER, Mount
from frontdesk.sandbox.network.policy import DEFAULT_PORTS, NetworkPolicy

_BASE_VARIABLES = {
    "HOME": SANDBOX_HOME,
    "USER": SANDBOX_USER,
    "LOGNAME": SANDBOX_USER,
    "LANG": "C.UTF-8",
    "TMPDIR": "/tmp",
    "CARGO_HOME": f"{SANDBOX_HOME}/.cargo",
    # Commands are non-interactive: no pager, editor or prompt. As in CI, neither NO_COLOR nor TERM is set, because
    # tests of colored output read them. `OutputCapture` removes escape sequences instead.
    "CI": "true",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "EDITOR": "true",
    "VISUAL": "true",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "PIP_NO_INPUT": "1",
    "COREPACK_ENABLE_DOWNLOAD_PROMPT": "0",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "npm_config_update_notifier": "false",
    "PYTHONUNBUFFERED": "1",
    # The system is read-only, so pip installs under HOME.
    "PIP_BREAK_SYSTEM_PACKAGES": "1",
    "UV_LINK_MODE": "copy",
}
_OFFLINE_VARIABLES = frozendict(
    {"UV_OFFLINE": "1", "CARGO_NET_OFFLINE": "true", "PIP_RETRIES": "0", "npm_config_offline": "true"}
)
_SETUP_VARIABLES = {
    # Download caches would double the setup's size and record the registry URLs.
    "UV_CACHE_DIR": "/tmp/uv",
    "PIP_CACHE_DIR": "/tmp/pip",
    "npm_config_cache": "/tmp/npm",
    # A Worker's Python keeps no bytecode, so it would compile the dependencies at every start.
    "UV_COMPILE_BYTECODE": "1",
}
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY", "YARN_HTTP_PROXY", "YARN_HTTPS_PROXY")
_NO_PROXY_VARIABLES = ("no_proxy", "NO_PROXY")
_REGISTRY_VARIABLES = (
    "PIP_INDEX_URL PIP_EXTRA_INDEX_URL UV_DEFAULT_INDEX UV_INDEX UV_INDEX_URL UV_EXTRA_INDEX_URL "
    "UV_NATIVE_TLS npm_config_registry NPM_CONFIG_REGISTRY COREPACK_NPM_REGISTRY COREPACK_INTEGRITY_KEYS GOPROXY"
)
_CERTIFICATE_VARIABLES = "SSL_CERT_FILE REQUESTS_CA_BUNDLE CURL_CA_BUNDLE PIP_CERT NODE_EXTRA_CA_CERTS GIT_SSL_CAINFO"
CERTIFICATES_DIRECTORY = "/sandbox/certificates"
NODE_PROXY_PRELOAD = Mount(Path(__file__).parent / "network/proxy_tunnel.cjs", "/sandbox/proxy_tunnel.cjs")
# npmrc keeps credentials under keys of their own, outside the registry's URL.
_CREDENTIAL_SETTING = re.compile(r"""(?:_auth|_authToken|password)["']?[ \t]*=[ \t]*["']?([^\s"']+)""", re.IGNORECASE)


class SetupAccess(Struct, frozen=True):
    """The variables, secrets and network access that only the `setup` command gets."""

    variables: dict[str, str]
    secrets: set[str]
    network_policy: NetworkPolicy
    can_read_registry_files: bool


def build_base_environment(
    isolator: Isolator, settings: SandboxSettings, mounted_paths: Iterable[str] = ()
) -> dict[str, str]:
    """Return the variables of every command. `mounted_paths` lists the checkout paths that the setup provides."""
    # Only the setup's own directories join PATH: a commit could put an arbitrary program in any other.
    bin_directories = {".venv": ".venv/bin", "venv": "venv/bin", "node_modules": "node_modules/.bin"}
    dependency_directories = [
        f"{SANDBOX_CHECKOUT_PATH}/{bin_directories[directory]}"
        for directory in mounted_paths
        if directory in bin_directories
    ]
    toolchain_directories = [
        str(directory / "bin" if (directory / "bin").is_dir() else directory)
        for directory in resolve_toolchain_directories(settings)
    ]
    path = ":".join(
        [
            *dependency_directories,
            f"{SANDBOX_HOME}/.local/bin",
            f"{SANDBOX_HOME}/.cargo/bin",
            *toolchain_directories,
            *isolator.path,
        ]
    )
    overrides = {
        name: value.replace("$PATH", path) if name == "PATH" else value for name, value in settings.env.items()
    }
    return _BASE_VARIABLES | isolator.variables | {"PATH": path} | overrides


def build_work_variables(spec: SandboxSpec) -> dict[str, str]:
    """Return the additional variables of commands other than `setup`."""
    variables = {} if spec.settings.network else dict(_OFFLINE_VARIABLES)
    if spec.setup:
        # `uv run` would otherwise install again what the setup has installed.
        variables["UV_NO_SYNC"] = "1"
    if spec.has_mutable_sources:
        # Python reuses stale bytecode if a source file is edited within one second and keeps its size.
        variables["PYTHONDONTWRITEBYTECODE"] = "1"
    return variables


def build_proxy_variables(port: int, existing_variables: Mapping[str, str], *, is_setup: bool) -> dict[str, str]:
    """Return the variables that send HTTP traffic through the proxy on `port`."""
    variables = dict.fromkeys(_PROXY_VARIABLES, f"http://127.0.0.1:{port}") | {"NODE_USE_ENV_PROXY": "1"}
    node_options = f"--require {NODE_PROXY_PRELOAD.target} {existing_variables.get('NODE_OPTIONS', '')}"
    variables["NODE_OPTIONS"] = node_options.strip()
    if not is_setup:
        return variables | dict.fromkeys(_NO_PROXY_VARIABLES, "localhost,127.0.0.1,::1")
    # Java reads no proxy variable. For a setup, loopback goes to the proxy too, since a registry may be there.
    options = [f"-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={port}" for scheme in DEFAULT_PORTS]
    options += ["-Dhttp.nonProxyHosts=", "-Daether.connector.http.useSystemProperties=true"]
    return variables | {"JAVA_TOOL_OPTIONS": " ".join([*options, existing_variables.get("JAVA_TOOL_OPTIONS", "")])}


def resolve_toolchain_directories(settings: SandboxSettings) -> list[Path]:
    """Return the `toolchains` paths. Raise `InfrastructureError` if any is not an absolute path to a directory."""
    directories = [Path(directory).expanduser() for directory in settings.toolchains]
    for directory in directories:
        if not directory.is_absolute() or not directory.is_dir():
            raise InfrastructureError(
                f"`toolchains` names {directory}, which is not the full path of a directory on this machine."
            )
    return directories


def find_certificate_files() -> dict[str, Path]:
    """Return the host's own certificate files by variable, for networks that inspect TLS."""
    files = {name: Path(os.environ[name]) for name in _CERTIFICATE_VARIABLES.split() if os.environ.get(name)}
    return {name: file for name, file in files.items() if os.access(file, os.R_OK) and file.is_file()}


def build_setup_access(settings: SandboxSettings, *, include_secrets: bool) -> SetupAccess:
    """Return the access of a `setup` command, and register its secrets for redaction.

    Without `include_secrets`, it gets neither credentials nor registry settings.
    """
    if not include_secrets:
        return SetupAccess(
            _SETUP_VARIABLES,
            set(),
            NetworkPolicy(settings.network, allow_remote_hosts=True),
            can_read_registry_files=False,
        )
    try:
        named_secrets = {name: secret(name) for name in settings.setup_secrets}
    except UsageError as error:
        raise InfrastructureError(f"{error} `setup_secrets` names it.") from error
    inherited = {name: os.environ[name] for name in _REGISTRY_VARIABLES.split() if name in os.environ}
    variables = _SETUP_VARIABLES | inherited | settings.setup_env | named_secrets
    text = "\n".join(
        [*variables.values(), *(file.read_text(errors="replace") for file in host_mounts.list_registry_files())]
    )
    secret_values = {register_secret(value) for value in (*named_secrets.values(), *_CREDENTIAL_SETTING.findall(text))}
    for value in (text, *variables.values()):
        secret_values |= register_url_credentials(value)
    # An installer would split a URL inside its password, and print the pieces in an error.
    variables = {name: replace_urls(value, encode_credentials) for name, value in variables.items()}
    policy = NetworkPolicy(
        settings.network, _parse_hosts("\n".join([text, *variables.values()])), allow_remote_hosts=True
    )
    return SetupAccess(variables, secret_values, policy, can_read_registry_files=True)


def build_anonymous_setup_access(settings: SandboxSettings) -> SetupAccess:
    """Return the access of commands that a model wrote: the registries' addresses, without any credentials."""
    urls = {name: value for name, value in settings.setup_env.items() if value.startswith(("http://", "https://"))}
    access = build_setup_access(
        settings.model_copy(update={"setup_env": urls, "setup_secrets": ()}), include_secrets=True
    )
    variables = {name: strip_url_credentials(value) for name, value in access.variables.items()}
    return replace(access, variables=variables, secrets=set(), can_read_registry_files=not access.secrets)


def _parse_hosts(text: str) -> set[tuple[str, int]]:
    """Return the host and port of each HTTP URL in `text`."""
    hosts = set()
    for url in find_urls(text):
        with suppress(ValueError, KeyError):
            # A list such as GOPROXY may continue after the URL, and a scheme may have a prefix such as `sparse+`.
            parts = parse_url(re.split(r"[,|']", encode_credentials(url))[0])
            default_port = DEFAULT_PORTS[parts.scheme.rpartition("+")[2]]
            hosts.add((parts.hostname or "", parts.port or default_port))
    return hosts
