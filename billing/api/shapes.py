"""How the schema describes replies that the reports write. A test holds these to the real ones."""

from typing import Any

from rest_framework import serializers
from rest_framework.serializers import (
    BooleanField,
    CharField,
    ChoiceField,
    DictField,
    IntegerField,
    Serializer,
)

from billing.api.fields import Credits, Moment, Usd
from billing.ledger.rows import Basis, Kind
from providers.outcomes import Unpriced

COST_ONLY: dict[str, Any] = {
    "required": False,
    "help_text": "Only for the operator, and for a tenant with `show_cost`.",
}


class Tokens(Serializer):
    input_tokens = IntegerField(help_text="Without cache reads and writes.")
    output_tokens = IntegerField(help_text="With reasoning.")
    cache_read_tokens = IntegerField()
    cache_write_tokens = IntegerField()
    reasoning_tokens = IntegerField()


class RowUsage(Tokens):
    source = CharField()  # type: ignore[assignment]


class _Line(Serializer):
    unit = CharField()
    quantity = Credits()
    model = CharField()
    floor = BooleanField(help_text="An estimate: charged, but no part of the provider's cost.")


class CostLine(_Line):
    unit_usd = Usd()
    usd = Usd()


class ChargeLine(_Line):
    unit_credits = Credits()
    credits = Credits()


class _Priced(Serializer):
    unpriced = BooleanField()
    unpriced_reason = ChoiceField(list(Unpriced), allow_null=True)


class RowCost(_Priced):
    usd = Usd(allow_null=True)
    cache_saved_usd = Usd()
    pricing_key = CharField()
    pricing_snapshot = CharField()
    estimated = BooleanField()
    items = CostLine(many=True)


class RowCharge(_Priced):
    credits = Credits()
    basis = ChoiceField(list(Basis), allow_null=True)
    credits_per_usd = Credits(allow_null=True, **COST_ONLY)
    hold = Credits(allow_null=True)
    estimate = Credits(allow_null=True)
    items = ChargeLine(many=True)


class LedgerRow(Serializer):
    seq = IntegerField()
    kind = ChoiceField(list(Kind))
    req_id = CharField()
    supersedes = IntegerField(allow_null=True, help_text="The row that this one stands in for in usage.")
    ts = Moment()
    started_at = Moment()
    duration_ms = IntegerField(allow_null=True)
    key_id = CharField()
    user = CharField()
    tags = DictField(child=CharField())
    actor = CharField()
    reference = CharField()
    upstream = CharField()
    provider = CharField()
    endpoint = CharField()
    venue = CharField()
    provider_request_id = CharField()
    requested_model = CharField()
    model = CharField()
    service_tier = CharField()
    http_status = IntegerField(allow_null=True)
    job_id = CharField()
    status = CharField()
    attempts = IntegerField(allow_null=True)
    detail = CharField()
    usage = RowUsage()
    cost = RowCost(**COST_ONLY)
    charge = RowCharge()
    amount = Credits()
    balance_after = Credits()
    extra = DictField()


class Record(Serializer):
    req_id = CharField()
    rows = LedgerRow(many=True)


class Caveats(Serializer):
    unpriced_rows = IntegerField(help_text="Requests whose cost is not known.")
    pending_settlement_rows = IntegerField(help_text="Those of them that are jobs still running.")


class Balance(Caveats):
    balance = Credits()
    held = Credits()
    available = Credits()


class BudgetStatus(Caveats):
    spent = Credits()
    held = Credits()
    remaining = Credits()
    period_start = Moment()
    resets_at = Moment()


class Totals(Tokens, Caveats):
    requests = IntegerField()
    credits = Credits()
    refunded_credits = Credits()
    cache_saved_credits = Credits()
    no_price_rows = IntegerField()
    unpriced_by_reason = DictField(child=IntegerField())
    floors = IntegerField()
    floor_credits = Credits()
    exempt_credits = Credits()
    cost_usd = Usd(allow_null=True, **COST_ONLY)
    cache_saved_usd = Usd(**COST_ONLY)
    runner_saved_usd = Usd(**COST_ONLY)
    exempt_cost_usd = Usd(**COST_ONLY)


class UsageGroup(Totals):
    """Also has each grouping's value, under the grouping's name."""

    label = CharField()  # type: ignore[assignment]


class UsageReport(Serializer):
    results = UsageGroup(many=True)
    total = Totals()
    next = serializers.URLField(allow_null=True)


class Replay(Serializer):
    tenant = CharField()
    name = CharField()
    old_credits = Credits()
    new_credits = Credits()
    cost_usd = Usd(allow_null=True)
    old_margin_usd = Usd(allow_null=True)
    new_margin_usd = Usd(allow_null=True)
    available = Credits(allow_null=True)
    old_days_left = Credits(allow_null=True)
    new_days_left = Credits(allow_null=True)
    runs_out_sooner = BooleanField()


class Rehearsal(Serializer):
    since = Moment(allow_null=True)
    tenants = Replay(many=True)
    total = Replay()
    valuation = CharField(help_text="How credits were valued in dollars.")
