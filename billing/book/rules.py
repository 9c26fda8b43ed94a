"""The life of a reservation. Each rule checks first and changes after, so a refusal changes nothing."""

from datetime import timedelta
from decimal import Decimal

from msgspec.structs import replace

from billing.book import funds, limits
from billing.book.charges import Charge, charge_for, correcting_amount
from billing.book.operations import Admit, Own, Reap, Reserve, Restore, Settle, Submit
from billing.book.refusals import Reason, Refused, meter_unavailable, reused_key, unpriced
from billing.book.state import Account, Books, Reservation
from billing.ledger.rows import Basis, Kind, Row
from billing.models import Venue
from billing.money import ZERO, round_usd, to_credits
from billing.text import clean
from providers.outcomes import Outcome, Status, Unpriced, total_usd
from providers.usage import Usage

MAX_DETAIL = 1000


def admit(op: Admit, account: Account, books: Books) -> None:
    limits.check_access(books.catalog, books.now, op.tenant_id, op.caller, op.upstream, new_work=op.new_work)
    _check_fresh(op, books)
    if op.new_work:
        limits.count_request(books, limits.check_pace(books, account, op.caller, op.upstream, slot=False))


def reserve(op: Reserve, account: Account, books: Books) -> Reservation | Row:
    # Read under the account's lock, so whatever is booked after a withdrawal comes after this transaction.
    if op.withdrawn:
        raise meter_unavailable()
    if op.fingerprint:
        first = books.reservation(account, op.req_id) or _settling_row(books.record(account, op.req_id))
        if first:
            if first.fingerprint != op.fingerprint:
                raise reused_key()
            return first

    caller, quote = op.caller, op.quote
    models = [demand.model for demand in quote.demands]
    tenant = limits.check_access(books.catalog, books.now, op.tenant_id, caller, op.upstream, models)
    _check_fresh(op, books)
    if quote.unpriced_model is not None and not tenant.exempt:
        raise unpriced(quote.unpriced_model)
    windows = limits.check_pace(books, account, caller, op.upstream, slot=True)
    rate = _rate(op, models, books, exempt=tenant.exempt)
    reservation = Reservation(
        req_id=op.req_id,
        tenant_id=op.tenant_id,
        started_at=books.now,
        deadline=books.now + timedelta(seconds=op.deadline_seconds),
        process_id=op.process_id,
        fingerprint=op.fingerprint,
        hold=to_credits(quote.hold_usd, rate),
        estimate_usd=round_usd(quote.estimate_usd),
        credits_per_usd=rate,
        exempt=tenant.exempt,
        price_stamp=quote.stamp,
        key_id=caller.key_id,
        user=clean(caller.user),
        tags={clean(name): clean(value) for name, value in caller.tags.items()},
        upstream=op.upstream,
        provider=clean(op.provider),
        endpoint=clean(op.endpoint),
        requested_model=clean(models[0]) if models else "",
        venue=caller.venue,
        actor=clean(caller.actor),
        reference=clean(caller.reference),
    )
    if not tenant.exempt:
        funds.check_credits(books, account, reservation, quote)
    funds.check_budgets(books, account, reservation, quote)

    limits.count_request(books, windows)
    _hold(books, account, reservation)
    return reservation


def restore(op: Restore, account: Account, books: Books) -> None:
    if not books.reservation(account, op.req_id) and not books.record(account, op.req_id):
        _hold(books, account, op.reservation)


def submit(op: Submit, account: Account, books: Books) -> Row:
    reservation = books.reservation(account, op.req_id)
    if reservation is None or reservation.submit_seq:
        # A repeat, or the reaper came first. In that case the job's ending will correct the floor.
        row = _recorded(books, account, op.req_id)[0]
    else:
        row = _row_for(Kind.SUBMIT, reservation, books)
        _describe(row, op.outcome, op.duration_ms)
        row.job_id, row.status, row.unpriced_reason = (
            clean(op.job_id),
            "submitted",
            Unpriced.SETTLEMENT_PENDING,
        )
        books.post(account, row)
        books.close(account, reservation)
        books.open(
            account, replace(reservation, job_id=row.job_id, submit_seq=row.seq, deadline=None, process_id="")
        )
    _own_created(books, account, row, op.outcome)
    return row


def settle(op: Settle, account: Account, books: Books) -> Row:
    reservation = books.reservation(account, op.req_id)
    if reservation is None:
        return _settle_again(op, account, books)

    row = _row_for(Kind.SETTLEMENT if reservation.submit_seq else Kind.CALL, reservation, books)
    _price(row, op, charge_for(op.outcome, reservation.estimate_usd), reservation.credits_per_usd)
    row.amount = -row.credits
    if row.basis is Basis.FLOOR:
        row.price_stamp = reservation.price_stamp
    books.post(account, row)
    books.close(account, reservation)
    funds.count_in_budgets(books, account, reservation, held=-reservation.hold, spent=row.credits)
    _own_created(books, account, row, op.outcome)
    return row


def reap(op: Reap, account: Account, books: Books) -> Row | None:
    reservation = books.reservation(account, op.req_id)
    if reservation is None or reservation.submit_seq:
        return None
    unresolved = Outcome(status=Status.UNRESOLVED, detail=op.why)
    return settle(Settle(tenant_id=op.tenant_id, req_id=op.req_id, outcome=unresolved), account, books)


def own(op: Own, account: Account, books: Books) -> None:
    books.own(account, op.upstream, op.req_id, op.refs, input_tokens=op.input_tokens, facts=op.facts)


