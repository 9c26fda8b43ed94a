"""The path from an empty installation to its first call. Each step is ticked by what exists."""

from typing import NamedTuple

from billing import reports
from billing.admin.cells import url
from billing.admin.rates import general_rate
from billing.dashboard import formats
from billing.models import Rate
from providers.models import Upstream
from tenants.models import Tenant


class Step(NamedTuple):
    title: str
    text: str
    done: bool
    action: str
    href: str  # empty while an earlier step stands in the way


def steps() -> list[Step]:
    """Empty once a request has been booked."""
    if reports.usage(None, reports.Filters(), ()).total.requests:
        return []
    upstream = Upstream.objects.filter(retired_at=None).first()
    tenant = Tenant.objects.select_related("account").order_by("-account__balance", "-pk").first()
    funded = bool(tenant and (tenant.operator_exempt or tenant.account.balance > 0))
    has_key = bool(tenant and tenant.keys.filter(revoked_at=None).exists())
    general = general_rate()
    return [
        Step(
            "Add an upstream",
            f"Tenants can call {upstream.name}."
            if upstream
            else "One of your accounts with a provider. Its API key stays with you.",
            bool(upstream),
            "Add an upstream",
            url("admin:upstreams-add", home=1),
        ),
        Step(
            "See the markup",
            f"A dollar of provider cost is charged {formats.exact(general['rate'])} credits. At "
            f"{formats.usd(general['credit_usd'])} a credit that earns {formats.usd(general['earns_usd'])}: "
            + (f"a markup of {formats.percent(general['markup'])}." if general["markup"] else "no markup."),
            funded or Rate.objects.exists(),
            "Set the markup",
            url("admin:retune", home=1),
        ),
        Step(
            "Make a tenant",
            f"{tenant.name} has its own ledger." if tenant else "A customer, with its own credits and keys.",
            bool(tenant),
            "Make a tenant",
            url("admin:tenants-add", home=1),
        ),
        Step(
            "Add credits",
            "A tenant with no credits is refused before anything is sent to a provider.",
            funded,
            "Add credits",
            url("admin:tenants-top-up", tenant.slug, home=1) if tenant else "",
        ),
        Step(
            "Make a call",
            "Make the tenant a key, then paste a request that uses the provider’s own SDK.",
            False,
            "Get a request to paste" if has_key else "Make a key",
            url(f"dashboard:{'first-call' if has_key else 'new-key'}", tenant.slug) if tenant else "",
        ),
    ]
