"""The demo's past, from a few days before the last full month until now. The book writes it, by its own rules."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from decimal import Decimal
from functools import partial
from math import ceil
from random import Random
from typing import Any

from dateutil.relativedelta import relativedelta
from django.db.models import Count, OuterRef

from billing import book, catalog, periods
from billing.book import clock
from billing.book.store import MAX_OPERATIONS
from billing.demo.cast import ACME, ACTOR, CREDITS_SOLD_PER_USD, DAYS_OF_CREDIT_LEFT, STUDIO, WORK, Work
from billing.demo.requests import Event, Request, past_id
from billing.models import Job, JobPoll
from billing.money import ZERO
from providers.outcomes import Status, total_usd
from tenants.models import ApiKey, Tenant

DAY = timedelta(days=1)
LEAD_IN = 4 * DAY  # so that the last full month opens with a balance
BETWEEN_PURCHASES = 14 * DAY
SPARE_CREDITS = 300  # for holds and floors


def last_month(now: datetime) -> datetime:
    return periods.bounds("month", "UTC", now)[0] - relativedelta(months=1)


def write(tenants: dict[str, Tenant], now: datetime) -> None:
    history = History(tenants, now)
    requests = [request for work in WORK for request in history.requests(work)]
    events = [event for request in requests for event in request.events()]
    events += history.incidents(requests)
    events += [purchase for slug in DAYS_OF_CREDIT_LEFT for purchase in history.purchases(slug, events)]
    events += history.renewals()
    events.sort(key=lambda event: event.at)
    for first in range(0, len(events), MAX_OPERATIONS // 2):
        _book(events[first : first + MAX_OPERATIONS // 2])

    JobPoll.objects.bulk_create([poll for request in requests for poll in request.polls])
    polls = JobPoll.objects.filter(job=OuterRef("pk")).order_by().values("job").annotate(count=Count("pk"))
    Job.objects.update(attempts=polls.values("count"))
    for tenant in tenants.values():
        book.tend(tenant.pk)


def _book(events: list[Event]) -> None:
    operations: list[book.Operation] = []
    for at, operation in events:
        operations += [book.SetClock(tenant_id=operation.tenant_id, req_id="", moment=at), operation]
    with clock.set_to(events[0].at):
        for result in book.apply(operations):
            if isinstance(result, book.Refused):
                raise result


class History:
    def __init__(self, tenants: dict[str, Tenant], now: datetime) -> None:
        self.tenants, self.now, self.month = tenants, now, last_month(now)
        self.since, self.random = self.month - LEAD_IN, Random(0)
        self.catalog = catalog.fresh()
        self.prices = self.catalog.pricing.prices.current(now)
        self.keys = {(key.tenant_id, key.name): key for key in ApiKey.objects.all()}

    def requests(self, work: Work) -> Iterator[Request]:
        """More by day than by night, few at weekends, and more as the weeks pass."""
        days = (self.now - self.since).days + 1
        for number in range(days):
            day = self.since + number * DAY
            busy = (0.75 + 0.35 * number / days) * (0.4 if day.weekday() >= 5 else 1.15)
            for _ in range(round(work.per_day * busy * self.random.uniform(0.75, 1.25))):
                at = day + timedelta(hours=self.random.triangular(0.1, 24, 14))
                if at < self.now - timedelta(minutes=5):
                    yield self._request(work, at, self._status(work))

    def incidents(self, requests: list[Request]) -> Iterator[Event]:
        """One of each thing that an operator will meet, all in the last full month."""
        agent, research = (
            next(work for work in WORK if work.feature == name) for name in ("agent", "research")
        )
        acme: dict[str, Any] = {"tenant_id": self.tenants[ACME].pk, "actor": ACTOR}
        on = partial(self.month.replace, hour=10, minute=12)

        terms: dict[str, Any] = {
            "source": "grant",
            "expires_at": on(day=5),
            "reference": "Demo data: launch bonus",
        }
        yield Event(
            on(day=2), book.TopUp(req_id=self._id("top", on(day=2)), credits=Decimal(2000), **terms, **acme)
        )

        lost = self._request(agent, on(day=8), Status.UNRESOLVED)
        yield from lost.events()
        reason = "Demo data: the reply never arrived."
        yield Event(on(day=9), book.Refund(req_id=lost.req_id, op_id="demo", reason=reason, **acme))

        late = self._request(research, on(day=16), Status.ABANDONED)
        requests.append(late)
        yield from late.events()
        yield Event(on(day=17), late.ending(Status.SUCCEEDED))

        reason = "Demo data: goodwill for a slow afternoon."
        yield Event(
            on(day=22),
            book.Adjust(req_id=self._id("adj", on(day=22)), credits=Decimal(150), reason=reason, **acme),
        )

        # Only the exempt tenant may call a model that has no price.
        unpriced = WORK[-1]._replace(provider="openai_compatible", endpoint="chat", model="demo-tuned-model")
        for day in (24, 26, 27):
            yield from self._request(unpriced, on(day=day), Status.SUCCEEDED).events()

    def purchases(self, slug: str, events: list[Event]) -> list[Event]:
        """Round sums, each enough until the next. The last leaves the tenant its days of credit."""
        tenant_id, bought, found = self.tenants[slug].pk, 0, []
        spent = [
            (at, total_usd(op.outcome.cost.items) * self.catalog.access.rates.in_force(tenant_id, "", "", at))
            for at, op in events
            if op.tenant_id == tenant_id and isinstance(op, book.Settle) and op.outcome.cost
        ]
        pace = sum((credits for at, credits in spent if at > self.now - 7 * DAY), ZERO) / 7
        for number in range((self.now - self.since) // BETWEEN_PURCHASES + 1):
            at = self.since + number * BETWEEN_PURCHASES
            until = at + BETWEEN_PURCHASES
            needed = sum((credits for when, credits in spent if when < until), ZERO) + SPARE_CREDITS
            needed += pace * DAYS_OF_CREDIT_LEFT[slug] if until > self.now else 0
            if credits := Decimal(400 * ceil((needed - bought) / 400)):
                bought += int(credits)
                purchase = book.TopUp(
                    tenant_id=tenant_id,
                    req_id=self._id("top", at),
                    credits=credits,
                    paid_usd=credits / CREDITS_SOLD_PER_USD,
                    reference=f"Demo data: invoice {1001 + number}",
                    actor=ACTOR,
                )
                found.append(Event(at, purchase))
        return found

    def renewals(self) -> Iterator[Event]:
        """What beat would have done for the allowance."""
        for at in (self.since, self.month, self.month + relativedelta(months=1)):
            yield Event(at, book.Tend(tenant_id=self.tenants[STUDIO].pk, req_id=""))

    def _request(self, work: Work, at: datetime, status: Status) -> Request:
        key = self.keys[self.tenants[work.tenant].pk, work.key]
        return Request(work, at, status, key, self.catalog, self.prices, self.random)

    def _status(self, work: Work) -> Status:
        luck = self.random.random()
        if work.job:
            return Status.FAILED if luck < 0.03 and work.provider == "replicate" else Status.SUCCEEDED
        return (
            Status.UNRESOLVED if luck < 0.001 else Status.PROVIDER_ERROR if luck < 0.012 else Status.SUCCEEDED
        )

    def _id(self, prefix: str, at: datetime) -> str:
        return past_id(prefix, at, self.random)
