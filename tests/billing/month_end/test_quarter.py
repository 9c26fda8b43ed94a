import csv
import hashlib
import io
import json
from collections import Counter
from datetime import UTC, datetime
from decimal import ROUND_UP, Decimal
from fractions import Fraction
from itertools import pairwise
from random import Random

import pytest
from django.core.management import call_command

from billing.book import clock
from tests.billing.month_end import quarter
from tests.support.api import ok

FIRSTS = [datetime(2025, month, 1, tzinfo=UTC) for month in (1, 2, 3, 4)]


def near(shown, exact):
    """A lot's worth is rounded to 12 places, where the model keeps fractions."""
    return abs(Fraction(shown) - exact) < Fraction(1, 10**10)


def check_statement(statement, model, month, opening):
    lines = Counter()
    for line in statement["lines"]:
        lines[line["kind"], line["model"] or line["source"], line["concerns"]] += Fraction(line["amount"])
    assert lines == model.lines[month]
    assert Fraction(statement["opening_balance"]) == opening
    assert Fraction(statement["closing_balance"]) == model.balance == opening + sum(lines.values())
    assert sum(map(Fraction, statement["totals"].values())) == model.balance - opening
    assert statement["pending_settlement_rows"] == len(statement["pending_jobs"]) == len(model.open)
    assert Fraction(statement["pending_hold"]) == sum(request.hold for request in model.open)


def check_rows(statement, export):
    """As a tenant would, with the export alone."""
    balance, digest = Decimal(statement["opening_balance"]), "0" * 64
    for row in csv.DictReader(io.StringIO(export)):
        charge = sum(
            Decimal(i["quantity"]) * Decimal(i["unit_credits"]) for i in json.loads(row["charge_items"])
        )
        assert Decimal(charge).quantize(Decimal("1e-9"), ROUND_UP) == Decimal(row["credits"])
        if row["kind"] in ("call", "settlement"):
            assert Decimal(row["amount"]) == -Decimal(row["credits"])
        balance += Decimal(row["amount"])
        fields = [row[name] for name in ("seq", "ts", "kind", "req_id", "model", "amount", "balance_after")]
        digest = hashlib.sha256(",".join([digest, *fields]).encode()).hexdigest()
    assert (balance, digest) == (Decimal(statement["closing_balance"]), statement["digest"])


def check_close(close, models, month):
    outside = [model for model in models.values() if not model.exempt]
    usd = {
        why: sum(model.usd[month][why] for model in outside)
        for why in ("cash", "cash reversed", "use", "expiry", "adjustment", "reversal")
    }

    def booked(*kinds, source=None):
        lines = [line for model in outside for line in model.lines[month].items()]
        return sum(amount for (kind, name, _), amount in lines if kind in kinds and source in (None, name))

    credits = {name: Fraction(amount) for name, amount in close["credits"].items() if name != "opening"}
    assert credits == {
        "sold": booked("top_up", source="purchase"),
        "allowances": booked("top_up", source="allowance"),
        "granted": booked("top_up", source="grant"),
        "adjusted": booked("adjustment"),
        "used": -booked("charge", "floor", "correction"),
        "refunded": booked("refund"),
        "expired": -booked("expiry"),
        "reversed": -booked("reversal"),
        "own_use": 0,
        "closing": sum(model.balance for model in outside),
        "remaining": sum(model.balance + model.debt for model in outside),
        "debt": sum(model.debt for model in outside),
        "difference": 0,
    }
    assert close["balanced"] and close["usd"]["difference"] == "0"
    assert Fraction(close["usd"]["cash_received"]) == usd["cash"]
    assert Fraction(close["usd"]["cash_reversed"]) == usd["cash reversed"]
    assert near(close["usd"]["earned_by_use"], usd["use"])
    assert near(close["usd"]["earned_by_expiry"], usd["expiry"])
    assert near(close["usd"]["adjusted"], usd["adjustment"])
    assert near(close["usd"]["revenue_reversed"], usd["cash reversed"] - usd["reversal"])
    assert near(close["usd"]["closing_owed"], sum(model.owed for model in outside))
    assert close["margin"]["unpriced_rows"] == sum(model.unpriced[month] for model in models.values())
    assert close["pending_settlement_rows"] == sum(len(model.open) for model in models.values())

    assert {one["tenant"] for one in close["by_tenant"]} == set(models)
    for one in close["by_tenant"]:
        model = models[one["tenant"]]
        flows, name = model.usd[month], "exempt_cost_usd" if model.exempt else "cost_usd"
        assert Counter({m["key"]: Fraction(m[name] or 0) for m in one["by_model"]}) == model.cost[month]
        revenue = flows["use"] + flows["expiry"] + flows["reversal"] - flows["cash reversed"]
        assert near(
            one["margin"]["margin_usd"], 0 if model.exempt else revenue - sum(model.cost[month].values())
        )
    for margins in (close["by_model"], [one["margin"] for one in close["by_tenant"]]):
        assert sum(Decimal(margin["revenue_usd"]) for margin in margins) == Decimal(close["usd"]["revenue"])


@pytest.mark.parametrize("run", range(1))
def test_a_quarter_ties_out_in_every_statement_and_in_the_close(api, run):
    random, seen, closes = Random(run), {}, []
    everyone = quarter.customers(random)
    models = {customer.tenant.slug: customer.model for customer in everyone}
    openings = dict.fromkeys(models, 0)

    for first, after in pairwise(FIRSTS):
        month = f"{first:%Y-%m}"
        quarter.live_a_month(everyone, first, after, random)
        with clock.set_to(after):
            for customer in everyone:
                slug, key = customer.tenant.slug, api.as_key(customer.tenant)
                path = f"/tenants/{slug}/statements/{month}"
                statement, seen[path] = ok(key.get(path)), ok(api.get(path))
                export = key.get(f"{path}/rows?format=csv").getvalue().decode()
                check_statement(statement, customer.model, month, openings[slug])
                check_rows(statement, export)
                assert ("usd" in json.dumps(statement) + export) == customer.model.exempt
                openings[slug] = customer.model.balance
            seen[f"/close/{month}"] = close = ok(api.get(f"/close/{month}"))
        check_close(close, models, month)
        closes.append(close)

    for earlier, later in pairwise(closes):
        assert later["credits"]["opening"] == earlier["credits"]["closing"]
        assert later["usd"]["opening_owed"] == earlier["usd"]["closing_owed"]
    assert {path: ok(api.get(path)) for path in seen} == seen
    call_command("verify")
    call_command("verify", rebuild_rollups=True)
    assert {path: ok(api.get(path)) for path in seen} == seen

    lines = [line for figures in seen.values() for line in figures.get("lines", ())]
    assert len({line["kind"] for line in lines}) == 8
    assert {line["kind"] for line in lines if line["concerns"]} == {"correction", "refund"}
    assert any(model.repaid for model in models.values())
