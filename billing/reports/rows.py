"""A ledger row as JSON, for a viewer who may or may not see what the provider charged us."""

import re
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from msgspec import Struct, to_builtins

from billing.ledger.rows import Row
from billing.money import ZERO, plain

# Listed by name, so that whatever is added to `extra` later stays hidden until someone decides otherwise.
EXTRAS_WITHOUT_COST = frozenset(
    [
        "units",
        "modifiers",
        "source",
        "priority",
        "expires_at",
        "lot",
        "allowance",
        "rolled_over",
        "rolled_until",
        "billed_lines",
        "unreadable_lines",
    ]
)
_DOLLARS = re.compile(r"(?:\$|\bUSD) ?-?\d[\d,.]*|(?<![\d,.])\d[\d,.]* ?(?:USD|dollars?)\b", re.IGNORECASE)


class Figures(Struct):
    """A report that its viewer may see whole."""

    def json(self) -> dict[str, Any]:
        return jsonable(self)


def row_json(row: Row, sees_cost: bool) -> dict[str, Any]:
    """Without cost, nothing gives away dollars or the rate, and the charge can still be redone in credits."""
    unpriced = row.unpriced_reason is not None
    charge = {
        "credits": plain(row.credits),
        "basis": row.basis,
        "hold": _plain(row.hold),
        "estimate": _plain(row.estimate),
        "unpriced": unpriced,
        "unpriced_reason": row.unpriced_reason,
        "items": _items(row, "unit_credits", "credits", row.credits_per_usd or ZERO),
    }
    shown = {
        "seq": row.seq,
        "kind": row.kind,
        "req_id": row.req_id,
        "supersedes": row.supersedes,
        "ts": timestamp(row.ts),
        "started_at": timestamp(row.started_at),
        "duration_ms": row.duration_ms,
        "key_id": row.key_id,
        "user": row.user,
        "tags": row.tags,
        "actor": row.actor,
        "reference": row.reference,
        "upstream": row.upstream,
        "provider": row.provider,
        "endpoint": row.endpoint,
        "venue": row.venue,
        "provider_request_id": row.provider_request_id,
        "requested_model": row.requested_model,
        "model": row.model,
        "service_tier": row.service_tier,
        "http_status": row.http_status,
        "job_id": row.job_id,
        "status": row.status,
        "attempts": row.attempts,
        "detail": row.detail,
        "usage": {
            "input_tokens": row.input_tokens,
            "output_tokens": row.output_tokens,
            "cache_read_tokens": row.cache_read_tokens,
            "cache_write_tokens": row.cache_write_tokens,
            "reasoning_tokens": row.reasoning_tokens,
            "source": row.usage_source,
        },
        "charge": charge,
        "amount": plain(row.amount),
        "balance_after": plain(row.balance_after),
        "extra": row.extra,
    }
    if sees_cost:
        charge["credits_per_usd"] = _plain(row.credits_per_usd)
        shown["cost"] = {
            "usd": _plain(row.cost_usd),
            "cache_saved_usd": plain(row.cache_saved_usd),
            "pricing_key": row.pricing_key,
            "pricing_snapshot": row.pricing_snapshot,
            "estimated": row.estimated,
            "unpriced": unpriced,
            "unpriced_reason": row.unpriced_reason,
            "items": _items(row, "unit_usd", "usd", 1),
        }
    else:
        shown["detail"] = row.detail and _DOLLARS.sub("[amount]", row.detail)
        shown["extra"] = {name: value for name, value in row.extra.items() if name in EXTRAS_WITHOUT_COST}
    return shown


def timestamp(moment: datetime) -> str:
    # Several times faster than isoformat(), which exports and digests would feel.
    text = to_builtins(moment.astimezone(UTC))
    return f"{text[:23]}Z" if moment.microsecond else f"{text[:19]}.000Z"


def jsonable(value: Any) -> Any:
    """A report's figures as they are written in JSON."""
    match value:
        case Decimal():
            return plain(value)
        case datetime():
            return timestamp(value)
        case dict():
            return {name: jsonable(part) for name, part in value.items()}
        case list():
            return [jsonable(part) for part in value]
        case Struct():
            return {name: jsonable(getattr(value, name)) for name in value.__struct_fields__}
    return value


def figures_json(figures: Any, sees_cost: bool) -> dict[str, Any]:
    """Names carry their unit, so those that end in `_usd` are all there is to hide."""
    return {name: v for name, v in jsonable(figures).items() if sees_cost or not name.endswith("_usd")}


def _plain(amount: Decimal | None) -> str | None:
    return None if amount is None else plain(amount)


def _items(row: Row, price_name: str, total_name: str, per_usd: Decimal | int) -> list[dict[str, Any]]:
    return [
        {
            "unit": item.unit,
            "quantity": plain(item.quantity),
            price_name: plain(price := item.unit_usd * per_usd),
            total_name: plain(price * item.quantity),
            "model": item.model,
            "floor": item.floor,
        }
        for item in row.items
    ]
