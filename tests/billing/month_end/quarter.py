"""A quarter of random business, booked both in Tollbook and in the model."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from itertools import count

from billing import book
from billing.book import clock
from billing.models import Rate
from billing.reports.outages import Outage
from billing.services import allowances, credits, refunds
from providers.outcomes import Cost, Item, Outcome, Status
from tests.billing.month_end.model import Model, Request
from tests.support.books import TenantFactory, reserve, settle

START = datetime(2025, 1, 1, tzinfo=UTC)
MODELS = ["small", "large", "video"]

_keys = count()


def by_hand():
    return {"idempotency_key": str(next(_keys)), "actor": "me"}


def decimal(fraction):
    return Decimal(fraction.numerator) / fraction.denominator


class Customer:
    """Each action is done to the tenant and to its model."""

    def __init__(self, slug, random, exempt=False):
        self.tenant, self.model = TenantFactory(slug=slug, operator_exempt=exempt), Model(exempt)
        self.random, self.rate = random, 100
        self.holds, self.settled, self.bought = {}, [], []

    def do(self, now, action, *arguments):
        with clock.set_to(now):
            self.model.advance(now)
            action(self, *arguments)
            self.model.advance(now)

    def idle(self):
        book.tend(self.tenant.pk)

    def subscribe(self, period, starts, amount, cap, paid):
        terms = {"credits": Decimal(amount), "rollover_cap": Decimal(cap), "paid_usd": Decimal(paid)}
        allowances.create_allowance(self.tenant, period=period, anchor=starts[0], **terms, **by_hand())
        self.model.plan = {"starts": starts, "credits": amount, "cap": cap, "paid": Fraction(paid)}

    def buy(self):
        amount, paid = self.random.randint(30, 90), Fraction(self.random.randint(20, 130), 100)
        terms = self.random.choice([{"priority": 0}, {"priority": 1}, {"expires": self.soon()}])
        row = credits.top_up(
            self.tenant,
            credits=Decimal(amount),
            paid_usd=decimal(paid),
            priority=terms.get("priority", 0),
            expires_at=terms.get("expires"),
            **by_hand(),
        )
        self.bought.append((row.req_id, self.model.top_up("purchase", amount, paid, **terms), amount, paid))

    def grant(self):
        expires = self.soon()
        credits.top_up(self.tenant, credits=Decimal(25), source="grant", expires_at=expires, **by_hand())
        self.model.top_up("grant", 25, 0, expires=expires)

    def adjust(self):
        amount = self.random.choice([-7, 5])
        credits.adjust(self.tenant, credits=Decimal(amount), reason="A mistake", **by_hand())
        self.model.adjust(amount)

    def charge_back(self):
        self.idle()
        if self.bought:
            req_id, *lot = self.bought.pop(self.random.randrange(len(self.bought)))
            refunds.reverse(self.tenant, req_id, reason="Chargeback", actor="me")
            self.model.reverse(*lot)

    def retune(self):
        self.idle()
        self.rate = self.random.choice([97, 113, 130])
        Rate.objects.create(tenant=self.tenant, credits_per_usd=self.rate, effective_at=self.model.now)

    def call(self):
        if request := self._reserve():
            self._end(request)

    def submit(self):
        if request := self._reserve():
            req_id, outcome = self.holds[request].req_id, Outcome(status=Status.SUCCEEDED)
            book.apply_one(
                book.Submit(tenant_id=self.tenant.pk, req_id=req_id, job_id=req_id, outcome=outcome)
            )
            self.model.open.append(request)

    def finish_job(self):
        self._end(self.model.open[0]) if self.model.open else self.idle()

    def correct(self):
        self.idle()
        if request := next((request for request in self.settled if request.floor), None):
            usd, outcome = self._priced()
            settle(self.holds[request], outcome)
            self.model.correct(request, usd)

    def refund(self):
        self.idle()
        if charged := [request for request in self.settled if request.net > 1]:
            request = self.random.choice(charged)
            amount = self.random.choice([Fraction(1), request.net])
            refunds.refund(
                self.tenant, self.holds[request].req_id, credits=decimal(amount), reason="Sorry", **by_hand()
            )
            self.model.refund(request, amount)

    def refund_outage(self):
        self.idle()
        outage = Outage(since=START, until=self.model.now, model="small", tenant=self.tenant)
        refunds.refund_outage(outage, reason="Outage", **by_hand())
        for request in self.settled:
            if request.floor and request.net and request.model == "small":
                self.model.refund(request, request.net)

    def soon(self):
        return self.model.now + timedelta(days=self.random.randint(2, 25), minutes=1)

    def _reserve(self):
        model = self.model
        request = Request(self.random.choice(MODELS), model.now, self.rate, Fraction(5 * self.rate, 100))
        if not model.exempt and model.balance - sum(one.hold for one in model.open) < request.hold:
            self.buy()
            return None
        self.holds[request] = reserve(self.tenant, "0.05", "0.04", model=request.model)
        return request

    def _end(self, request):
        floor = self.random.random() < 0.3
        usd, outcome = (Fraction("0.04"), Status.UNRESOLVED) if floor else self._priced()
        settle(self.holds[request], outcome)
        self.model.settle(request, usd, floor)
        self.settled.append(request)

    def _priced(self):
        """Sometimes far above the hold, which makes debt."""
        tokens = self.random.choice([0, self.random.randint(1, 9999), self.random.randint(1, 99_999)])
        items = [Item("input_tokens", Decimal(tokens), Decimal("0.000011111117"))]
        return tokens * Fraction("0.000011111117"), Outcome(status=Status.SUCCEEDED, cost=Cost(items=items))


USE = {Customer.call: 10, Customer.submit: 3, Customer.finish_job: 2, Customer.correct: 2, Customer.retune: 1}
MONEY = {
    Customer.buy: 1,
    Customer.grant: 1,
    Customer.adjust: 1,
    Customer.refund: 2,
    Customer.refund_outage: 0.5,
    Customer.charge_back: 0.7,
}


def customers(random):
    shop, plan, own = Customer("shop", random), Customer("plan", random), Customer("own", random, exempt=True)
    weeks = [START + timedelta(weeks=n) for n in range(30)]
    plan.do(START, Customer.subscribe, "week", weeks, 70, 45, "0.59")
    return [shop, plan, own]


def live_a_month(everyone, first, after, random):
    """No worker runs: whatever is due is booked by the tenant's next action."""
    for customer in everyone:
        actions = USE if customer.model.exempt else USE | MONEY
        seconds = random.sample(
            range(1, int((after - first).total_seconds()) - 60), 15 if actions is USE else 45
        )
        for second in sorted(seconds):
            (action,) = random.choices(list(actions), list(actions.values()))
            customer.do(first + timedelta(seconds=second), action)
        customer.do(after - timedelta(microseconds=1), Customer.submit)
