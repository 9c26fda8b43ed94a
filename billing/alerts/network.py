"""Keeps tenants' webhooks out of the operator's own network."""

import errno
import socket
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Any

import psutil
from django.conf import settings

NO_PUBLIC_ADDRESS = "The host has no public address. A webhook must be reachable from the internet."

_UNICAST_V6 = ip_network("2000::/3")
_CARRY_V4 = [ip_network("::ffff:0:0/96"), ip_network("64:ff9b::/96")]  # mapped, and NAT64
# Some versions of Python take the first two for public. The last is Azure's address for the host of a VM.
_NOT_PUBLIC = [ip_network(name) for name in ("192.0.0.0/24", "2002::/16", "168.63.129.16/32")]


def open_to_tenants(address: IPv4Address | IPv6Address) -> bool:
    if any(address in network for network in _CARRY_V4):
        address = IPv4Address(address.packed[-4:])
    if any(address in network for network in settings.WEBHOOK_BLOCKED_NETWORKS):
        return False
    if any(address in network for network in settings.WEBHOOK_ALLOWED_NETWORKS):
        return True
    if address.version == 6 and address not in _UNICAST_V6:
        return False
    if not address.is_global or address.is_multicast or any(address in network for network in _NOT_PUBLIC):
        return False
    # What this machine sends to its own public address passes no firewall.
    return all(own.address != str(address) for card in psutil.net_if_addrs().values() for own in card)


def guarded_socket(target: tuple[Any, ...]) -> socket.socket:
    """Asked for each address that is about to be dialled, so nothing that DNS says can get round it."""
    family, kind, protocol, _, (host, *_) = target
    try:
        allowed = open_to_tenants(ip_address(host))
    except ValueError:  # such as 127.1, which only the system would read as an address
        allowed = False
    if not allowed:
        raise PermissionError(errno.EACCES, NO_PUBLIC_ADDRESS)
    return socket.socket(family, kind, protocol)


def plainly_closed(host: str) -> bool:
    """Whether a tenant's host can be refused as it is typed, with no look-up."""
    try:
        return not open_to_tenants(ip_address("127.0.0.1" if host == "localhost" else host))
    except ValueError:
        return False
