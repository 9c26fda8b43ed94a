"""Every route, opened by every role of docs/security.md and by outsiders. every_url.txt says who gets in."""

import re
import time
from pathlib import Path

import pytest
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.urls import get_resolver
from django.utils import timezone

from billing.models import Invitation
from billing.services.invitations import invite
from providers.adapters import ADAPTERS
from providers.models import Upstream
from tests.billing.engines.conftest import FIT, HELLO
from tests.support.api import Api, ok
from tests.support.books import TenantFactory, key_for, reserve, settle, top_up
from tests.support.database import empty_database
from tests.support.pages import client_as, person

PEOPLE = {"operator", "owner", "viewer", "neighbour"}  # a neighbour owns another tenant
KEYS = {"operator key", "tenant key", "meter key", "runner key", "neighbour's key"}
LET_IN = {
    "anyone": {"anonymous", *PEOPLE, *KEYS},
    "signed-in": PEOPLE,
    "viewer": {"operator", "owner", "viewer"},
    "owner": {"operator", "owner"},
    "operator": {"operator"},
    "tenant-key": {"operator key", "tenant key", "meter key"},
    "meter-key": {"operator key", "meter key"},
    "runner-key": {"runner key"},
    "operator-key": {"operator key"},
}
MADE_UP = "987654321"
# All that may be read on the way to turning someone away.
GUARDS_TABLES = {"django_session", "auth_user", "tenants_tenant", "tenants_membership", "tenants_apikey"}


def listed():
    for line in Path(__file__).with_name("every_url.txt").read_text().splitlines():
        if words := line.partition("#")[0].split():
            route, *who = words
            rows = ["", "*/", "*/do/*"] if route.endswith("/+") else [""]
            yield from ((route.removesuffix("+") + row, (who[0], who[-1])) for row in rows)


def served(patterns, prefix="/"):
    for pattern in patterns:
        route = prefix + str(pattern.pattern)
        if hasattr(pattern, "url_patterns"):
            yield from served(pattern.url_patterns, route)
        else:
            yield (
                re.sub(r"<[^>]+>", "*", re.sub(r"(?<=^/t/)<[^>]+>|(?<=/v1/tenants/)<[^>]+>", "acme", route)),
                pattern,
            )


LISTED, SERVED = dict(listed()), dict(served(get_resolver().url_patterns))


def test_every_route_is_listed():
    assert sorted(SERVED.keys() - LISTED.keys()) == [], "Say who may open these in tests/every_url.txt."
    assert sorted(LISTED.keys() - SERVED.keys()) == []


class World:
    """The tenant acme with one of everything, a neighbour with nothing, and a client for each caller."""

    def __init__(self):
        self.acme, neighbour = TenantFactory(slug="acme", credits=1000), TenantFactory(slug="neighbour")
        self.keys = {
            "operator key": key_for(None, scopes=["operator"]),
            "tenant key": key_for(self.acme),
            "meter key": key_for(self.acme, scopes=["meter"]),
            "neighbour's key": key_for(neighbour, scopes=["meter"]),
        }
        api = Api(self.keys["operator key"])
        self.ids = self._one_of_everything(api)
        runner = {"name": "spare", "tenants": ["neighbour"], "engines": ["mini"]}
        self.keys["runner key"] = ok(api.post("/runners", runner))["secret"]
        self.clients = {
            "anonymous": Client(),
            **{role: client_as(role, self.acme) for role in ("operator", "owner", "viewer")},
            "neighbour": client_as("owner", neighbour),
            **{name: Client(headers={"authorization": f"Bearer {key}"}) for name, key in self.keys.items()},
        }
        session = self.clients["operator"].session
        session["signed_in_at"] = time.time()  # changing an authenticator takes a recent sign-in
        session.save()

    def _one_of_everything(self, api):
        """By the path segment that an id follows."""
        Upstream.objects.create(name="openai", provider="openai", credential="unused")
        ok(api.post("/engines", {"name": "mini", **FIT}))
        bodies = {
            "keys": {"name": "web"},
            "members": {"email": person("outsider").email, "role": "viewer"},
            "budgets": {"credits": 1000, "period": "day"},
            "allowances": {"credits": 1, "period": "month"},
            "subscriptions": {"channel": "email", "address": "ann@example.com"},
            "tasks": {"engine": "mini", "input": HELLO},
        }
        ids = {name: ok(api.post(f"/tenants/acme/{name}", body, "a"))["id"] for name, body in bodies.items()}
        invite(self.acme, email="bob@example.com", role="viewer", actor="test", by_operator=True)
        return ids | {
            "alerts": ids["subscriptions"],
            "invitations": Invitation.objects.get().pk,
            "records": settle(reserve(self.acme), "0.1").req_id,
            "reservations": ok(api.post("/tenants/acme/reservations", {"estimate_usd": 1}, "a"))["req_id"],
            "top-ups": top_up(self.acme, 1).req_id,
        }

    def path(self, route, *, real):
        ids = self.ids if real and "/acme/" in route else {}
        route = route.replace("/admin/tenants/*", "/admin/tenants/acme")
        route = re.sub(r"(statements|close)/\*", rf"\1/{timezone.now():%Y-%m}", route)
        path = re.sub(r"([\w-]+)/\*", lambda found: f"{found[1]}/{ids.get(found[1], MADE_UP)}", route)
        return path.replace("*", MADE_UP)

    def open(self, caller, method, path):
        """The reply, and the tables that it took."""
        client = self.clients[caller]
        with CaptureQueriesContext(connection) as queries:
            reply = client.generic(method, path, "{}" if path.startswith("/api/") else "")
            reply.getvalue()
        tables = set(re.findall(r'(?:FROM|JOIN|INTO|UPDATE) "?([\w.]+)', " ".join(q["sql"] for q in queries)))
        if path == "/sign-out" and caller in PEOPLE:
            client.force_login(client.user)
        return reply, tables


