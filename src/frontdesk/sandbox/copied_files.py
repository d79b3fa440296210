"""Reads the host files that `copy_files` names, registers their secrets, and writes them into a checkout."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path, PurePath

from frontdesk.core.errors import InfrastructureError
from frontdesk.core.secrets import register_secret, register_url_credentials
from frontdesk.core.settings.sandbox import SandboxSettings
from frontdesk.sandbox.filesystem import make_real_directory, remove_tree

MAX_COPIED_FILE_BYTES = 10 << 20
_MAX_SECRET_COUNT = 200
# Other values, such as "development", also occur in source code, which redaction would corrupt.
_SECRET_ASSIGNMENT = re.compile(
    r"""(?im)(?:key|token|secret|pass(?:w(?:or)?d|phrase)?|pwd|credentials?|auth|dsn|salt)(?:[_-]\w{1,40})?"""
    r"""["']?[ \t]*[=:][ \t]*(?:"([^"\r\n]+)"|'([^'\r\n]+)'|([^\s"',]+))"""
)
_PEM_LINE = re.compile(r"(?m)^[A-Za-z0-9+/]{40,}={0,2}(?=\r?$)")


def read_copied_files(settings: SandboxSettings) -> dict[str, bytes]:
    """Return the content of each file in `copy_files` by its path in the checkout, and register its secrets.

    Raises `InfrastructureError` if a file cannot be read. This blocks, so call it in a thread.
    """
    return {path: _read_host_file(path, settings.resolve_copied_file(path)) for path in settings.copy_files}


def compute_copied_files_digest(settings: SandboxSettings) -> str:
    return hashlib.sha256(repr(sorted(read_copied_files(settings).items())).encode()).hexdigest()


def write_copied_files(checkout: Path, contents: Mapping[str, bytes]) -> None:
    """Write `contents` under `checkout`, in which no sandbox is running. No symlink in the checkout is followed."""
    for path, content in contents.items():
        target = make_real_directory(checkout, PurePath(path).parent) / PurePath(path).name
        remove_tree(target)
        target.touch(mode=0o600, exist_ok=False)
        target.write_bytes(content)


def _read_host_file(path: str, source: Path) -> bytes:
    prefix = f"`copy_files` takes {path} from {source}, which"
    try:
        if not source.is_file():
            raise InfrastructureError(f"{prefix} is not a file on this machine.")
        if source.stat().st_size > MAX_COPIED_FILE_BYTES:
            raise InfrastructureError(f"{prefix} is larger than the limit of {MAX_COPIED_FILE_BYTES >> 20} MiB.")
        content = source.read_bytes()
    except OSError as error:
        raise InfrastructureError(f"{prefix} cannot be read: {error.strerror}.") from error
    text = content.decode(errors="replace")
    values = [next(filter(None, match.groups())) for match in _SECRET_ASSIGNMENT.finditer(text)]
    for value in [*values, *_PEM_LINE.findall(text)][:_MAX_SECRET_COUNT]:
        register_secret(value)
    register_url_credentials(text)
    return content
