"""The results of the setup agent by repository, and the lease that lets only one agent run for each."""

from typing import Any

import msgspec

from frontdesk.store import key_value
from frontdesk.store.key_value import Scope
from frontdesk.store.transaction import Transaction

_MAX_RECORD_COUNT = 20


class SetupRecord(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """One run of the setup agent."""

    commit: str
    """The commit that the agent read. The record applies only to the commits that contain it."""
    inputs_digest: str
    """A digest of the files and settings with which `settings` were last validated, or the agent failed."""
    created_at: float
    settings: dict[str, Any] = {}
    """The accepted settings. Empty if the agent failed."""
    failure_reason: str = ""
    revokes_earlier: bool = False
    """Whether the settings of earlier records were found not to verify changes with these inputs."""


class _Lease(msgspec.Struct, frozen=True):
    holder: str
    expires_at: float


def list_records(tx: Transaction, repository: str) -> list[SetupRecord]:
    """List the records of `repository`, newest first."""
    encoded = key_value.get(tx, Scope.SETUP_RECORDS, repository)
    return msgspec.json.decode(encoded, type=list[SetupRecord]) if encoded else []


def add_record(tx: Transaction, repository: str, record: SetupRecord) -> None:
    """Store `record`, and drop the oldest records beyond the limit. Failures never displace accepted settings."""
    records = [record, *list_records(tx, repository)]
    accepted = [stored for stored in records if stored.settings][:_MAX_RECORD_COUNT]
    failed = [stored for stored in records if not stored.settings][:_MAX_RECORD_COUNT]
    kept = [stored for stored in records if stored in accepted or stored in failed]
    key_value.put(tx, Scope.SETUP_RECORDS, repository, msgspec.json.encode(kept).decode())


def acquire_lease(tx: Transaction, repository: str, holder: str, duration_seconds: float) -> bool:
    """Acquire or renew the lease of `repository` for `holder`. Return False if another holder has it."""
    lease = _get_lease(tx, repository)
    # An expiry further away than any lease lasts means that the clock was set back.
    if lease and lease.holder != holder and tx.now < lease.expires_at <= tx.now + 2 * duration_seconds:
        return False
    encoded = msgspec.json.encode(_Lease(holder, tx.now + duration_seconds)).decode()
    key_value.put(tx, Scope.SETUP_LEASES, repository, encoded)
    return True


def release_lease(tx: Transaction, repository: str, holder: str) -> None:
    if (lease := _get_lease(tx, repository)) and lease.holder == holder:
        key_value.put(tx, Scope.SETUP_LEASES, repository, None)


def _get_lease(tx: Transaction, repository: str) -> _Lease | None:
    encoded = key_value.get(tx, Scope.SETUP_LEASES, repository)
    return msgspec.json.decode(encoded, type=_Lease) if encoded else None
