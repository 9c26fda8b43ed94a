"""Open work: jobs, holds, and the operations that the book could not apply."""

from typing import Any

import msgspec
from django.contrib import admin
from django.db.models import Exists, OuterRef, QuerySet
from django.http import HttpRequest
from django.utils import timezone

from billing.admin.cells import TENANT, Column, code, url
from billing.admin.site import OperatorRequest, site
from billing.admin.tables import Button, Table, TenantFilter
from billing.book import parking, reaper
from billing.dashboard import formats, tags
from billing.jobs import control
from billing.models import Job, ParkedOperation, Reservation
from billing.services import stuck

WIDE_TENANT = Column("Tenant", "tenant", TENANT.write, "clip wide-only")
REQUEST = Column("Request", "req_id", code)


def _record(row: Job | Reservation | ParkedOperation) -> dict[str, str]:
    return {"Open its record": url("dashboard:record", row.tenant.slug, row.req_id)}


@admin.register(Job, site=site)
class Jobs(Table):
    slug, title = "jobs", "Jobs"
    summary = "Work that a provider ends later. Each keeps its hold until it settles."
    empty = ("queue", "No jobs", "Batches, background responses and media jobs are listed here as they run.")
    list_display = [
        Column("Model", lambda job: job.model or job.endpoint, css="clip"),
        Column("State", "state", tags.badge),
        WIDE_TENANT,
        Column("Upstream", "upstream.name", css="clip soft roomy-only"),
        Column("Submitted", "submitted_at", formats.moment, "num soft wide-only"),
        Column("Polls", "attempts", formats.count, "num soft roomy-only"),
        Column("Held", lambda job: job.hold if job.pending else None, formats.credits, "num soft wide-only"),
        Column("Charged", "credits", formats.credits, "num"),
    ]
    facts = [
        REQUEST,
        Column("Provider’s id", "job_id", code),
        *list_display[1:],
        Column("Basis", "basis", formats.words),
        Column("Provider’s state", "provider_state"),
        Column("Unknown state", "last_unknown_state"),
        Column("Last error", "last_error"),
        Column("Next poll", lambda job: None if job.lease_token else job.due_at, formats.moment),
        Column("Ended", "ended_at", formats.moment),
    ]
    buttons = [
        Button(
            "poll",
            "Poll now",
            control.poll_now,
            "The poller takes it at its next tick.",
            when=lambda job: job.pending,
        )
    ]
    list_filter = [TenantFilter, "state"]
    list_select_related = ["tenant", "upstream"]
    search_fields = ["req_id__exact", "job_id__exact"]
    search_help_text = "Request or job id"
    change_list_template = "admin/jobs.html"

    def get_queryset(self, request: HttpRequest) -> QuerySet[Job]:
        return Job.objects.defer("handle", "quote", "manifest").order_by("-req_id")

    def list_context(self, request: OperatorRequest) -> dict[str, Any]:
        status = control.status()
        return {"status": status, "lag_ms": status["poll_lag_seconds"] * 1000}

    def detail_context(self, request: OperatorRequest, row: Job) -> dict[str, Any]:
        return {"heading": row.model or row.endpoint, "links": _record(row)}


class HoldFilter(admin.SimpleListFilter):
    title = parameter_name = "state"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("in_flight", "In flight"), ("pending", "Pending"), ("stranded", "Stranded")]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        states: dict[str | None, dict[str, Any]] = {
            "in_flight": {"submit_seq": None, "stranded": False},
            "pending": {"submit_seq__isnull": False},
            "stranded": {"stranded": True},
        }
        return queryset.filter(**states.get(self.value(), {}))


def _hold_state(hold: Any) -> str:
    if hold.stranded:
        return tags.badge("stranded", "bad")
    return tags.badge("pending" if hold.submit_seq else "in_flight")


def _held_for(hold: Reservation) -> str:
    return hold.requested_model or hold.endpoint or "Outside the gateway"


@admin.register(Reservation, site=site)
class Reservations(Table):
    slug, title = "reservations", "Reservations"
    summary = "Credits held for calls in flight and pending jobs, oldest first. One leaves as it settles."
    empty = ("clock", "Nothing is held", "No call is in flight and no job is pending.")
    list_display = [
        Column("Model", _held_for, css="clip"),
        Column("State", _hold_state),
        WIDE_TENANT,
        Column("Age", "started_at", formats.age, "num soft wide-only"),
        Column("Deadline", "deadline", formats.moment, "num soft roomy-only"),
        Column("Held", "hold", formats.credits, "num"),
    ]
    facts = [
        REQUEST,
        *list_display[1:],
        Column("Estimated cost", "estimate_usd", formats.exact_usd),
        Column("Credits per dollar", "credits_per_usd", formats.exact),
        Column("Upstream", "upstream"),
        Column("Venue", "venue", formats.words),
        Column("Key", "key_id", code),
        Column("End user", "user"),
        Column("Process", "process_id", code),
    ]
    buttons = [
        Button(
            "reap",
            "Settle at the floor",
            stuck.reap_hold,
            "It is settled at the floor. If its true cost turns up, a correction will follow.",
            when=lambda hold: hold.stranded,
            confirm="Charge the tenant this request’s estimate, and release the rest of its hold?",
        )
    ]
    list_filter = [TenantFilter, HoldFilter]
    list_select_related = ["tenant"]
    search_fields = ["req_id__exact"]
    search_help_text = "Request id"

    def get_queryset(self, request: HttpRequest) -> QuerySet[Reservation]:
        stranded = reaper.stranded(timezone.now()).filter(pk=OuterRef("pk"))
        return Reservation.objects.annotate(stranded=Exists(stranded)).order_by("started_at")

    def detail_context(self, request: OperatorRequest, row: Reservation) -> dict[str, Any]:
        return {"heading": _held_for(row), "links": _record(row)}


def _operation(parked: ParkedOperation) -> str:
    try:
        return type(parking.decode(parked.operation)).__name__
    except msgspec.DecodeError:
        return "Unreadable"


@admin.register(ParkedOperation, site=site)
class Parked(Table):
    slug, title = "parked", "Parked operations"
    summary = "Money operations that failed even when tried alone. Each is kept whole, and a worker keeps trying it."
    empty = ("check", "Nothing is parked", "The book has applied every operation that it was given.")
    list_display = [
        Column("Operation", _operation),
        WIDE_TENANT,
        Column("Error", "error", css="clip soft"),
        Column("Parked", "parked_at", formats.moment, "num soft wide-only"),
    ]
    facts = [REQUEST, *list_display[1:]]
    buttons = [Button("retry", "Try it now", stuck.retry_parked, "It is booked.")]
    list_filter = [TenantFilter]
    list_select_related = ["tenant"]
    ordering = ["id"]

    def detail_context(self, request: OperatorRequest, row: ParkedOperation) -> dict[str, Any]:
        return {"heading": _operation(row), "links": _record(row)}
