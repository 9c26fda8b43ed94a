"""Top-ups and adjustments. Each takes an idempotency key, so a redelivery or a double click books once.

The book writes their audit events, since it alone can tell a repeat.
"""

from datetime import datetime
from decimal import Decimal
from typing import Any

from billing import book
from billing.ids import keyed_id
from billing.ledger.rows import Row
from billing.models import Lot
from billing.money import USD, ZERO
from billing.services.editing import check_amount, check_storable, invalid
from billing.services.idempotency import fingerprint
from tenants.models import Tenant

MAX_PRIORITY = 1_000_000


def top_up(
    tenant: Tenant,
    *,
    credits: Decimal,
    paid_usd: Decimal = ZERO,
    source: str = Lot.Source.PURCHASE,
    reference: str = "",
    expires_at: datetime | None = None,
    priority: int = 0,
    idempotency_key: str,
    actor: str,
) -> Row:
    if source not in Lot.Source.values:
        raise invalid("source", f"Choose from: {', '.join(Lot.Source.values)}.")
    check_priority(priority)
    terms: dict[str, Any] = {
        "credits": check_amount("credits", credits),
        "paid_usd": check_amount("paid_usd", paid_usd, USD, zero=True),
        "source": str(source),
        "reference": reference,
        "expires_at": expires_at,
        "priority": priority,
    }
    common = _identify("top", tenant, idempotency_key, actor, terms)
    return book.apply_one(book.TopUp(**common, **terms))


def adjust(
    tenant: Tenant, *, credits: Decimal, reason: str, reference: str = "", idempotency_key: str, actor: str
) -> Row:
    """Add credits by hand or, with a negative amount, take them."""
    terms: dict[str, Any] = {
        "credits": check_amount("credits", credits, signed=True),
        "reason": check_reason(reason),
        "reference": reference,
    }
    common = _identify("adj", tenant, idempotency_key, actor, terms)
    return book.apply_one(book.Adjust(**common, **terms))


def check_priority(priority: int) -> None:
    if abs(priority) > MAX_PRIORITY:
        raise invalid("priority", f"Give a number from -{MAX_PRIORITY:,} to {MAX_PRIORITY:,}.")


def check_reason(reason: str) -> str:
    if not reason.strip():
        raise invalid("reason", "Say why: the tenant sees the reason in its ledger.")
    check_storable("reason", reason)
    return reason.strip()


def _identify(prefix: str, tenant: Tenant, key: str, actor: str, terms: dict[str, Any]) -> dict[str, Any]:
    for name, value in terms.items():
        check_storable(name, value)
    req_id = keyed_id(prefix, tenant.pk, key)
    return {"tenant_id": tenant.pk, "req_id": req_id, "actor": actor, "fingerprint": fingerprint(**terms)}
