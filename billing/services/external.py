"""Spend that does not pass through the gateway: the caller reserves, calls the provider itself and settles.

These leave no audit event, since the ledger row names the actor.
"""

from decimal import Decimal

import msgspec
from django.utils import timezone
from msgspec import Struct
from msgspec.structs import replace

from billing import book, models
from billing.book import Reason, Refused
from billing.book.operations import DEFAULT_DEADLINE_SECONDS
from billing.catalog import Catalog
from billing.ids import keyed_id
from billing.ledger import store as ledger
from billing.ledger.rows import Row
from billing.money import ZERO
from billing.services.editing import invalid
from billing.services.idempotency import fingerprint
from providers.outcomes import Cost, Item, Outcome, PriceStamp, Quote, Status, Unpriced, total_usd
from providers.prices.fields import REPORTED_COST
from providers.prices.pricelist import REPORTED
from providers.usage import Demand, Reading, Usage
from tenants.models import Scope

VENUE = "external"
ID_PREFIX = "req_ext"  # so that an id alone tells who may settle it
OUTCOMES = (Status.SUCCEEDED, Status.PROVIDER_ERROR, Status.UNRESOLVED, Status.NEVER_DISPATCHED)


class Intent(Struct, kw_only=True):
    """What a caller is about to spend."""

    estimate_usd: Decimal
    hold_usd: Decimal | None = None
    deadline_seconds: float = DEFAULT_DEADLINE_SECONDS
    provider: str = ""
    model: str = ""
    endpoint: str = ""
    user: str = ""
    tags: dict[str, str] = {}
    reference: str = ""


class Report(Struct, kw_only=True):
    """How a caller says that its call ended."""

    outcome: Status
    usd: Decimal | None = None
    usage: Usage | None = None
    cut_short: bool = False  # an error came after content, so `usage` is only what was seen
    provider: str = ""
    model: str = ""
    service_tier: str = ""
    provider_request_id: str = ""
    http_status: int | None = None
    detail: str = ""


class _Terms(Struct):
    """What a reservation captured."""

    provider: str
    model: str
    estimate_usd: Decimal
    stamp: PriceStamp | None  # None once it has settled for good
    settled: bool
    job_id: str = ""


def reserve(
    catalog: Catalog, tenant_id: int, intent: Intent, *, key_id: str, idempotency_key: str, actor: str
) -> book.Reservation | Row:
    """The open hold or, for a repeat that comes after the settlement, its row."""
    hold_usd = intent.estimate_usd if intent.hold_usd is None else intent.hold_usd
    if hold_usd < intent.estimate_usd:
        raise invalid("hold_usd", "This is the most that the call should cost. Give estimate_usd or more.")
    return book.apply_one(
        book.Reserve(
            tenant_id=tenant_id,
            req_id=keyed_id(ID_PREFIX, tenant_id, idempotency_key),
            fingerprint=fingerprint(**msgspec.structs.asdict(replace(intent, hold_usd=hold_usd))),
            caller=book.Caller(
                key_id=key_id,
                scope=Scope.METER,
                venue=VENUE,
                user=intent.user,
                tags=intent.tags,
                actor=actor,
                reference=intent.reference,
            ),
            quote=Quote(
                hold_usd=hold_usd,
                estimate_usd=intent.estimate_usd,
                stamp=catalog.pricing.prices.current(timezone.now()).stamp,
                demands=[Demand(model=intent.model)] if intent.model else [],
            ),
            provider=intent.provider,
            endpoint=intent.endpoint,
            deadline_seconds=intent.deadline_seconds,
        )
    )


