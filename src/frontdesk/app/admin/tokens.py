"""Issuing and checking the tokens of the dashboard and the API."""

import os
import re
import secrets

from frontdesk.core.errors import UsageError
from frontdesk.core.secrets import register_secret
from frontdesk.runtime.locks import get_local_person
from frontdesk.runtime.storage import StorageContext
from frontdesk.store import tokens
from frontdesk.store.tokens import TokenOwner

__all__ = [
    "TokenOwner",
    "authenticate_token",
    "get_or_create_dashboard_token",
    "issue_token",
    "list_token_owners",
    "revoke_tokens",
]

_NAME_PATTERN = re.compile(r"\w[\w.@ -]{0,63}")


async def issue_token(storage: StorageContext, owner: TokenOwner, *, replaces_tokens: bool = False) -> str:
    """Create and return a token for `owner`. It cannot be retrieved later.

    Raises `UsageError` if `owner` has a token with another role, unless `replaces_tokens` revokes it.
    """
    if not _NAME_PATTERN.fullmatch(owner.name) or owner.name.endswith(" "):
        raise UsageError(f"The token name {owner.name!r} must have 1 to 64 letters, digits, spaces or any of . @ _ -")
    if owner.is_admin and owner.read_only:
        raise UsageError("A token cannot be both --admin and --read-only.")
    token = _generate_token()
    await storage.store.write(tokens.add_token_with_same_role, token, owner, replaces_tokens=replaces_tokens)
    return token


async def authenticate_token(storage: StorageContext, token: str) -> TokenOwner | None:
    """Return the owner of `token`, or None if it is invalid. A valid token is registered for redaction."""
    owner = await storage.store.read(tokens.find_token_owner, token) if token else None
    if owner:
        register_secret(token)
    return owner


async def list_token_owners(storage: StorageContext) -> list[TokenOwner]:
    return await storage.store.read(tokens.list_token_owners)


async def revoke_tokens(storage: StorageContext, name: str) -> int:
    """Revoke every token of the owner `name`, and return their count."""
    return await storage.store.write(tokens.revoke_tokens, name)


async def get_or_create_dashboard_token(storage: StorageContext) -> str:
    """Return the admin token in the link that `serve` prints. It stays the same until it is revoked."""
    token_path = storage.home.root / "token"
    token = token_path.read_text("utf-8-sig").strip() if token_path.exists() else ""
    owner = await authenticate_token(storage, token)
    if owner and owner.role == "member":
        # Version 0.2.0 had no admin role. Whoever can read this file can also edit the settings file.
        await storage.store.write(tokens.grant_admin_role, token)
    if not owner:
        name = get_local_person().id
        owner, token = TokenOwner(name if _NAME_PATTERN.fullmatch(name) else "owner", is_admin=True), _generate_token()
        await storage.store.write(tokens.add_token, token, owner)
        token_path.unlink(missing_ok=True)
        with os.fdopen(os.open(token_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as token_file:
            token_file.write(token + "\n")
    return token


def _generate_token() -> str:
    return register_secret(f"fd_{secrets.token_urlsafe(32)}")
