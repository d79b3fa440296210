"""Which hosts and addresses a sandbox may reach."""

import socket
from collections.abc import Sequence, Set
from ipaddress import ip_address
from urllib.parse import urlsplit

from msgspec import Struct

DEFAULT_PORTS = {"http": 80, "https": 443}
# The metadata services outside the link-local range: AWS over IPv6, Google over IPv6, Alibaba and Azure.
_CLOUD_METADATA_ADDRESSES = {"fd00:ec2::254", "fd20:ce::254", "100.100.100.200", "168.63.129.16"}


class NetworkPolicy(Struct, frozen=True):
    """The destinations that a sandbox's proxy allows."""

    allowlist: Sequence[str] = ()
    """The entries of the `network` setting."""
    registries: Set[tuple[str, int]] = frozenset()
    """Hosts and ports that the settings name for a setup. They may be on this machine."""
    allow_remote_hosts: bool = False
    """Whether every host other than this machine is allowed, as it is for a setup."""

    def is_host_listed(self, host: str, port: int) -> bool:
        return (host, port) in self.registries or self._is_in_allowlist(host, port)

    def is_address_allowed(self, host: str, port: int, address: str) -> bool:
        """Return whether `address`, which `host` resolved to, may be contacted on `port`."""
        if (host, port) in self.registries:
            return True
        if self._is_in_allowlist(host, port):
            return host in (address, "localhost") or not _is_local_address(address)
        return self.allow_remote_hosts and not _is_local_address(address) and not _is_host_address(address)

    def _is_in_allowlist(self, host: str, port: int) -> bool:
        host = host.lower().removesuffix(".")
        for entry in self.allowlist:
            rule = urlsplit(f"//{entry}")
            name = (rule.hostname or "").removesuffix(".")
            matches_host = host.endswith(name[1:]) if name.startswith("*.") else host == name
            if not matches_host:
                continue
            allowed_ports = [rule.port] if rule.port else DEFAULT_PORTS.values()
            if port in allowed_ports:
                return True
        return False


def _is_local_address(address: str) -> bool:
    parsed = ip_address(address)
    parsed = getattr(parsed, "ipv4_mapped", None) or parsed
    return (
        parsed.is_loopback or parsed.is_link_local or parsed.is_unspecified or str(parsed) in _CLOUD_METADATA_ADDRESSES
    )


def _is_host_address(address: str) -> bool:
    """Return whether `address` belongs to this machine."""
    # This queries the routing table and sends nothing. Only a local address can be both ends of a route.
    try:
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.bind((address, 0))
            probe.connect(probe.getsockname())
    except OSError:
        return False
    return True
