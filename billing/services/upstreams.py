"""Provider accounts. A credential goes in and never comes out, not even into the audit log."""

import re
from decimal import Decimal, InvalidOperation
from typing import Any
from urllib.parse import urlsplit

from django.db import transaction
from django.utils import timezone

from billing.book.operations import DEFAULT_DEADLINE_SECONDS
from billing.models import AuditEvent
from billing.money import USD, plain
from billing.services.editing import assign, check_amount, check_provider, edit, invalid, locked, save_unique
from providers.adapters import ADAPTERS
from providers.models import Upstream

FIXED = ("name", "provider")  # open jobs and owned ids go by these
EDITABLE = (
    *FIXED,
    "base_url",
    "model_names",
    "timeout_seconds",
    "poll",
    "hold_ceilings_usd",
    "tenant_max_concurrent",
    "tenant_requests_per_minute",
)
POLL_COUNTS = {"max_attempts": 1_000_000, "max_concurrent": 1000}  # the most that each may be
POLL_WAITS = {"initial_seconds": 86_400, "max_seconds": 86_400}
MAX_CREDENTIAL = 8192


@transaction.atomic
def create_upstream(*, credential: str, actor: str, **fields: Any) -> Upstream:
    upstream, fields = Upstream(), _cleaned(fields)
    assign(upstream, fields, EDITABLE)
    _check_address(upstream)
    upstream.credential = _credential(credential, upstream)
    save_unique(upstream, "name")
    AuditEvent.record(actor, "upstream.create", upstream.name, **fields)
    return upstream


@transaction.atomic
def update_upstream(
    upstream: Upstream, *, actor: str, credential: str | None = None, **fields: Any
) -> Upstream:
    upstream = locked(upstream)
    changes = edit(upstream, _cleaned(fields), EDITABLE)
    for name in FIXED:
        if name in changes:
            raise invalid(name, f"An upstream keeps its {name}. Add another upstream, and retire this one.")
    _check_address(upstream)
    if credential is not None:
        upstream.credential = _credential(credential, upstream)
        changes["credential"] = "replaced"
    if changes:
        upstream.save()
        AuditEvent.record(actor, "upstream.update", upstream.name, **changes)
    return upstream


@transaction.atomic
def retire_upstream(upstream: Upstream, *, actor: str) -> Upstream:
    """It takes no more calls, and its jobs still finish."""
    upstream = locked(upstream)
    if not upstream.retired_at:
        upstream.retired_at = timezone.now()
        upstream.save()
        AuditEvent.record(actor, "upstream.retire", upstream.name)
    return upstream


def _credential(pasted: str, upstream: Upstream) -> str:
    credential = pasted.strip()
    if not credential and upstream.provider != "openai_compatible":  # a host of one's own may want none
        raise invalid("credential", "Give the provider's API key.")
    if len(credential) > MAX_CREDENTIAL or not (credential.isascii() and credential.isprintable()):
        raise invalid("credential", "This is too long, or has a character that no key has. Copy it again.")
    return credential


def _check_address(upstream: Upstream) -> None:
    check_provider(upstream.provider)
    if not upstream.base_url and not ADAPTERS[upstream.provider].base_url:
        raise invalid("base_url", f"{upstream.provider} has no address of its own. Give your host's URL.")


def _cleaned(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: _CLEANERS[name](value) if name in _CLEANERS else value for name, value in fields.items()}


def _base_url(given: str | None) -> str:
    url = (given or "").strip().rstrip("/")
    try:
        parts = urlsplit(url)
        reachable = parts.hostname and parts.hostname.encode("idna") and parts.port != 0
    except ValueError:
        reachable = False
    if url and not (reachable and re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w.~%:@+=,/-]*)?", url, re.ASCII)):
        raise invalid(
            "base_url",
            "Give the scheme, the host and any prefix, such as https://llm.example.com/openai, "
            "with no password or query.",
        )
    return url


def _timeout_seconds(given: Any) -> float:
    return _number("timeout_seconds", "The timeout", given, DEFAULT_DEADLINE_SECONDS)


def _model_names(given: Any) -> dict[str, str]:
    names = _mapping("model_names", given)
    if not all(isinstance(text, str) and 0 < len(text) <= 200 for pair in names.items() for text in pair):
        raise invalid("model_names", 'Name each deployment\'s model, such as {"chat": "gpt-4o-mini"}.')
    return names


def _poll(given: Any) -> dict[str, float]:
    poll, limits = {}, POLL_COUNTS | POLL_WAITS
    for name, value in _mapping("poll", given).items():
        if name not in limits:
            raise invalid("poll", f"There is no setting {name[:60]!a}. Use: {', '.join(limits)}.")
        poll[name] = number = _number("poll", name, value, limits[name])
        if name in POLL_COUNTS and not isinstance(number, int):
            raise invalid("poll", f"{name} must be a whole number.")
    if poll.get("initial_seconds", 0) > poll.get("max_seconds", float("inf")):
        raise invalid("poll", "initial_seconds is above max_seconds. Lower the one or raise the other.")
    return poll


def _hold_ceilings_usd(given: Any) -> dict[str, str]:
    field = "hold_ceilings_usd"
    return {
        endpoint: plain(check_amount(field, _decimal(usd), USD))
        for endpoint, usd in _mapping(field, given).items()
    }


def _mapping(field: str, given: Any) -> dict[str, Any]:
    if given and (not isinstance(given, dict) or len(given) > 1000):
        raise invalid(field, "Give a JSON object with at most 1,000 entries.")
    return given or {}


def _number(field: str, name: str, given: Any, most: int) -> float:
    number = _decimal(given)
    if not (number.is_finite() and Decimal("0.001") <= number <= most):
        raise invalid(field, f"{name} must be a number above 0 and at most {most:,}.")
    return float(number) if number % 1 else int(number)


def _decimal(given: Any) -> Decimal:
    try:
        return Decimal(str(given) if isinstance(given, str | int | float | Decimal) else "NaN")
    except InvalidOperation:
        return Decimal("NaN")


_CLEANERS = {
    "base_url": _base_url,
    "timeout_seconds": _timeout_seconds,
    "model_names": _model_names,
    "poll": _poll,
    "hold_ceilings_usd": _hold_ceilings_usd,
}
