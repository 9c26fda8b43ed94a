"""The floors that an outage left, and that could still be refunded."""

from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal

from psycopg.sql import quote

from billing.ledger import store as ledger
from billing.money import ZERO
from billing.reports import fold
from billing.reports.rows import Figures
from tenants.models import Tenant


class Outage(Figures, kw_only=True):
    """It takes in each request that was open at some moment between its two times. An empty field is any."""

    since: datetime
    until: datetime
    upstream: str = ""
    model: str = ""
    tenant: Tenant | None = None


class TenantFloors(Figures):
    tenant: str
    name: str
    floors: int
    credits: Decimal


class Preview(Figures):
    floors: int
    credits: Decimal
    tenants: list[TenantFloors]  # most credits first


def preview(outage: Outage) -> Preview:
    tenants = [
        TenantFloors(tenant.slug, tenant.name, len(left), sum(left.values(), ZERO))
        for tenant, left in floors(outage)
    ]
    return Preview(
        floors=sum(one.floors for one in tenants),
        credits=sum((one.credits for one in tenants), ZERO),
        tenants=sorted(tenants, key=lambda one: -one.credits),
    )


def floors(outage: Outage) -> Iterator[tuple[Tenant, dict[str, Decimal]]]:
    """Each tenant that has some, with what is left to refund of each request. A corrected floor is none."""
    tenants = Tenant.objects.filter(account__ts__gte=outage.since)
    conditions = [
        f"{fold.UNUSUAL} AND basis = 'floor' AND ts >= {quote(outage.since)} AND started_at < {quote(outage.until)}",
        *(f"{name} = {quote(value)}" for name in ("upstream", "model") if (value := getattr(outage, name))),
    ]
    for tenant in tenants.filter(pk=outage.tenant.pk) if outage.tenant else tenants:
        table = ledger.table(tenant.pk)
        (found,) = fold.fetch(
            f"""SELECT {fold.columns("req_id", "net")} FROM {table} floor, LATERAL (
                    SELECT -sum(amount) AS net, bool_or(kind = 'correction') AS corrected
                    FROM {table} WHERE req_id = floor.req_id
                ) record
                WHERE {fold.every(conditions)} AND net > 0 AND NOT corrected ORDER BY seq"""
        )
        if found:
            yield tenant, dict(found)