@pytest.fixture(scope="module")
def world(cluster):
    empty_database()
    return World()


def methods_of(route):
    view = getattr(SERVED[route].callback, "cls", None)
    return [m for m in view().allowed_methods if m not in ("HEAD", "OPTIONS")] if view else ["GET", "POST"]


def is_turned_away(reply):
    return reply.status_code in (401, 403) or reply.get("location", "").startswith("/sign-in?")


@pytest.mark.parametrize("route", sorted(LISTED.keys() & SERVED.keys()))
def test_only_its_roles_get_in(world, route):
    for method in methods_of(route):
        let_in = LET_IN[LISTED[route][method != "GET"]]
        # One person shows that a session opens no route of the API, and one key that a key opens no page.
        callers = {*KEYS, "operator"} if let_in <= KEYS else {*PEOPLE, "operator key"}
        for caller in sorted({*callers, "anonymous"}):
            # Whoever may change things is given ids of nothing, so that the world stays as it is.
            path = world.path(route, real=method == "GET" or caller not in let_in)
            reply, tables = world.open(caller, method, path)
            seen = f"{caller}: {method} {path} gave {reply.status_code} and read {tables}"
            if caller in let_in:
                assert reply.status_code < 500 and not is_turned_away(reply), seen
                if method == "GET" and MADE_UP not in path and route != "/api/v1/":
                    assert reply.status_code != 404, seen
            elif reply.status_code != 405:
                # A 404 is no proof where the id is made up, but that nothing was looked for is.
                assert (is_turned_away(reply) or reply.status_code == 404) and tables <= GUARDS_TABLES, seen


@pytest.mark.parametrize(
    "route", [route for route in SERVED if re.search(r"/(t|v1/tenants)/acme/.*\*", route)]
)
def test_one_tenants_ids_open_nothing_under_anothers_path(world, route):
    path = world.path(route, real=True).replace("/acme/", "/neighbour/")
    if "/statements/" not in route:  # a month is no tenant's own
        for method in methods_of(route):
            reply, _ = world.open("operator key" if path.startswith("/api/") else "neighbour", method, path)
            # A body may be refused before the id is looked at.
            assert reply.status_code in ((404, 405) if method == "GET" else (400, 404, 405)), (method, path)


def test_only_a_tenant_key_gets_through_the_gateway(server, simulate):
    provider, tenant = simulate("openai"), TenantFactory(credits=100)
    keys = [key_for(tenant, scopes=["meter"]), *(key_for(None, scopes=[s]) for s in ("operator", "runner"))]
    meter, *others = ({"authorization": f"Bearer {key}"} for key in keys)
    others.append({"cookie": f"sessionid={client_as('operator').cookies['sessionid'].value}"})

    for name, adapter in ADAPTERS.items():
        Upstream.objects.create(
            name=name, provider=name, base_url=provider.url, credential=provider.credential
        )
        routes = [(r.method, f"/p/{name}" + re.sub(r"\{[^}]+\}", "example", r.path)) for r in adapter.routes]
        # Whose key it is is asked before the route, and its scope after.
        assert {server.http.request(*routes[0], headers=other).status_code for other in others} <= {401, 403}
        assert {server.http.request(*route, headers=meter).status_code for route in routes} <= {400, 403, 404}

    assert server.chat(keys[0]).status_code == 403
    assert not provider.received
    assert server.chat(key_for(tenant)).status_code == 200
