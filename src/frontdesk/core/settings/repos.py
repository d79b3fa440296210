"""Settings of a repository: its location, checks and conventions."""

import re
from pathlib import Path
from string import Formatter
from typing import Annotated, Self

from pydantic import Field, PositiveFloat, field_validator, model_validator

from frontdesk.core.errors import InfrastructureError
from frontdesk.core.i18n import Language
from frontdesk.core.repositories import is_local_repository
from frontdesk.core.settings.preview import PreviewSettings
from frontdesk.core.settings.sandbox import SandboxSettings

CI_CHECK = "ci"
"""The value of `check` that delegates the verdict to the forge's CI."""
AUTHOR_PATTERN = re.compile(r"([^<>\n]*[^<>\s]) <([^<>\s]+)>")
_GPG_KEY_PATTERN = re.compile(r"(0x)?[0-9A-Fa-f]{8,64}!?|[^\s@/\x00]+@[^\s@/\x00]+")
_INVALID_BRANCH_PATTERN = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|^[-/.]|/\.|[/.]$|\.lock(/|$)")


class RepoSettings(SandboxSettings):
    """A repository, with its checks, sandbox and conventions."""

    url: str
    """A git URL or a local path. Branches are pushed there."""
    description: str = ""
    """One line that helps the Router pick among repositories."""
    base: str | None = None
    """The branch to start from. Default: the repository's default branch."""
    setup: str | None = None
    """The command that installs dependencies, with network access. Default: detected. Empty: no setup."""
    check: str | dict[str, str] | None = None
    """The acceptance command, a table of commands by path, or "ci". Default: detected. Empty: no check."""
    check_timeout: PositiveFloat = 1800
    """Timeout for a check, in seconds."""
    optional_ci_jobs: tuple[str, ...] = ()
    """Names or globs of CI jobs that may be skipped with `check = "ci"`. Any other skipped job prevents a Proof."""
    junit: str | None = None
    """A glob for the JUnit XML that the check writes, for a test runner that has no adapter."""
    lint: str | dict[str, str] | None = None
    """The lint command, or a table of commands by path. Only new findings count. Default: detected. Empty: no lint."""
    format: str | None = None
    """A formatter command that runs before Proof."""
    preview: PreviewSettings | None = None
    """The web app of which agents and the program take screenshots."""
    browser: Annotated[str, Field(pattern=r"^[^\x00-\x1f]+$")] | None = None
    """The name or absolute path of the Chromium or Chrome executable for `preview`. Default: found on PATH."""
    protected: tuple[str, ...] = ()
    """Globs whose changes require approval, in addition to CI workflows and the desk's own settings."""
    branch: str = "frontdesk/{ticket}-{slug}"
    """The template of a Ticket's branch name. It must contain `{ticket}`, and may contain `{slug}`."""
    commit: str = "{summary}"
    """The template of a commit message, from `{summary}`, `{title}` and `{ticket}`."""
    author: str = "Frontdesk <frontdesk@localhost>"
    """The author of commits, as `Name <address>`. Unless it is set, `run` uses your git identity."""
    sign_off: bool = False
    """Add a Signed-off-by line."""
    signing_key: str | None = None
    """Signs commits: the absolute path of an SSH key, or a GPG key's id. Default: `run` follows `commit.gpgsign`."""
    language: Language | None = None
    """The language of replies. Default: that of the request."""
    allow: tuple[str, ...] | None = None
    """Further restricts who can request work in this repository."""
    plan_first: bool = False
    """The Worker posts its plan and waits for `/approve` before it edits."""
    second_opinion: bool = True
    """Run the Verifier, which looks for a failing test against each commit that passes its checks."""
    max_fix_rounds: int = 3
    """Maximum automatic attempts to fix failing CI before a person is asked."""
    copy_private_chat: bool = False
    """Allow text from a private chat, or from an issue in a tracker, to appear on the forge."""
    mcp: tuple[str, ...] = ()
    """The MCP servers that Workers can use in this repository."""
    mcp_tools: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """The tools that this repository can use, by server in `mcp`. Default: all that the server's `tools` allows."""
    agent: str | None = None
    """The name of an external agent to use as the Worker."""
    machine: str | None = None
    """The label of the nodes that can work on this repository."""

    def resolve_copied_file(self, path: str) -> Path:
        """Return the host file for `path`. Raise `InfrastructureError` if a symlink leads out of the repository."""
        if isinstance(self.copy_files, dict):
            return super().resolve_copied_file(path)
        directory = Path(self.url.removeprefix("file://")).expanduser().resolve()
        # Any branch that is checked out there can create a symlink.
        if not (source := (directory / path).resolve()).is_relative_to(directory):
            raise InfrastructureError(
                f"`copy_files` names {path}, which a symlink leads out of {directory}. "
                f'Name its target instead: copy_files = {{ "{path}" = "/absolute/path" }}.'
            )
        return source

    @model_validator(mode="after")
    def _validate_copied_file_sources(self) -> Self:
        if isinstance(self.copy_files, tuple) and self.copy_files and not is_local_repository(self.url):
            raise ValueError(
                "`url` is remote, so `copy_files` must name each file on this machine: "
                f'copy_files = {{ "{self.copy_files[0]}" = "/absolute/path" }}'
            )
        return self

    @field_validator("branch")
    @classmethod
    def _validate_branch_template(cls, template: str) -> str:
        if "ticket" not in _parse_template_fields(template, "ticket", "slug"):
            raise ValueError("must contain {ticket}, so that each Ticket has its own branch")
        if _INVALID_BRANCH_PATTERN.search(example := template.format(ticket=1, slug="fix")):
            raise ValueError(f"git does not allow a branch named {example!r}")
        return template

    @field_validator("commit")
    @classmethod
    def _validate_commit_template(cls, template: str) -> str:
        _parse_template_fields(template, "summary", "title", "ticket")
        if not template.format(summary="Fix", title="Fix", ticket=1).strip():
            raise ValueError("must not be empty")
        return template

    @field_validator("author")
    @classmethod
    def _validate_author(cls, author: str) -> str:
        if not AUTHOR_PATTERN.fullmatch(author):
            raise ValueError("must have the form Name <address>")
        return author

    @field_validator("signing_key")
    @classmethod
    def _validate_signing_key(cls, key: str | None) -> str | None:
        if key is not None and not (is_ssh_key_path(key) or _GPG_KEY_PATTERN.fullmatch(key)):
            raise ValueError("must be the absolute path of an SSH key, or the id or email address of a GPG key")
        return key


def is_ssh_key_path(signing_key: str) -> bool:
    return signing_key.startswith(("/", "~/")) and signing_key.isprintable()


def _parse_template_fields(template: str, *allowed_fields: str) -> set[str]:
    """Return the field names in `template`. Raise `ValueError` if one is not in `allowed_fields`."""
    used_fields = {field for _, field, _, _ in Formatter().parse(template) if field is not None}
    if unknown := sorted(used_fields - set(allowed_fields)):
        raise ValueError(f"{{{unknown[0]}}} is unknown: use {', '.join(f'{{{name}}}' for name in allowed_fields)}")
    return used_fields
