"""Ends a stretch of time for good, so that what is read of it can never change."""

from datetime import datetime

from django.db import connection, transaction
from django.db.models import Q

from billing.book.store import LOCK_WAIT_MS
from billing.models import Account


def seal(moment: datetime, tenant_id: int | None = None) -> None:
    """After this, every row dated before a past moment is committed, and no other will be.

    A transaction takes its time once it has the account's lock, and may commit after the moment. So this waits
    for the lock, and leaves the moment as the account's `ts`, which no later row goes below whatever the clock says.
    """
    unsealed = Account.objects.filter(Q(ts=None) | Q(ts__lt=moment))
    if tenant_id is not None:
        unsealed = unsealed.filter(tenant_id=tenant_id)
    with transaction.atomic():
        unsealed.filter(pk__in=unsealed.select_for_update(no_key=True, skip_locked=True)).update(ts=moment)
    # One at a time, so that waiting for one account keeps no other locked.
    for busy in unsealed.values_list("pk", flat=True):
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute(f"SET LOCAL lock_timeout = {LOCK_WAIT_MS:d}")
            unsealed.filter(pk=busy).update(ts=moment)
