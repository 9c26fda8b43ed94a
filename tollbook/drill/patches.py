"""What differs in a drill's processes. It is patched in from here, so the product has no switch for any of it."""

import os
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from pkgutil import resolve_name
from typing import Any

from django.apps import AppConfig
from django.conf import settings

from billing.ids import new_id
from providers.outcomes import Status

WITHOUT_VARIABLE = "_TOLLBOOK_DRILL_WITHOUT"
SILENCE_SECONDS = 8

SHORTER_WAITS = {
    "billing.book.reaper:BEAT_SECONDS": 0.5,
    "billing.book.reaper:SILENCE": timedelta(seconds=SILENCE_SECONDS),
    "billing.book.reaper:GRACE": timedelta(seconds=5),
    "billing.engines.claims:LEASE_SECONDS": 7,
    "billing.jobs.shifts:LEASE_SECONDS": 5,
    "billing.jobs.shifts:RENEW_SECONDS": 1,
}


class Patches(AppConfig):
    name = "tollbook.drill"

    def ready(self) -> None:
        for target, value in SHORTER_WAITS.items():
            _replace(target, value)
        if without := os.environ[WITHOUT_VARIABLE]:
            SAFEGUARDS[without]()


def _replace(target: str, value: Any) -> Any:
    """Returns what was there. A target that has been renamed is an error."""
    original = resolve_name(target)
    owner, _, name = target.replace(":", ".").rpartition(".")
    setattr(resolve_name(owner), name, value)
    return original


def _refund_doubt() -> None:
    def charge_for(outcome: Any, estimate_usd: Any) -> Any:
        if outcome.status is Status.UNRESOLVED:
            outcome.status = Status.NEVER_DISPATCHED
        return usual(outcome, estimate_usd)

    usual = _replace("billing.book.rules:charge_for", charge_for)


def _ignore_a_full_disk() -> None:
    def add(spool: Any, facts: Any) -> None:
        with suppress(sqlite3.Error):
            usual(spool, facts)

    usual = _replace("billing.book.spool:Spool.add", add)


def _commit_lazily() -> None:
    settings.DATABASES["default"]["OPTIONS"]["options"] = "-c synchronous_commit=off"


SAFEGUARDS: dict[str, Callable[[], object]] = {
    "spool": lambda: _replace("billing.book.spool:Spool.add", lambda spool, facts: None),
    "full-disk": _ignore_a_full_disk,
    "reaper": lambda: _replace("billing.book.reaper:reap", lambda: 0),
    "outage-grace": lambda: _replace("billing.book.reaper:GRACE", timedelta(0)),
    "floor": _refund_doubt,
    "commit-in-doubt": lambda: _replace("billing.book.writer:CommitInDoubt", type("Never", (Exception,), {})),
    "durable-commits": _commit_lazily,
    "credit-check": lambda: _replace("billing.book.funds:check_credits", lambda *arguments: None),
    "idempotency": lambda: _replace("billing.services.credits:keyed_id", lambda prefix, *key: new_id(prefix)),
    "redaction": lambda: _replace("providers.endings:redact", lambda text, target: text),
}
