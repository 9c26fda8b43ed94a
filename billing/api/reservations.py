from datetime import timedelta
from typing import Any

from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import CharField, IntegerField

from billing import book, models, reports
from billing.api import shapes
from billing.api.fields import Body, Credits, Measured, Moment, optional_text
from billing.api.paging import PageQuery
from billing.api.schema import documented, page_of
from billing.api.views import TenantView
from billing.ledger.rows import Row
from billing.money import ZERO, to_credits
from billing.services import external
from providers.outcomes import Status
from providers.usage import Usage
from tenants.models import Scope

MAX_DEADLINE = timedelta(days=30)
MAX_TOKENS = 10**12
LABELS = ("key_id", "user", "tags", "reference", "upstream", "provider", "endpoint", "venue", "job_id")


class Labels(serializers.DictField):
    """A few values by name."""

    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, dict) and (len(data) > 20 or not all(map(_is_name, data))):
            raise serializers.ValidationError("Give at most 20, with names of 1 to 200 characters and no =.")
        return super().to_internal_value(data)


def _is_name(name: str) -> bool:
    return 0 < len(name) <= 200 and name.isprintable() and "=" not in name


def _count() -> IntegerField:
    return IntegerField(min_value=0, max_value=MAX_TOKENS, required=False)


class Intent(Body):
    estimate_usd = Measured(
        zero=True, help_text="The likely cost. It is charged if the outcome stays unknown."
    )
    hold_usd = Measured(zero=True, required=False, help_text="The most it should cost; else the estimate.")
    deadline_seconds = Measured(required=False, help_text="Then the estimate is charged. 7200 by default.")
    provider = optional_text(40, help_text="With `model`, this chooses the rate.")
    model = optional_text()
    endpoint = optional_text()
    user = optional_text()
    tags = Labels(child=optional_text(), required=False)
    reference = optional_text()

    def validate_deadline_seconds(self, seconds: Any) -> float:
        if seconds > int(MAX_DEADLINE.total_seconds()):
            raise serializers.ValidationError(f"Give at most {MAX_DEADLINE.days} days.")
        return float(seconds) if seconds % 1 else int(seconds)


class ReportedUsage(Body):
    """`input_tokens` leaves out cache reads and writes, and `output_tokens` includes reasoning."""

    input_tokens = _count()
    output_tokens = _count()
    cache_read_tokens = _count()
    cache_write_tokens = _count()
    reasoning_tokens = _count()
    units = Labels(child=Measured(zero=True), required=False, help_text="Such as images or audio_seconds.")
    modifiers = Labels(child=optional_text(), required=False, help_text="Such as quality or resolution.")


class Report(Body):
    outcome = serializers.ChoiceField([status.value for status in external.OUTCOMES])
    usd = Measured(zero=True, required=False, help_text="What the provider billed. It beats `usage`.")
    provider = optional_text(40)
    model = optional_text()
    usage = ReportedUsage(required=False)
    cut_short = serializers.BooleanField(required=False, help_text="The error came after some content.")
    service_tier = optional_text(40)
    provider_request_id = optional_text()
    http_status = IntegerField(min_value=100, max_value=599, required=False)
    detail = optional_text(1000)


class Reservation(serializers.Serializer):
    req_id = CharField()
    state = serializers.ChoiceField(["open", "settled"])
    hold = Credits()
    estimate = Credits()
    credits_per_usd = Credits(**shapes.COST_ONLY)
    started_at = Moment()
    deadline = Moment(allow_null=True, help_text="None for a job, and once it has settled.")
    model = CharField()
    tags = serializers.DictField(child=CharField())

    def get_fields(self) -> dict[str, serializers.Field]:
        return {name: CharField() for name in LABELS} | super().get_fields()


class _ReservationView(TenantView):
    scopes = {"GET": Scope.READ, "POST": Scope.METER}

    def show(self, held: book.Reservation | models.Reservation | Row) -> dict[str, Any]:
        settled, rate = isinstance(held, Row), held.credits_per_usd or ZERO
        return {
            "req_id": held.req_id,
            "state": "settled" if settled else "open",
            "hold": held.hold,
            "estimate": held.estimate if isinstance(held, Row) else to_credits(held.estimate_usd, rate),
            **({"credits_per_usd": rate} if self.sees_cost else {}),
            "started_at": held.started_at,
            "deadline": None if isinstance(held, Row) else held.deadline,
            "model": held.requested_model,
            **{name: getattr(held, name) for name in LABELS},
        }


class Reservations(_ReservationView):
    @documented(page_of(Reservation), query=PageQuery)
    def get(self, request: Request, slug: str) -> Response:
        """List the open holds, newest first: calls in flight, jobs and outside spend."""
        return self.page(self.tenant.reservations.all(), self.show, "-started_at", "req_id")

    @documented(Reservation, body=Intent, status=201, idempotent=True)
    def post(self, request: Request, slug: str) -> Response:
        """Hold credits for spend outside the gateway.

        Make the call only if the reply's `state` is `open`, and settle whatever happens.
        """
        held = external.reserve(
            self.bearer.catalog,
            self.tenant.pk,
            idempotency_key=self.idempotency_key(),
            intent=external.Intent(**self.body(Intent)),
            key_id="" if self.bearer.is_operator else self.bearer.key.id,
            actor=self.actor,
        )
        return Response(self.show(held), 201)


class OneReservation(_ReservationView):
    @documented(Reservation)
    def get(self, request: Request, slug: str, req_id: str) -> Response:
        """Read a reservation, open or settled."""
        held = self.tenant.reservations.filter(pk=req_id).first()
        return Response(self.show(held or external.settling_row(self.tenant.pk, req_id)))


class Settlement(_ReservationView):
    @documented(shapes.LedgerRow, body=Report)
    def post(self, request: Request, slug: str, req_id: str) -> Response:
        """Settle a reservation.

        A repeat returns the first row, unless it brings the truth about a floor: that is booked once, as a
        correction.
        """
        body = self.body(Report)
        body["outcome"] = Status(body["outcome"])
        usage = body.pop("usage", None)
        row = external.settle(
            self.bearer.catalog,
            self.tenant.pk,
            req_id,
            external.Report(**body, usage=Usage(**usage) if usage else None),
            actor=self.actor,
            by_operator=self.bearer.is_operator,
        )
        return Response(reports.row_json(row, self.sees_cost))
