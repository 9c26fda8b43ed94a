"""Who may call, what, how often and how many at once. These bind the exempt tenant too."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from billing.book.operations import Caller
from billing.book.refusals import Reason, Refused
from billing.book.state import Account, Books, Window, limit_scopes
from billing.catalog import Catalog, Limits, TenantView
from billing.text import clean
from tenants.models import Tenant

WINDOW_SECONDS = 60


def invalid_key() -> Refused:
    return Refused(Reason.INVALID_KEY, "This API key is unknown or revoked. Use one of your Tollbook keys.")


def check_access(
    catalog: Catalog,
    now: datetime,
    tenant_id: int,
    caller: Caller,
    upstream: str,
    models: Sequence[str] = (),
    *,
    new_work: bool = True,
) -> TenantView:
    tenant = catalog.access.tenants[tenant_id]
    if caller.key_id:
        key = catalog.access.keys.get(caller.key_id)
        if key is None or key.tenant_id != tenant_id:
            raise invalid_key()
        if (expiry := key.limits.expires_at) and expiry <= now:
            raise Refused(Reason.KEY_EXPIRED, f"This key expired at {expiry.isoformat()}. Make a new one.")
        _check_allowed("key", key.limits, caller.scope, upstream, models)
    if new_work:
        if tenant.state != Tenant.State.ACTIVE:
            raise Refused(
                Reason.TENANT_INACTIVE, f"This tenant is {tenant.state} until the operator reopens it."
            )
        if (expiry := tenant.limits.expires_at) and expiry <= now:
            raise Refused(
                Reason.TENANT_INACTIVE,
                f"This tenant's access expired at {expiry.isoformat()}. Ask the operator to extend it.",
            )
        _check_allowed("tenant", tenant.limits, caller.scope, upstream, models)
    return tenant


def _check_allowed(holder: str, limits: Limits, scope: str, upstream: str, models: Sequence[str]) -> None:
    if limits.scopes and scope not in limits.scopes:
        raise Refused(
            Reason.SCOPE_NOT_ALLOWED, f"This {holder} lacks the scope {scope}. Ask for one with it."
        )
    if limits.upstreams and upstream and upstream not in limits.upstreams:
        raise Refused(
            Reason.UPSTREAM_NOT_ALLOWED,
            f"This {holder} may not use the upstream {upstream}. Use one of: {', '.join(limits.upstreams)}.",
        )
    if limits.models:
        for model in models:
            if not limits.models.match(model):
                raise Refused(
                    Reason.MODEL_NOT_ALLOWED,
                    f"This {holder} may not use the model {clean(model)}. Use one of its allowed models.",
                )


def check_pace(books: Books, account: Account, caller: Caller, upstream: str, *, slot: bool) -> list[Window]:
    """Refuse a request that comes too fast. Returns the windows to count it in, once it is admitted."""
    windows = []
    for holder, scope, per_minute, at_once in _paces(books.catalog, account.tenant_id, caller, upstream):
        if slot and at_once is not None and account.in_flight.get(scope, 0) >= at_once:
            raise Refused(
                Reason.TOO_MANY_IN_FLIGHT,
                f"{holder} is limited to {at_once} concurrent calls (max_concurrent). Try again when one ends.",
                retry_after_seconds=1,
            )
        if per_minute is not None:
            window = _window(books, account, scope)
            if sum(window.counts) >= per_minute:
                wait = _seconds_until_room(window, per_minute)
                raise Refused(
                    Reason.RATE_LIMITED,
                    f"{holder} is limited to {per_minute} requests a minute (requests_per_minute). "
                    f"Try again in {wait} s.",
                    retry_after_seconds=wait,
                )
            windows.append(window)
    return windows


def count_request(books: Books, windows: list[Window]) -> None:
    for window in windows:
        window.counts[0] += 1
        books.changes.windows[window.tenant_id, window.scope] = window


def _paces(
    catalog: Catalog, tenant_id: int, caller: Caller, upstream: str
) -> Iterator[tuple[str, str, int | None, int | None]]:
    of_tenant, of_key, of_share = limit_scopes(caller.key_id, upstream)
    if caller.key_id:
        limits = catalog.access.keys[caller.key_id].limits
        yield "This key", of_key, limits.requests_per_minute, limits.max_concurrent
    limits = catalog.access.tenants[tenant_id].limits
    yield "This tenant", of_tenant, limits.requests_per_minute, limits.max_concurrent
    if target := catalog.pricing.upstreams.get(upstream):
        share = target.tenant_requests_per_minute, target.tenant_max_concurrent
        yield "Each tenant's share of this upstream", of_share, *share


def _window(books: Books, account: Account, scope: str) -> Window:
    second = int(books.now.timestamp())
    window = books.windows.get((account.tenant_id, scope))
    if window is None:
        window = books.windows[account.tenant_id, scope] = Window(account.tenant_id, scope, second, [0])
    elif (passed := second - window.second) > 0:
        window.second = second
        window.counts = ([0] * min(passed, WINDOW_SECONDS) + window.counts)[:WINDOW_SECONDS]
    return window


def _seconds_until_room(window: Window, per_minute: int) -> int:
    recent = 0
    for age, count in enumerate(window.counts):
        recent += count
        if recent >= per_minute:
            return WINDOW_SECONDS - age
    return WINDOW_SECONDS
