from datetime import timedelta

import pytest
from django.core.management import call_command
from django.utils import timezone

from billing.demo import cast, history, setup, traffic
from billing.ledger import store
from billing.models import Job, Reservation
from tenants.models import Tenant
from tests.support.books import TenantFactory

PROVIDERS = {work.provider for work in cast.WORK} | {"openai_compatible"}


def test_the_demo_has_a_month_that_verifies_and_traffic_with_jobs(database, simulate, request):
    simulators = {provider: simulate(provider) for provider in PROVIDERS}
    urls = {provider: simulator.url for provider, simulator in simulators.items()}
    setup.seed(urls)
    tenants = {tenant.slug: tenant for tenant in Tenant.objects.all()}
    rows = store.rows(tenants[cast.ACME].pk)

    setup.seed(urls)

    assert len(store.rows(tenants[cast.ACME].pk)) == len(rows)
    assert all("demo data" in tenant.name for tenant in tenants.values())
    month = history.last_month(timezone.now())
    assert rows[0].ts < month and timezone.now() - timedelta(days=1) < rows[-1].ts < timezone.now()
    in_month = {row.kind for row in rows if row.ts.month == month.month}
    assert in_month == {
        "call",
        "submit",
        "settlement",
        "correction",
        "refund",
        "top_up",
        "expiry",
        "adjustment",
    }
    assert not Reservation.objects.exists()

    server = request.getfixturevalue("server")  # as with `up`, it starts after the seeding
    for order in traffic.JOBS + traffic.CALLS[3:]:
        assert traffic.send(order, server.url, simulators[order.provider]) in (200, 201)
    assert Job.objects.filter(state="pending").count() == len(traffic.JOBS)
    call_command("verify")


def test_the_demo_stays_out_of_real_books(database):
    TenantFactory()
    with pytest.raises(setup.HoldsRealData):
        setup.check_is_demo()
