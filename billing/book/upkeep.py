"""What beat does for accounts that nobody is using."""

from datetime import timedelta

from django.db.models import F, Q, Value
from django.db.models.functions import Coalesce, Now

from billing.book import draws, parking, store
from billing.book.operations import Tend
from billing.models import Account

TEND_AT_ONCE = 10  # their accounts stay locked until the last is done
MAX_ROWS_BEHIND = 5000
MAX_TIME_BEHIND = timedelta(minutes=10)
CATCH_UPS_A_TICK = 50


def tend_due_accounts() -> None:
    due = list(Account.objects.filter(due_at__lte=Now()).order_by("due_at").values_list("pk", flat=True))
    for first in range(0, len(due), TEND_AT_ONCE):
        parking.apply_around_locks(
            [Tend(tenant_id=pk, req_id="") for pk in due[first : first + TEND_AT_ONCE]]
        )


def refresh(tenant_id: int) -> None:
    """Make a tenant's lots exact for a reader. Its calls wait only if something is due to lapse or renew."""
    draws.catch_up(tenant_id)
    if Account.objects.filter(pk=tenant_id, due_at__lte=Now()).exists():
        store.tend(tenant_id)


def catch_up_draws() -> None:
    """Keep lots near enough to the ledger that whoever needs them exact has little left to do."""
    accounts = Account.objects.annotate(behind=F("seq") - Coalesce("tenant__draw_mark__seq", Value(0)))
    recently = Q(tenant__draw_mark__caught_up_at__gt=Now() - MAX_TIME_BEHIND)
    lagging = accounts.filter(Q(behind__gt=MAX_ROWS_BEHIND) | ~recently, behind__gt=0).order_by("-behind")
    for tenant_id in lagging.values_list("pk", flat=True)[:CATCH_UPS_A_TICK]:
        draws.catch_up(tenant_id)
