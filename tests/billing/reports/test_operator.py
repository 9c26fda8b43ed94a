from datetime import timedelta
from decimal import Decimal

from django.utils import timezone

from billing import book, reports, tallies
from billing.book import reaper
from billing.models import Rate, Reservation, Tally
from billing.reports import Filters, rollups
from providers.models import PriceOverride
from providers.outcomes import Outcome, Status, Unpriced
from tests.billing.reports.history import call, job
from tests.support.books import TenantFactory, reserve, top_up


def test_margin_values_credits_at_what_each_tenant_paid_and_leaves_out_our_own_spend(database):
    Rate.objects.create(credits_per_usd=150)
    discounted, listed = TenantFactory(slug="discounted"), TenantFactory(slug="listed", credits=1000)
    top_up(discounted, 1000, paid_usd=Decimal(8))
    book.tend(discounted.pk)
    call(discounted, "2")
    call(TenantFactory(slug="own", operator_exempt=True), "5")
    rollups.catch_up()
    call(listed, "1")

    margins, tenants = reports.margins(Filters.last_days(30)), reports.tenant_margins(Filters.last_days(30))

    assert [(m.key, m.credits, m.revenue_usd, m.margin_usd) for m in tenants] == [
        ("discounted", 300, Decimal("2.4"), Decimal("0.4")),
        ("listed", 150, Decimal("1.5"), Decimal("0.5")),
        ("own", 0, 0, 0),
    ]
    assert margins.json()["total"] == {
        "key": "",
        "label": "Total",
        "requests": 3,
        "credits": "450",
        "revenue_usd": "3.9",
        "cost_usd": "3",
        "margin_usd": "0.9",
        "margin_percent": "23.1",
        "unpriced_rows": 0,
        "exempt_cost_usd": "5",
    }
    assert sum(day.margin_usd for day in margins.by_day) == Decimal("0.9")


def test_a_rehearsal_reprices_only_what_the_new_rate_would_cover(database):
    plain, special = TenantFactory(slug="plain", credits=1000), TenantFactory(slug="special", credits=1000)
    Rate.objects.create(tenant=special, credits_per_usd=110)
    Rate.objects.create(model="large", credits_per_usd=120)
    call(plain, "1")
    call(plain, "1", model="large-2026-01-01")
    call(special, "1")

    rehearsal = reports.rehearse(Rate(credits_per_usd=Decimal(200), provider="openai"))

    assert [(r.tenant, r.old_credits, r.new_credits, r.runs_out_sooner) for r in rehearsal.tenants] == [
        ("plain", 220, 320, True),
        ("special", 110, 110, False),
    ]
    changed = rehearsal.tenants[0]
    assert (changed.old_margin_usd, changed.new_margin_usd) == (Decimal("0.2"), Decimal("1.2"))
    assert (changed.old_days_left, changed.new_days_left) == (Decimal("3.5"), Decimal("2.4"))
    assert rehearsal.json()["total"]["new_credits"] == "430"
    assert Rate.objects.count() == 2


def test_a_rehearsed_rate_takes_over_from_an_earlier_one_of_the_same_scope(database):
    tenant = TenantFactory(credits=1000)
    Rate.objects.create(tenant=tenant, credits_per_usd=110)
    call(tenant, "1")
    later = timezone.now() + timedelta(days=3)

    (replay,) = reports.rehearse(Rate(tenant=tenant, credits_per_usd=Decimal(55), effective_at=later)).tenants

    assert (replay.new_credits, replay.runs_out_sooner) == (55, False)


def test_a_healthy_installation_needs_no_attention(database):
    call(TenantFactory(credits=100), "0.001")

    assert {name for name, value in reports.attention().json().items() if value} == {"recent_days"}


def test_attention_names_what_is_unpriced_refused_stuck_or_running_out(database):
    tenant = TenantFactory(slug="low", credits=10)
    call(tenant, Outcome(status=Status.SUCCEEDED, missing=Unpriced.MODEL_UNKNOWN), model="new")
    job(tenant, "gone", Status.ABANDONED)
    job(tenant, "waiting")
    late = reserve(tenant, "0.01")
    Reservation.objects.filter(pk=late.req_id).update(deadline=timezone.now() - timedelta(minutes=1))
    for model in ("openai/new", "openai/new", "openai/priced-since"):
        tallies.count(Tally.Kind.REFUSAL, "model_unpriced", model, tenant.pk)
    tallies.count(Tally.Kind.UPSTREAM_FAULT, "credential", "openai")
    tallies.flush()
    PriceOverride.objects.create(provider="openai", model="priced-since", prices={})
    call(tenant, "0.02")
    for process_id, spooled in [("a:1", 3), ("a:2", 3), ("b:1", 4)]:
        reaper.beat(process_id, spooled)

    found = reports.attention().json()

    assert found["unpriced_models"] == [
        {"provider": "openai", "model": "new", "reason": "model_unknown", "rows": 1, "refusals": 2}
    ]
    assert [(r["reason"], r["count"]) for r in found["refusals"]] == [("model_unpriced", 3)]
    assert {(f["reason"], f["credits"]) for f in found["floors"]} == {
        ("model_unknown", "1"),
        ("settlement_terminal", "1"),
    }
    assert [hold["req_id"] for hold in found["stranded_holds"]] == [late.req_id]
    assert [fault["upstream"] for fault in found["upstream_faults"]] == ["openai"]
    assert found["tenants_near_zero"] == [
        {"tenant": "low", "name": "Low", "available": "4", "days_left": "1"}
    ]
    assert (found["abandoned_jobs"], found["pending_settlement_rows"], found["spooled_operations"]) == (
        1,
        1,
        7,
    )
