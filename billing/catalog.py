"""An immutable view of keys, tenants, rates, upstreams and prices.

Each process keeps one. The book reads the current version inside every transaction, so a stale view can
never admit a call.
"""

import fnmatch
import logging
import re
import threading
from collections import defaultdict
from datetime import datetime
from decimal import Decimal
from itertools import product
from typing import Any

from cryptography.fernet import InvalidToken
from msgspec import Struct

from billing.models import CatalogVersion, Rate
from providers.models import Upstream
from providers.prices import PriceHistory, undated
from providers.upstreams import Target
from tenants.models import ApiKey, Tenant, granted

DEFAULT_RATE = Decimal(100)

logger = logging.getLogger(__name__)


class Version(Struct, frozen=True):
    access: int
    pricing: int


class Limits(Struct, frozen=True):
    """What a tenant or a key may do. An empty or missing limit does not limit."""

    scopes: frozenset[str]
    upstreams: list[str]
    models: re.Pattern[str] | None
    expires_at: datetime | None
    requests_per_minute: int | None
    max_concurrent: int | None


class TenantView(Struct, frozen=True):
    id: int
    exempt: bool
    state: str
    time_zone: str
    limits: Limits


class KeyView(Struct, frozen=True):
    id: str
    digest: str
    tenant_id: int | None
    limits: Limits


class Rates:
    """Credits per US dollar. The most specific one in force wins: tenant, then model, then provider."""

    def __init__(self, rates: list[Rate]) -> None:
        self._by_scope: dict[tuple[int | None, str, str], list[Rate]] = defaultdict(list)
        for rate in sorted(rates, key=lambda rate: (rate.effective_at, rate.pk or 0), reverse=True):
            self._by_scope[rate.tenant_id, _rated(rate.model), rate.provider].append(rate)

    def in_force(self, tenant_id: int, provider: str, model: str, at: datetime) -> Decimal:
        if self._by_scope:
            model = _rated(model)
            # A rate for a model covers its dated versions, or asking for one would dodge it.
            for scope in product((tenant_id, None), (model, undated(model), ""), (provider, "")):
                for rate in self._by_scope.get(scope, ()):
                    if rate.effective_at <= at:
                        return rate.credits_per_usd
        return DEFAULT_RATE


def _rated(model: str) -> str:
    """Spellings that share a price share a rate: any letter case, and Gemini's with `models/` or without."""
    return model.lower().removeprefix("models/")


class Access(Struct, frozen=True):
    tenants: dict[int, TenantView]
    keys: dict[str, KeyView]  # those not revoked, by id
    keys_by_digest: dict[str, KeyView]
    rates: Rates


class Pricing(Struct, frozen=True):
    upstreams: dict[str, Target]  # those not retired, by name
    prices: PriceHistory


class Catalog(Struct, frozen=True):
    version: Version
    access: Access
    pricing: Pricing


LOAD_WAIT_SECONDS = 2

_last: Catalog | None = None
_loading = threading.Lock()


def last() -> Catalog | None:
    """The newest view that this process has, without asking the database."""
    return _last


def fresh() -> Catalog:
    return at(Version(*CatalogVersion.objects.values_list("access", "pricing").get()))


def at(version: Version) -> Catalog:
    """The view for a version that was just read. A change made while it loads only causes another load."""
    global _last
    if (known := _last) and known.version == version:
        return known
    # The lock only saves loading twice, and its holder may be waiting for this thread's transaction.
    locked = _loading.acquire(timeout=LOAD_WAIT_SECONDS)
    try:
        known = _last
        _last = Catalog(
            version,
            known.access if known and known.version.access == version.access else _load_access(),
            known.pricing if known and known.version.pricing == version.pricing else _load_pricing(),
        )
        return _last
    finally:
        if locked:
            _loading.release()


def _load_access() -> Access:
    limits = Limits.__struct_fields__
    tenants = Tenant.objects.order_by().values_list("id", "operator_exempt", "state", "time_zone", *limits)
    live = ApiKey.objects.filter(revoked_at=None).order_by().values_list("id", "digest", "tenant_id", *limits)
    keys = [KeyView(key[0], key[1], key[2], _limits(*key[3:])) for key in live]
    return Access(
        tenants={t[0]: TenantView(t[0], t[1], t[2], t[3], _limits(*t[4:])) for t in tenants},
        keys={key.id: key for key in keys},
        keys_by_digest={key.digest: key for key in keys},
        rates=Rates(list(Rate.objects.all())),
    )


def _limits(scopes: list[str], upstreams: list[str], models: list[str], *rest: Any) -> Limits:
    pattern = re.compile("|".join(map(fnmatch.translate, models))) if models else None
    return Limits(granted(scopes) if scopes else frozenset(), upstreams, pattern, *rest)


def _load_pricing() -> Pricing:
    upstreams = {}
    for upstream in Upstream.objects.filter(retired_at=None):
        try:
            upstreams[upstream.name] = upstream.target()
        except InvalidToken:
            logger.error("No encryption key opens the credential of upstream %s. Enter it again.", upstream)
    return Pricing(upstreams, PriceHistory.load())
