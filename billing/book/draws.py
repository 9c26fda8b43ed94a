"""Brings a tenant's stored lots and draws up to its ledger."""

from functools import partial
from typing import Any

from django.db import transaction
from django.db.models import Q

from billing.book.lots import CHARGES, Replay, draw_order
from billing.ledger import store as ledger
from billing.ledger.rows import Kind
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
    page = ledger.columns(tenant_id, ["seq", "kind", "amount", "ts", "started_at"], Q(seq__gt=mark.seq), PAGE)
    if not page:
        return 0
    # Nearly all rows are charges. Only the rest are read whole, and only some need the tenant's history.
    others = [r.seq for r in page if r.kind != Kind.SUBMIT and not (r.kind in CHARGES and r.amount <= 0)]
    whole = {row.seq: row for row in ledger.rows(tenant_id, Q(seq__in=others))}
    lots, draws = Lot.objects.filter(tenant_id=tenant_id), Draw.objects.filter(tenant_id=tenant_id)
    if any(row.kind in (Kind.REFUND, Kind.CORRECTION, Kind.REVERSAL) for row in whole.values()):
        known_lots, known_draws = list(lots), list(draws.order_by("id"))
    else:
        known_lots, known_draws = live_lots(tenant_id), list(draws.order_by("-id")[:1])

    before, open_draw = {lot.seq: _standing(lot) for lot in known_lots}, known_draws[-1:]
    replay = Replay(tenant_id, known_lots, known_draws, mark.debt, partial(ledger.record, tenant_id))
    for row in page:
        replay.take(whole.get(row.seq, row))

    changed = [lot for lot in known_lots if _standing(lot) != before[lot.seq]]
    Lot.objects.bulk_update(changed, ["remaining", "expired", "reversed_at"], batch_size=100)
    Lot.objects.bulk_create([lot for lot in replay.lots.values() if lot.pk is None])
    for draw in open_draw:
        draw.save(update_fields=["last_seq", "credits"])
    Draw.objects.bulk_create([draw for draw in replay.draws if draw.pk is None])
    mark.seq, mark.debt = page[-1].seq, replay.debt
    mark.save()
    return len(page)


def _standing(lot: Lot) -> tuple[Any, ...]:
    return lot.remaining, lot.expired, lot.reversed_at
