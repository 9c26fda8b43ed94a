"""Comparing a provider's file with the ledger, and booking the repairs that were previewed."""

from collections.abc import Iterator
from itertools import groupby, islice
from operator import attrgetter
from tempfile import TemporaryFile
from typing import IO, Any

import msgspec
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Count, Q, QuerySet, Sum
from django.utils import timezone
from msgspec.structs import asdict

from billing import book
from billing.book import Reason, Refused
from billing.models import AuditEvent, Reconciliation, Repair
from billing.money import ZERO
from billing.reports import reconciliation as reports
from billing.reports.reconciliation import Options, Stage
from billing.reports.rows import jsonable
from billing.services.editing import invalid
from billing.text import clean
from providers.models import Upstream
from providers.prices import PriceHistory, PriceList
from tenants.models import validate_time_zone

BOOKED_AT_ONCE = 50  # calls of these tenants wait meanwhile

_decode_repair = msgspec.json.Decoder(reports.Repair).decode
_decode_operation = msgspec.json.Decoder(book.Settle | book.EndJob).decode


def _unseen(name: str, unit: str, size: int) -> Any:
    return lambda done: None


def reconcile(
    file: IO[bytes],
    upstream: str,
    options: Options,
    *,
    file_name: str = "",
    actor: str,
    stage: Stage = _unseen,
) -> Reconciliation:
    """Compare, and keep the repairs as a preview. No credits move."""
    account, (history, current) = _upstream(upstream), _prices()
    try:
        validate_time_zone(options.time_zone)
    except ValidationError as error:
        raise ValidationError({"time_zone": error}) from None
    run = Reconciliation(
        upstream=account.name, file_name=clean(file_name), prices=_named(current), actor=actor
    )
    with reports.compare(file, account, options, history, current, stage) as (comparison, repairs):
        run.comparison = msgspec.to_builtins(jsonable(comparison))
        run.differences = run.comparison.pop("differences")
        return _keep(run, repairs)


def price_unpriced(*, upstream: str = "", provider: str = "", model: str = "", actor: str) -> Reconciliation:
    """Preview a correction for each unpriced row that has a price now."""
    history, current = _prices()
    run = Reconciliation(upstream=upstream and _upstream(upstream).name, prices=_named(current), actor=actor)
    return _keep(run, reports.priceable(run.upstream, clean(provider), clean(model), history, current))


def book_repairs(run: Reconciliation, *, actor: str, stage: Stage = _unseen) -> int:
    """Returns how many corrections this call booked. If it is cut short, the next call books the rest."""
    offered = run.repairs.filter(state=Repair.State.OFFERED).order_by("id")
    if offered.filter(ground=reports.Ground.PRICE).exists() and run.prices != _named(_prices()[1]):
        raise Refused(
            Reason.CONFLICT, "Prices have changed since this preview. Make a new one, and book that."
        )
    booked, after, progress = 0, 0, stage("Booking", " repairs", offered.count())
    while True:
        with transaction.atomic():
            repairs = list(offered.filter(id__gt=after).select_for_update()[:BOOKED_AT_ONCE])
            if not repairs:
                return booked
            booked += _book(run, repairs, actor)
        after = repairs[-1].pk
        progress(len(repairs))


def in_brief() -> QuerySet[Reconciliation]:
    return Reconciliation.objects.defer("differences")


def summary(run: Reconciliation) -> dict[str, Any]:
    """The reconciliation as REST and `--json` give it."""
    counted = ~Q(state=Repair.State.OVERTAKEN)
    differences = {} if "differences" in run.get_deferred_fields() else {"differences": run.differences}
    states = {state: Count("id", filter=Q(state=state)) for state in Repair.State.values}
    tenants = run.repairs.filter(counted).values_list("tenant__slug").annotate(Count("id"), Sum("amount"))
    return jsonable(
        {
            "id": run.pk,
            "upstream": run.upstream,
            "file_name": run.file_name,
            "actor": run.actor,
            "created_at": run.created_at,
            "booked_at": run.booked_at,
            "comparison": run.comparison and run.comparison | differences,
            "repairs": {
                **run.repairs.aggregate(
                    **states,
                ),
                "amount": sum((amount for *_, amount in tenants), ZERO),
                "tenants": [
                    {"tenant": slug, "repairs": count, "amount": amount}
                    for slug, count, amount in sorted(tenants)
                ],
            },
        }
    )


def _book(run: Reconciliation, repairs: list[Repair], actor: str) -> int:
    operations = [_decode_operation(bytes(repair.operation)) for repair in repairs]
    for operation in operations:
        operation.actor, operation.extra = actor, operation.extra | {"reconciliation": run.pk}
    # The book corrects a request once. Asked again, it answers with the correction that is there.
    corrections = [
        book.Correct(tenant_id=tenant_id, req_id="", settlements=list(settlements))
        for tenant_id, settlements in groupby(operations, attrgetter("tenant_id"))
    ]
    rows = []
    for result in book.apply(corrections):
        if isinstance(result, Refused):
            raise result
        rows += result
    for repair, row in zip(repairs, rows, strict=True):
        if row.extra.get("reconciliation") == run.pk:
            repair.state, repair.amount = Repair.State.BOOKED, row.amount
        else:
            repair.state = Repair.State.OVERTAKEN
    Repair.objects.bulk_update(repairs, ["state", "amount"])
    if Reconciliation.objects.filter(pk=run.pk, booked_at=None).update(booked_at=timezone.now()):
        AuditEvent.record(actor, "reconciliation.book", run.pk, upstream=run.upstream, file=run.file_name)
        run.refresh_from_db(fields=["booked_at"])
    return sum(repair.state == Repair.State.BOOKED for repair in repairs)


def _keep(run: Reconciliation, repairs: Iterator[reports.Repair]) -> Reconciliation:
    """A preview is saved whole or not at all. The repairs wait on disk, so no transaction spans the ledgers."""
    with TemporaryFile() as waiting:
        waiting.writelines(msgspec.json.encode(repair) + b"\n" for repair in repairs)
        waiting.seek(0)
        with transaction.atomic():
            run.save()
            while some := [asdict(_decode_repair(line)) for line in islice(waiting, 1000)]:
                Repair.objects.bulk_create(Repair(reconciliation=run, **fields) for fields in some)
    return run


def _upstream(name: str) -> Upstream:
    """A retired upstream still gets its last invoice."""
    if found := Upstream.objects.filter(name=clean(name)).order_by("-id").first():
        return found
    names = ", ".join(Upstream.objects.values_list("name", flat=True).distinct()[:30])
    raise invalid(
        "upstream", f"There is no such upstream. {f'Use one of: {names}.' if names else 'Add one first.'}"
    )


def _prices() -> tuple[PriceHistory, PriceList]:
    history = PriceHistory.load()
    return history, history.current(timezone.now())


def _named(prices: PriceList) -> str:
    return f"{prices.stamp.snapshot} override#{prices.stamp.last_override_id}"
