"""Requests in March 2026, booked at real prices, and files to set against them."""

import io
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from billing import book
from billing.book import clock
from billing.ids import new_id
from billing.ledger import store
from billing.reports.reconciliation import Options
from billing.services import reconciliation as service
from providers import endings
from providers.models import Upstream
from providers.outcomes import Outcome, Status
from providers.prices import PriceHistory, set_override
from providers.usage import Demand, Reading, Usage
from tests.support.books import TenantFactory


def at(day, hour=12, minute=0):
    return datetime(2026, 3, day, hour, minute, tzinfo=UTC)


class Month:
    def __init__(self):
        with clock.set_to(at(1, 0) - timedelta(days=9)):
            self.acme = TenantFactory(slug="acme", credits=10_000)
            self.internal = TenantFactory(slug="internal", operator_exempt=True)
        for name in ("openai", "anthropic"):
            Upstream.objects.create(name=name, provider=name, credential="sk-test")
        self.history = PriceHistory.load()

    def price(self, model, **prices):
        set_override("openai", model, prices)
        self.history = PriceHistory.load()

    def start(self, when, model="gpt-4o", tenant=None, upstream="openai", limit=1000):
        target = Upstream.objects.get(name=upstream).target()
        prices = self.history.current(datetime.now(UTC))
        quote = prices.quote(target, "chat", [Demand(model=model, input_tokens=1000, output_limit=limit)])
        reserve = book.Reserve(
            tenant_id=(tenant or self.acme).pk,
            req_id=new_id(),
            caller=book.Caller(),
            quote=quote,
            upstream=upstream,
            provider=target.provider,
        )
        with clock.set_to(when):
            book.apply_one(reserve)
        return reserve, prices, target

    def call(self, when, model="gpt-4o", usage=None, *, id="", seconds=1, status=Status.SUCCEEDED, **terms):
        """At gpt-4o's prices, the usual usage costs $0.035."""
        reserve, prices, target = self.start(when, model, **terms)
        parts = [Usage(input_tokens=10_000, output_tokens=1000)] if usage is None else usage
        reading = Reading(model=model, usage=parts, provider_request_id=id)
        outcome = endings.outcome_of(status, reading, reserve.quote, prices, target)
        with clock.set_to(when + timedelta(seconds=seconds)):
            return book.apply_one(
                book.Settle(tenant_id=reserve.tenant_id, req_id=reserve.req_id, outcome=outcome)
            )

    def floor(self, when, model="gpt-4o", **terms):
        """At gpt-4o's prices it is $0.0125."""
        return self.call(when, model, [], status=Status.UNRESOLVED, **terms)

    def job(self, when, job_id, ending=None, model="gpt-4o"):
        reserve, _, _ = self.start(when, model)
        of_it = {"tenant_id": reserve.tenant_id, "req_id": reserve.req_id}
        with clock.set_to(when):
            row = book.apply_one(
                book.Submit(job_id=job_id, outcome=Outcome(status=Status.SUCCEEDED), **of_it)
            )
            return book.apply_one(book.Settle(outcome=Outcome(status=ending), **of_it)) if ending else row

    def compare(self, content, upstream="openai", **options):
        file = io.BytesIO(content.encode())
        return service.reconcile(file, upstream, Options(**options), actor="cli:test")

    def corrections(self):
        rows = store.rows(self.acme.pk) + store.rows(self.internal.pk)
        return {row.req_id: row for row in rows if row.kind == "correction"}


def by_day(*lines):
    """Each line is a day of the month, a model and dollars."""
    return "date,model,amount\n" + "".join(f"2026-03-{day:02},{model},{usd}\n" for day, model, usd in lines)


def by_id(*lines):
    """Each line is an id, a day of the month and dollars for gpt-4o."""
    return "request_id,date,model,amount\n" + "".join(
        f"{id},2026-03-{day:02},gpt-4o,{usd}\n" for id, day, usd in lines
    )


def explained(run):
    """Dollars by cause, for each day and model that differs. Whatever the causes, they must add up."""
    found = run.comparison
    assert sum(map(Decimal, found["causes"].values())) == Decimal(found["difference_usd"])
    for one in run.differences:
        assert sum(Decimal(why["usd"]) for why in one["explanations"]) == Decimal(one["difference_usd"])
    return {
        (int(one["day"][-2:]), one["model"]): {why["cause"]: why["usd"] for why in one["explanations"]}
        for one in run.differences
    }


def implied(run):
    whys = [why for one in run.differences for why in one["explanations"]]
    return {price["unit"]: price["implied_usd"] for why in whys for price in why["implied_prices"]}


def offered(run):
    return {repair.req_id: (repair.ground, repair.cost_usd) for repair in run.repairs.all()}
