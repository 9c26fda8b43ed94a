"""Brings a tenant's stored lots and draws up to its ledger."""

from collections import defaultdict
from typing import Any

from django.db import transaction
from django.db.models import Q

from billing.book.lots import COLUMNS, Replay, draw_order
from billing.ledger import store as ledger
from billing.ledger.rows import Kind, Row
from billing.models import Draw, DrawMark, Lot

PAGE = 5000


def catch_up(tenant_id: int) -> None:
    while _catch_up_a_page(tenant_id) == PAGE:
        pass


def live_lots(tenant_id: int) -> list[Lot]:
    return sorted(Lot.objects.filter(tenant_id=tenant_id, remaining__gt=0), key=draw_order)


@transaction.atomic(savepoint=False)
def _catch_up_a_page(tenant_id: int) -> int:
    mark, _ = DrawMark.objects.select_for_update().get_or_create(tenant_id=tenant_id)
    page = ledger.select(
        tenant_id, f"seq BETWEEN {mark.seq + 1} AND {mark.seq + PAGE}", limit=PAGE, columns=COLUMNS
    )
    if not page:
        return 0
    draws = Draw.objects.filter(tenant_id=tenant_id)
    known_draws = list(draws.order_by("-last_seq", "-id")[:1]) if mark.seq else []
    # Only a row that undoes another needs any history.
    undone = {row.req_id for row in page if row.amount > 0 and row.kind in (Kind.REFUND, Kind.CORRECTION)}
    records: dict[str, list[Row]] = defaultdict(list)
    if undone:
        for row in ledger.rows(tenant_id, Q(req_id__in=undone)):
            records[row.req_id].append(row)
        seqs = [row.seq for record in records.values() for row in record if row.seq <= mark.seq]
        theirs = Q(last_seq__gte=min(seqs, default=mark.seq), first_seq__lte=max(seqs, default=0))
        last = Q(pk__in=[draw.pk for draw in known_draws])
        known_draws = list(draws.filter(theirs | last | Q(kind=Draw.Kind.REPAYMENT)).order_by("id"))
    if undone or any(row.kind is Kind.REVERSAL for row in page):
        known_lots = list(Lot.objects.filter(tenant_id=tenant_id))
    else:
        known_lots = live_lots(tenant_id) if mark.seq else []

    before, open_draw = {lot.seq: _standing(lot) for lot in known_lots}, known_draws[-1:]
    replay = Replay(tenant_id, known_lots, known_draws, mark.debt, records.__getitem__)
    for row in page:
        replay.take(row)

    for lot in known_lots:
        if _standing(lot) != before[lot.seq]:
            lot.save(update_fields=["remaining", "expired", "reversed_at", "expires_at"])
    Lot.objects.bulk_create([lot for lot in replay.lots.values() if lot.pk is None])
    for draw in open_draw:
        draw.save(update_fields=["last_seq", "credits"])
    Draw.objects.bulk_create([draw for draw in replay.draws if draw.pk is None])
    mark.seq, mark.debt = page[-1].seq, replay.debt
    mark.save()
    return len(page)


def _standing(lot: Lot) -> tuple[Any, ...]:
    return lot.remaining, lot.expired, lot.reversed_at, lot.expires_at
