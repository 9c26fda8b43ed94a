"""Only this file's own endpoint is ever dialled. Other addresses are given to the rule alone, which opens no socket."""

import socket
from ipaddress import ip_address, ip_network
from types import SimpleNamespace

import pytest
from django.core.exceptions import ValidationError

from billing.alerts import network, sender
from billing.services import alerts
from tests.billing.alerts.conftest import send, subscribe, try_out

NOT_PUBLIC = """0.0.0.0 127.0.0.1 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 192.0.0.8 224.0.0.1
    255.255.255.255 :: ::1 fe80::1 fd00::1 fec0::1 ff0e::1 ::ffff:10.1.2.3 ::10.1.2.3 64:ff9b::10.1.2.3
    64:ff9b:1::1 2002:a01:203::1 2001::1"""
PUBLIC = "11.1.2.3 ::ffff:11.1.2.3 64:ff9b::11.1.2.3 2a00::1"


def open_among(addresses):
    return [address for address in addresses.split() if network.open_to_tenants(ip_address(address))]


def test_only_public_addresses_are_open():
    assert open_among(f"{NOT_PUBLIC} {PUBLIC}") == PUBLIC.split()


def test_the_operator_can_open_and_close_networks(settings):
    settings.WEBHOOK_ALLOWED_NETWORKS = [ip_network("10.0.0.0/8")]
    settings.WEBHOOK_BLOCKED_NETWORKS = [ip_network("10.9.0.0/16"), ip_network("11.0.0.0/8")]
    assert open_among(f"10.1.2.3 10.9.0.1 {PUBLIC}") == ["10.1.2.3", "2a00::1"]


def test_this_machines_own_public_address_is_closed(monkeypatch):
    monkeypatch.setattr(
        network.psutil, "net_if_addrs", lambda: {"eth0": [SimpleNamespace(address="11.1.2.3")]}
    )
    assert open_among(PUBLIC) == ["2a00::1"]


@pytest.fixture
def guarded(endpoint, settings, monkeypatch):
    """The endpoint under default settings. Every name stands for it, and no name server is asked."""
    settings.WEBHOOK_ALLOWED_NETWORKS = []
    answer = [(socket.AF_INET, socket.SOCK_STREAM, 6, "", endpoint.server_address)]
    real = socket.getaddrinfo
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda host, *a, **k: answer if host == "hooks.test" else real(host, *a, **k)
    )
    endpoint.named = lambda host: endpoint.url.replace("127.0.0.1", host)
    return endpoint


def test_a_private_address_is_refused_as_it_is_typed(acme, guarded):
    for host in ("127.0.0.1", "LocalHost", "[::ffff:127.0.0.1]"):
        with pytest.raises(ValidationError, match="no public address"):
            subscribe(acme, guarded.named(host))


def test_the_address_that_is_dialled_is_checked_however_it_was_written(acme, guarded):
    for host in ("hooks.test", "127.1", "2130706433"):
        delivery = try_out(subscribe(acme, guarded.named(host)))
        assert delivery.attempts[0]["error"] == network.NO_PUBLIC_ADDRESS, host
    assert guarded.connections == 0


def test_an_address_that_was_open_when_it_was_saved_is_checked_again(acme, endpoint, settings):
    hook = subscribe(acme, endpoint.url)
    assert try_out(hook).state == "delivered"
    settings.WEBHOOK_ALLOWED_NETWORKS = []
    assert (try_out(hook).state, endpoint.connections) == ("pending", 1)


def test_the_operators_webhook_may_be_private_and_lends_no_connection_to_a_tenant(acme, guarded, monkeypatch):
    monkeypatch.setitem(sender.MAX_AT_ONCE, "webhook", 1)
    ours, theirs = (subscribe(owner, guarded.named("hooks.test")) for owner in (None, acme))
    for subscription in (ours, theirs):
        alerts.send_test(subscription, actor="test")

    send()

    assert [payload["data"]["tenant"] for payload in guarded.payloads] == [None]
    assert theirs.deliveries.get().attempts[0]["error"] == network.NO_PUBLIC_ADDRESS


def test_a_redirect_is_not_followed(acme, endpoints):
    first, second = endpoints(), endpoints()
    first.status, first.headers = 307, {"location": second.url}
    assert "Redirects are not followed" in try_out(subscribe(acme, first.url)).attempts[0]["error"]
    assert second.connections == 0
