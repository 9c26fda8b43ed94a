"""Tenants with credits, and shorthand for the book's operations."""

from datetime import UTC, datetime
from decimal import Decimal

import factory

from billing import book
from billing.book.verify import verify
from billing.ids import new_id
from billing.ledger import store
from billing.models import Account
from billing.tenancy import open_tenant
from providers.outcomes import Cost, Item, Outcome, PriceStamp, Quote, Status
from providers.usage import Demand, Usage
from tenants.models import ApiKey, Tenant


class TenantFactory(factory.Factory):
    """`TenantFactory(credits=100)`"""

    class Meta:
        model = Tenant

    slug = factory.Sequence(lambda n: f"tenant-{n}")
    name = factory.LazyAttribute(lambda tenant: tenant.slug.title())

    @classmethod
    def _create(cls, model, credits=0, **fields):
        tenant = open_tenant(model(**fields))
        if credits:
            top_up(tenant, credits)
        return tenant


def key_for(tenant, **fields):
    """A new key's secret. For an operator's key, pass no tenant and `scopes=["operator"]`."""
    return ApiKey.issue(tenant=tenant, **{"name": "test", **fields})[1]


def top_up(tenant, credits, **terms):
    return book.apply_one(
        book.TopUp(tenant_id=tenant.pk, req_id=new_id("top"), credits=Decimal(credits), **terms)
    )


def reserving(tenant, hold_usd="1", estimate_usd=None, *, model="gpt-4o-mini", caller=None, **fields):
    quote = Quote(
        hold_usd=Decimal(hold_usd),
        estimate_usd=Decimal(hold_usd if estimate_usd is None else estimate_usd),
        stamp=PriceStamp("", 0, datetime.now(UTC)),
        demands=[Demand(model=model)],
    )
    fields = {"req_id": new_id(), "upstream": "openai", "provider": "openai", "endpoint": "chat", **fields}
    return book.Reserve(tenant_id=tenant.pk, caller=caller or book.Caller(), quote=quote, **fields)


def reserve(*arguments, **fields):
    return book.apply_one(reserving(*arguments, **fields))


def costing(usd, status=Status.SUCCEEDED, **counts):
    cost = Cost(items=[Item("reported", Decimal(1), Decimal(usd))])
    return Outcome(status=status, cost=cost, usage=Usage(**counts), usage_source="provider")


def settling(reservation, outcome):
    """`outcome` is an Outcome, a Status, or the dollars that a successful call cost."""
    if not isinstance(outcome, Outcome):
        outcome = Outcome(status=outcome) if isinstance(outcome, Status) else costing(outcome)
    return book.Settle(tenant_id=reservation.tenant_id, req_id=reservation.req_id, outcome=outcome)


def settle(reservation, outcome):
    return book.apply_one(settling(reservation, outcome))


def account_of(tenant):
    return Account.objects.get(tenant=tenant)


def rows_of(tenant):
    """Its ledger without the top-ups, oldest first."""
    return [row for row in store.rows(tenant.pk) if row.kind != "top_up"]


def problems(tenant):
    return verify(tenant.pk)
