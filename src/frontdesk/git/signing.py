"""Signs commits on the host with git's own SSH, OpenPGP or X.509 support."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import Struct

from frontdesk.core.errors import InfrastructureError, UsageError
from frontdesk.core.settings.repos import is_ssh_key_path
from frontdesk.git.command import (
    GitCommandError,
    build_isolated_environment,
    build_user_environment,
    decode_path,
    run_git,
)
from frontdesk.utils.text import format_single_line

_SIGNING_TIMEOUT_SECONDS = 120
_EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"


class CommitSigner(Struct, frozen=True):
    """The git `config` that selects a signing key. `setting_name` identifies its origin in error messages."""

    config: Mapping[str, str]
    setting_name: str

    @classmethod
    def from_key(cls, signing_key: str) -> CommitSigner:
        """Return the signer for `signing_key`, which is the path of an SSH key or the id of a GPG key."""
        if is_ssh_key_path(signing_key):
            config = {"gpg.format": "ssh", "user.signingkey": str(Path(signing_key).expanduser())}
        else:
            config = {"gpg.format": "openpgp", "user.signingkey": signing_key}
        return cls(config, f"signing_key = {signing_key!r}")

    @classmethod
    async def from_git_config(cls, directory: Path) -> CommitSigner | None:
        """Return the signer that `git commit` uses in `directory`, or None unless `commit.gpgsign` is true there."""

        async def read_config(*arguments: str) -> str:
            env = build_user_environment({})
            return decode_path(await run_git("config", *arguments, cwd=directory, env=env, allowed_exit_codes=(0, 1)))

        if (await read_config("--type=bool", "--get", "commit.gpgsign")).strip() != "true":
            return None
        entries = await read_config("-z", "--get-regexp", r"^(gpg\..*|user\.signingkey)$")
        config = {name: value for name, _, value in (entry.partition("\n") for entry in entries.split("\0") if entry)}
        key = config.get("user.signingkey", "")
        if config.get("gpg.format") == "ssh" and key and not key.startswith(("key::", "ssh-")):
            # git resolves a relative path against the working tree, and the signing command runs in the mirror.
            config["user.signingkey"] = str(directory / Path(key).expanduser())
        return cls(config, f"commit.gpgsign in the git config of {directory}")

    @property
    def key_path(self) -> Path:
        """The real path of the SSH key file, or of the GnuPG home directory."""
        if self.config.get("gpg.format") == "ssh":
            return Path(self.config.get("user.signingkey") or Path.home() / ".ssh").resolve()
        return Path(os.environ.get("GNUPGHOME") or Path.home() / ".gnupg").resolve()

    async def create_commit(self, arguments: Sequence[str], message: bytes, cwd: Path, env: Mapping[str, str]) -> bytes:
        """Run `git commit-tree -S` with `arguments`, and return its output. Raise `InfrastructureError` on failure."""
        options = [option for name, value in self.config.items() for option in ("-c", f"{name}={value}")]
        # Signing programs locate their agent and keyring through variables such as SSH_AUTH_SOCK and GNUPGHOME.
        host_variables = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        try:
            async with asyncio.timeout(_SIGNING_TIMEOUT_SECONDS):
                return await run_git(
                    *options, "commit-tree", "-S", *arguments, cwd=cwd, env={**host_variables, **env}, stdin=message
                )
        except GitCommandError as error:
            reason = format_single_line(error.output, 400)
        except TimeoutError:
            reason = f"the signing program timed out after {_SIGNING_TIMEOUT_SECONDS} s"
        raise InfrastructureError(f"The commit cannot be signed ({self.setting_name}): {reason}")

    async def verify_key(self, author: str) -> None:
        """Sign a temporary commit by `author`. Raise `UsageError` if that fails."""
        name, _, email = author.removesuffix(">").partition(" <")
        env = build_isolated_environment()
        for role in ("AUTHOR", "COMMITTER"):
            env |= {f"GIT_{role}_NAME": name, f"GIT_{role}_EMAIL": email}
        with TemporaryDirectory(prefix="frontdesk-signing-") as directory:
            await run_git("init", "-q", "--bare", "--template=", cwd=Path(directory), env=env)
            try:
                await self.create_commit([_EMPTY_TREE], b"Test\n", Path(directory), env | {"GIT_DIR": directory})
            except InfrastructureError as error:
                raise UsageError(str(error)) from None