def settle(
    catalog: Catalog, tenant_id: int, req_id: str, report: Report, *, actor: str, by_operator: bool
) -> Row:
    """End a reservation, or correct the floor that ended it. The operator may correct any request's floor."""
    _check_consistent(report)
    job_id = ""
    if not req_id.startswith(f"{ID_PREFIX}_"):
        _check_correctable(terms := _terms(tenant_id, req_id), by_operator)
        job_id = terms.job_id
    outcome = Outcome(
        status=report.outcome,
        work_began=report.cut_short,
        usage=report.usage,
        usage_source="caller" if report.usage else "absent",
        provider=report.provider,
        model=report.model,
        service_tier=report.service_tier,
        provider_request_id=report.provider_request_id,
        http_status=report.http_status,
        detail=report.detail,
    )
    if report.usd or (report.usd is not None and report.outcome is Status.SUCCEEDED):
        outcome.cost = Cost(items=[Item(REPORTED_COST, Decimal(1), report.usd)], pricing_snapshot=REPORTED)
    elif report.usage and report.usd is None:
        _price_usage(outcome, report.usage, _terms(tenant_id, req_id), catalog)
    if not job_id:
        return book.apply_one(book.Settle(tenant_id=tenant_id, req_id=req_id, outcome=outcome, actor=actor))
    in_doubt = outcome.status is Status.UNRESOLVED or (outcome.work_began and not outcome.cost)
    if outcome.status is not Status.SUCCEEDED and not in_doubt:
        outcome.status = Status.FAILED  # a job's word for it
    return book.apply_one(
        book.EndJob(tenant_id=tenant_id, req_id=req_id, job_id=job_id, outcome=outcome, actor=actor)
    )


def _check_consistent(report: Report) -> None:
    if report.outcome is Status.NEVER_DISPATCHED and (report.usd or report.usage):
        raise invalid("outcome", "A call that never left has no cost or usage. Leave them out.")
    if report.outcome is Status.UNRESOLVED and report.usd is not None:
        raise invalid("usd", "An unresolved call has no known cost. Leave this out, or give another outcome.")
    if report.usage and report.usage.reasoning_tokens > report.usage.output_tokens:
        raise invalid("usage", "output_tokens includes reasoning_tokens. Add the two together.")


def _check_correctable(terms: _Terms, by_operator: bool) -> None:
    if not by_operator:
        raise Refused(
            Reason.SCOPE_NOT_ALLOWED,
            "Tollbook made this reservation and settles it itself. Settle only those made over this API.",
        )
    if not terms.settled:
        raise Refused(
            Reason.CONFLICT, "Tollbook is still following this request. Correct it once it has settled."
        )


def _terms(tenant_id: int, req_id: str) -> _Terms:
    held = models.Reservation.objects.filter(pk=req_id, tenant_id=tenant_id)
    for provider, model, estimate_usd, stamp in held.values_list(
        "provider", "requested_model", "estimate_usd", "price_stamp"
    ):
        return _Terms(provider, model, estimate_usd, msgspec.convert(stamp, PriceStamp), settled=False)
    row = settling_row(tenant_id, req_id)
    return _Terms(row.provider, row.model, ZERO, row.price_stamp, settled=True, job_id=row.job_id)


def settling_row(tenant_id: int, req_id: str) -> Row:
    for row in ledger.record(tenant_id, req_id):
        if row.kind in ("call", "settlement"):
            return row
    raise Refused(Reason.NOT_FOUND, "This tenant has no such reservation. Check the id.")


def _price_usage(outcome: Outcome, usage: Usage, terms: _Terms, catalog: Catalog) -> None:
    provider, model = outcome.provider or terms.provider, outcome.model or terms.model
    if terms.stamp is None:
        return  # a repeat: the book answers with the first result
    if not model:
        raise invalid("model", "Name the model that this usage is priced at, or give usd.")
    history = catalog.pricing.prices
    asked = (
        provider,
        Reading(model=model, service_tier=outcome.service_tier, usage=[usage]),
        Demand(model=model),
    )
    cost = history.at(terms.stamp).cost(*asked)
    if terms.settled and isinstance(cost, Unpriced):
        cost = history.current(timezone.now()).cost(*asked)  # the operator may have priced it since

    if isinstance(cost, Unpriced):
        outcome.missing, outcome.work_began = cost, True
    elif outcome.status is Status.UNRESOLVED:
        if total_usd(cost.items) > terms.estimate_usd:
            outcome.floor = [replace(item, floor=True) for item in cost.items]
    elif outcome.status is Status.PROVIDER_ERROR and outcome.work_began:
        outcome.floor = [replace(item, floor=True) for item in cost.items]
    else:
        outcome.cost = cost
