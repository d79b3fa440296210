"""Named access tokens. Only their digests are stored."""

import hashlib

import msgspec
from msgspec import Struct
from sqlalchemy import Row, bindparam, select

from frontdesk.core.errors import NotFoundError, UsageError, format_suggestion
from frontdesk.core.triggers import Person
from frontdesk.store import key_value
from frontdesk.store.key_value import Scope
from frontdesk.store.schema.access import tokens
from frontdesk.store.transaction import Transaction, mark_small_query

_SELECT_BY_DIGEST = select(tokens).where(tokens.c.digest == bindparam("digest"))


class TokenOwner(Struct, frozen=True):
    """The person that a token authenticates."""

    name: str
    aliases: tuple[str, ...] = ()
    """The same person's identities on other Sources."""
    read_only: bool = False
    is_admin: bool = False
    """Whether the token may change the settings."""

    @property
    def role(self) -> str:
        return "admin" if self.is_admin else "read-only" if self.read_only else "member"

    @property
    def person(self) -> Person:
        return Person(self.name)


def add_token(tx: Transaction, token: str, owner: TokenOwner) -> None:
    row = {"digest": _compute_digest(token), "name": owner.name, "read_only": owner.read_only, "at": tx.now}
    tx.db.execute(tokens.insert(), row | {"aliases": msgspec.json.encode(owner.aliases)})
    if owner.is_admin:
        grant_admin_role(tx, token)


def add_token_with_same_role(tx: Transaction, token: str, owner: TokenOwner, *, replaces_tokens: bool) -> None:
    """Add `token`, and with `replaces_tokens` revoke the owner's others.

    Raises `UsageError` if the owner would be left with tokens of two roles, or under two spellings of the name.
    """
    for other in dict.fromkeys(list_token_owners(tx)):
        if other.name.casefold() != owner.name.casefold():
            continue
        if replaces_tokens:
            _delete_tokens(tx, other.name)
        elif (other.name, other.role) != (owner.name, owner.role):
            raise UsageError(
                f"{other.name!r} already has a token with the role {other.role}, and this one would be for"
                f" {owner.name!r} with the role {owner.role}. Add --replace to revoke the old one, or use another name."
            )
    add_token(tx, token, owner)


def grant_admin_role(tx: Transaction, token: str) -> None:
    key_value.put(tx, Scope.ADMIN_TOKENS, _compute_digest(token), "")


@mark_small_query
def find_token_owner(tx: Transaction, token: str) -> TokenOwner | None:
    row = tx.db.execute(_SELECT_BY_DIGEST, {"digest": _compute_digest(token)}).first()
    return _decode_owner(tx, row) if row else None


def list_token_owners(tx: Transaction) -> list[TokenOwner]:
    return [_decode_owner(tx, row) for row in tx.db.execute(select(tokens).order_by(tokens.c.at)).all()]


def revoke_tokens(tx: Transaction, name: str) -> int:
    """Delete every token named `name`, and return the count. Raise `NotFoundError` if there is none."""
    revoked_count = _delete_tokens(tx, name)
    if not revoked_count:
        suggestion = format_suggestion(name, (owner.name for owner in list_token_owners(tx)))
        raise NotFoundError(f"No token is named {name!r}{suggestion}.")
    return revoked_count


def _delete_tokens(tx: Transaction, name: str) -> int:
    for digest in tx.db.scalars(select(tokens.c.digest).where(tokens.c.name == name)).all():
        key_value.put(tx, Scope.ADMIN_TOKENS, digest, None)
    return tx.db.execute(tokens.delete().where(tokens.c.name == name)).rowcount


def _decode_owner(tx: Transaction, row: Row[tuple[object, ...]]) -> TokenOwner:
    is_admin = key_value.get(tx, Scope.ADMIN_TOKENS, row.digest) is not None
    return TokenOwner(row.name, msgspec.json.decode(row.aliases, type=tuple[str, ...]), row.read_only, is_admin)


def _compute_digest(token: str) -> str:
    # A token is 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
