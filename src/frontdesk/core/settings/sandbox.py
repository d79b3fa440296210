"""Settings of a repository's sandboxes: environment, services, network access and resource limits."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt

from frontdesk.core.base_model import StrictModel
from frontdesk.core.settings.variables import EnvVarName, EnvVarValue


def _validate_host_pattern(text: str) -> str:
    match = re.fullmatch(r"((\*\.)?[A-Za-z0-9_.-]+|\[[0-9A-Fa-f:]+\])(:(?P<port>[0-9]{1,5}))?", text)
    if not match or int(match["port"] or 0) > 65_535:
        raise ValueError("must be a host such as pypi.org, *.example.com or example.com:8443")
    return text


def _validate_checkout_path(text: str) -> str:
    parts = text.removeprefix("./").split("/")
    if not text.isprintable() or any(part.lower() in ("", ".", "..", ".git", "~") for part in parts):
        raise ValueError("must be the path of a file inside the checkout, such as .env or config/local.json")
    return "/".join(parts)


def _validate_host_path(text: str) -> str:
    if not (text.startswith(("/", "~/")) and text.isprintable()):
        raise ValueError("must be an absolute path, such as /etc/shop/test.env")
    return text


CheckoutPath = Annotated[str, AfterValidator(_validate_checkout_path)]
HostPath = Annotated[str, AfterValidator(_validate_host_path)]
HostPattern = Annotated[str, AfterValidator(_validate_host_pattern)]


class ServiceSettings(StrictModel):
    """A background process that runs in each sandbox."""

    command: str
    """Starts the service. Without `ready` or `port`, it is ready once it listens on any socket or exits with 0."""
    ready: str | None = None
    """A command that succeeds once the service is ready."""
    port: Annotated[PositiveInt, Field(le=65_535)] | None = None
    """A port that the service listens on once it is ready. An alternative to `ready`."""
    timeout: PositiveFloat = 60
    """Seconds to wait for the service to become ready."""


class SandboxSettings(StrictModel):
    """The environment, network access and resource limits of a sandbox."""

    env: dict[EnvVarName, EnvVarValue] = Field(default_factory=dict)
    """Environment variables for commands and checks."""
    services: tuple[str | ServiceSettings, ...] = ()
    """Commands kept running inside each sandbox, such as a database."""
    network: tuple[HostPattern, ...] = ()
    """Hosts that commands may reach: `pypi.org`, `*.example.com` or `host:port` (else 80 and 443)."""
    toolchains: tuple[str, ...] = ()
    """Extra host directories to mount read-only. Each directory, or its `bin`, is added to PATH."""
    copy_files: tuple[CheckoutPath, ...] | dict[CheckoutPath, HostPath] = ()
    """Untracked files for the tests, such as `.env`: paths in a local repository, or a table of host files by path."""
    setup_env: dict[EnvVarName, EnvVarValue] = Field(default_factory=dict)
    """Variables for `setup` only, such as a registry URL. `setup` can reach these URLs even on this machine."""
    setup_secrets: tuple[EnvVarName, ...] = ()
    """Names of environment variables that are passed to `setup` only."""
    setup_timeout: PositiveFloat = 1800
    """Timeout for `setup`, in seconds."""
    sandbox: Literal["auto", "bubblewrap", "podman", "docker"] = "auto"
    """The sandbox backend. `auto` uses a container if `image` is set or the host is not Linux, else bubblewrap."""
    image: str | None = None
    """The container image. It needs `sh` and `git`. Default: `buildpack-deps:bookworm`."""
    max_memory_mb: PositiveInt = 8192
    """Memory limit per sandbox, in MB."""
    max_processes: PositiveInt = 2048
    """Maximum processes per sandbox."""
    max_disk_mb: PositiveInt = 20_480
    """Limit on the data that a sandbox writes to disk, in MB."""

    def resolve_copied_file(self, path: str) -> Path:
        """Return the host file for `path`, which is in `copy_files`."""
        assert isinstance(self.copy_files, dict), "only a repository has a directory that a list is relative to"
        return Path(self.copy_files[path]).expanduser()
