"""The book against a model small enough to trust, through retries, failed commits and passing time."""

import contextlib
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from django.db import OperationalError, transaction
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from billing import book
from billing.book import Refused, clock
from billing.ids import new_id
from billing.ledger import store
from billing.models import Allowance, Budget, Lot, Rate
from providers.outcomes import Status
from tests.support.books import TenantFactory, account_of, problems, reserving, settling

cents = st.integers(0, 60).map(lambda n: Decimal(n) / 100)
endings = cents | st.sampled_from([Status.UNRESOLVED, Status.NEVER_DISPATCHED, Status.PROVIDER_ERROR])
troubles = st.sampled_from(["none", "commit fails first", "sent twice", "twice in one batch"])
QUICK = settings(max_examples=20, stateful_step_count=30, suppress_health_check=list(HealthCheck))


def deliver(op, trouble):
    if trouble == "commit fails first":
        with contextlib.suppress(OperationalError), transaction.atomic():
            book.apply([op])
            raise OperationalError
    elif trouble == "sent twice":
        book.apply([op])
    return book.apply([op, op] if trouble == "twice in one batch" else [op])[-1]


class Calls(RuleBasedStateMachine):
    reservations = Bundle("reservations")

    def __init__(self):
        super().__init__()
        self.tenant = TenantFactory()
        self.rate, self.added, self.holds, self.charged, self.floors = 100, Decimal(0), {}, {}, set()

    @property
    def balance(self):
        return self.added - sum(self.charged.values())

    @rule(credits=st.integers(1, 80), trouble=troubles)
    def top_up(self, credits, trouble):
        deliver(book.TopUp(tenant_id=self.tenant.pk, req_id=new_id(), credits=Decimal(credits)), trouble)
        self.added += credits

    @rule(rate=st.integers(50, 200))
    def retune(self, rate):
        Rate.objects.create(tenant=self.tenant, credits_per_usd=rate)
        self.rate = rate

    @rule(target=reservations, usd=cents, trouble=troubles)
    def reserve(self, usd, trouble):
        op = reserving(self.tenant, usd, usd / 2, fingerprint="body")
        covered = self.balance > 0 and usd * self.rate <= self.balance - sum(self.holds.values())
        assert isinstance(deliver(op, trouble), Refused) != covered
        if covered:
            self.holds[op.req_id] = usd * self.rate
        return op, self.rate

    @rule(reservation=reservations, ending=endings, trouble=troubles)
    def settle(self, reservation, ending, trouble):
        op, rate = reservation
        deliver(settling(op, ending), trouble)
        doubt = ending is Status.UNRESOLVED
        if self.holds.pop(op.req_id, None) is not None or (op.req_id in self.floors and not doubt):
            usd = op.quote.estimate_usd if doubt else 0 if isinstance(ending, Status) else ending
            self.charged[op.req_id] = usd * rate
            (self.floors.add if doubt else self.floors.discard)(op.req_id)

    @invariant()
    def agrees_with_the_model(self):
        account = account_of(self.tenant)
        assert (account.balance, account.held) == (self.balance, sum(self.holds.values()))

    def teardown(self):
        book.tend(self.tenant.pk)
        assert problems(self.tenant) == []


class Lots(RuleBasedStateMachine):
    reservations, purchases = Bundle("reservations"), Bundle("purchases")

    def __init__(self):
        super().__init__()
        self.tenant, self.now = TenantFactory(operator_exempt=True), datetime(2026, 1, 25, tzinfo=UTC)
        self.about = {"tenant_id": self.tenant.pk, "reason": "why", "actor": "me"}
        Budget.objects.create(tenant=self.tenant, period="week", credits=50)

    def apply(self, op):
        with clock.set_to(self.now):
            return book.apply([op])[0]

    @rule(hours=st.integers(1, 60))
    def wait(self, hours):
        self.now += timedelta(hours=hours)

    @rule(
        target=purchases,
        credits=st.integers(1, 60),
        priority=st.integers(0, 1),
        days=st.none() | st.integers(1, 3),
    )
    def top_up(self, credits, priority, days):
        terms = {"priority": priority, "expires_at": days and self.now + timedelta(days=days)}
        return self.apply(
            book.TopUp(tenant_id=self.tenant.pk, req_id=new_id(), credits=Decimal(credits), **terms)
        )

    @rule(cap=st.integers(0, 30))
    def allow(self, cap):
        if not self.tenant.allowances.exists():
            Allowance.objects.create(
                tenant=self.tenant, credits=20, period="day", anchor=self.now, rollover_cap=cap
            )
            self.apply(book.Tend(tenant_id=self.tenant.pk, req_id=""))

    @rule(target=reservations, usd=cents)
    def reserve(self, usd):
        return self.apply(reserving(self.tenant, usd))

    @rule(reservation=reservations, ending=endings)
    def settle(self, reservation, ending):
        self.apply(settling(reservation, ending))

    @rule(reservation=reservations, credits=st.none() | st.integers(1, 20).map(Decimal))
    def refund(self, reservation, credits):
        self.apply(book.Refund(req_id=reservation.req_id, op_id=new_id(), credits=credits, **self.about))

    @rule(purchase=purchases)
    def reverse(self, purchase):
        self.apply(book.Reverse(req_id=purchase.req_id, **self.about))

    @rule(credits=st.integers(-30, 30))
    def adjust(self, credits):
        self.apply(book.Adjust(req_id=new_id(), credits=Decimal(credits), **self.about))

    def teardown(self):
        with clock.set_to(self.now):
            book.tend(self.tenant.pk)
        account, lots = account_of(self.tenant), Lot.objects.filter(tenant=self.tenant)
        expired = [lot for lot in lots if lot.expires_at and lot.expires_at <= self.now]
        assert problems(self.tenant) == []
        assert all(0 <= lot.remaining <= lot.credits for lot in lots)
        assert sum(lot.remaining for lot in expired) <= account.held
        assert not (self.tenant.draw_mark.debt and any(lot.remaining for lot in lots if lot not in expired))
        assert -sum(r.amount for r in store.rows(self.tenant.pk) if r.kind == "expiry") == sum(
            x.expired for x in lots
        )


def test_the_book_agrees_with_a_simple_model(database):
    run_state_machine_as_test(Calls, settings=QUICK)


def test_lots_always_add_up_to_the_balance(database):
    run_state_machine_as_test(Lots, settings=QUICK)