def _settle_again(op: Settle, account: Account, books: Books) -> Row:
    """A repeat returns the first result, unless it brings the truth about a floor: that is booked, once."""
    rows = _recorded(books, account, op.req_id)
    first = _settling_row(rows)
    assert first and first.credits_per_usd, "a request with rows and no hold has been settled"
    _own_created(books, account, first, op.outcome)
    charge = charge_for(op.outcome, ZERO)
    if first.basis is not Basis.FLOOR or charge.basis is Basis.FLOOR:
        return first
    if corrected := next((row for row in rows if row.kind is Kind.CORRECTION), None):
        return corrected

    row = replace(first, kind=Kind.CORRECTION, supersedes=first.seq, price_stamp=None, extra={})
    _price(row, op, charge, first.credits_per_usd)
    refunded = sum((row.amount for row in rows if row.kind is Kind.REFUND), ZERO)
    row.amount = correcting_amount(first.credits, row.credits, refunded)
    books.after_repricing(account)
    if row.venue in Venue.values:
        books.changes.corrected_attempts.append(row)
    return books.post(account, row)


def _check_fresh(op: Admit | Reserve, books: Books) -> None:
    if op.pricing_version not in (None, books.version.pricing):
        raise Refused(
            Reason.STALE_QUOTE, "Prices or upstreams have just changed. Try again.", retry_after_seconds=1
        )


def _rate(op: Reserve, models: list[str], books: Books, *, exempt: bool) -> Decimal:
    in_force = books.catalog.access.rates.in_force
    rates = {in_force(op.tenant_id, op.provider, model, books.now) for model in {*models} or {""}}
    if len(rates) > 1 and not exempt:
        raise Refused(
            Reason.INVALID_REQUEST,
            "These models are sold at different rates. Send one request for each model.",
        )
    return max(rates)


def _hold(books: Books, account: Account, reservation: Reservation) -> None:
    books.open(account, reservation)
    funds.count_in_budgets(books, account, reservation, held=reservation.hold)


def _recorded(books: Books, account: Account, req_id: str) -> list[Row]:
    rows = books.record(account, req_id)
    if not rows or rows[0].kind not in (Kind.CALL, Kind.SUBMIT):
        raise Refused(Reason.NOT_FOUND, f"This tenant has no reservation {clean(req_id)}. Check the id.")
    return rows


def _settling_row(rows: list[Row]) -> Row | None:
    return next((row for row in rows if row.kind in (Kind.CALL, Kind.SETTLEMENT)), None)


def _row_for(kind: Kind, reservation: Reservation, books: Books) -> Row:
    return Row(
        kind=kind,
        req_id=reservation.req_id,
        fingerprint=reservation.fingerprint,
        supersedes=reservation.submit_seq,
        ts=books.now,
        started_at=reservation.started_at,
        duration_ms=max(0, int((books.now - reservation.started_at).total_seconds() * 1000)),
        key_id=reservation.key_id,
        user=reservation.user,
        tags=reservation.tags,
        actor=reservation.actor,
        reference=reservation.reference,
        exempt=reservation.exempt,
        upstream=reservation.upstream,
        provider=reservation.provider,
        endpoint=reservation.endpoint,
        venue=reservation.venue,
        requested_model=reservation.requested_model,
        model=reservation.requested_model,
        job_id=reservation.job_id,
        credits_per_usd=reservation.credits_per_usd,
        hold=reservation.hold,
        estimate=to_credits(reservation.estimate_usd, reservation.credits_per_usd),
    )


def _describe(row: Row, outcome: Outcome, duration_ms: int | None) -> None:
    row.status, row.detail = outcome.status, clean(outcome.detail, MAX_DETAIL)
    row.model = clean(outcome.model) or row.model
    row.provider = row.provider or clean(outcome.provider)
    row.service_tier = clean(outcome.service_tier) or row.service_tier
    row.provider_request_id = clean(outcome.provider_request_id) or row.provider_request_id
    row.http_status = outcome.http_status or row.http_status
    if duration_ms is not None:
        row.duration_ms = duration_ms


def _price(row: Row, op: Settle, charge: Charge, credits_per_usd: Decimal) -> None:
    _describe(row, op.outcome, op.duration_ms)
    row.attempts, row.actor, row.extra = (
        row.attempts if op.attempts is None else op.attempts,
        clean(op.actor) or row.actor,
        {**op.extra},
    )
    row.basis, row.items, row.unpriced_reason = charge.basis, charge.items, charge.unpriced_reason
    row.cost_usd, row.credits = charge.cost_usd, to_credits(total_usd(charge.items), credits_per_usd)
    if row.credits < 0:
        raise ValueError(f"{op.req_id} would be charged a negative amount")
    if cost := op.outcome.cost:
        row.pricing_key, row.pricing_snapshot = clean(cost.pricing_key), cost.pricing_snapshot
        row.estimated, row.cache_saved_usd = cost.estimated, round_usd(cost.cache_saved_usd)
    if usage := op.outcome.usage:
        row.usage_source = op.outcome.usage_source
        row.input_tokens, row.output_tokens = usage.input_tokens, usage.output_tokens
        row.cache_read_tokens, row.cache_write_tokens = usage.cache_read_tokens, usage.cache_write_tokens
        row.reasoning_tokens = usage.reasoning_tokens
        if usage.units:
            row.extra["units"] = usage.units
        if usage.modifiers:
            row.extra["modifiers"] = {name: clean(value) for name, value in usage.modifiers.items()}


def _own_created(books: Books, account: Account, row: Row, outcome: Outcome) -> None:
    for ref in outcome.created:
        used = outcome.usage or Usage()
        size = used.output_tokens
        if ref.kind != "item":  # a request that continues from a response reads its input again too
            size += used.input_tokens + used.cache_read_tokens + used.cache_write_tokens
        books.own(account, row.upstream, row.req_id, [ref], input_tokens=size)
