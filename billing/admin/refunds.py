"""Undoing a charge, a top-up, or the floors of an outage."""

from functools import partial
from typing import Any

from django import forms
from django.contrib import admin
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, render

from billing.admin.cells import TENANT, Column, url
from billing.admin.credits import MoneyForm
from billing.admin.forms import (
    Section,
    SectionedForm,
    TenantField,
    attempt,
    done,
    form_page,
    moment_field,
    number_field,
    text_field,
)
from billing.admin.site import OperatorRequest, page, site
from billing.admin.tables import Button, Table
from billing.book import upkeep
from billing.book.refunds import reversible, standing
from billing.dashboard import formats
from billing.dashboard.tags import badge
from billing.ledger import store as ledger
from billing.models import OutageRefund
from billing.money import plain
from billing.reports.outages import Outage
from billing.services import refunds
from tenants.models import Tenant

TENANTS_LISTED = 50


class Reasoned(SectionedForm):
    reason = forms.CharField(
        max_length=1000, widget=forms.Textarea({"rows": 2}), help_text="The tenant sees it in its ledger."
    )


class ReversalForm(Reasoned):
    reference = text_field(
        "Reference", required=False, max_length=200, help_text="Such as a ticket or a dispute."
    )
    layout = [Section("Reversal", "It cannot be undone, except by a new top-up.", ("reason", "reference"))]


class RefundForm(ReversalForm, MoneyForm):
    credits = number_field("Credits", "All that is left", required=False)
    layout = [
        Section("Refund", "The credits go back to the lots that paid.", ("credits", "reference", "reason"))
    ]


def refund(request: OperatorRequest, slug: str, req_id: str) -> HttpResponse:
    tenant, form = get_object_or_404(Tenant, slug=slug), RefundForm(request.POST or None)
    charge, left = standing(ledger.record(tenant.pk, req_id))
    if not charge:
        raise Http404
    back = (tenant.name, url("dashboard:record", slug, req_id))
    if row := attempt(form, lambda: form.book(partial(refunds.refund, req_id=req_id), tenant, request.actor)):
        return done(request, f"Refunded {formats.exact(row.amount)} credits.", back[1])
    summary = (
        f"This request{charge.model and ' to '}{charge.model}, on {formats.day(charge.started_at)}, was charged "
        f"{formats.exact(charge.credits)} credits. Left to refund: {formats.exact(left)}."
    )
    return form_page(request, form, "Refund a charge", summary, "Refund", back)


def reverse(request: OperatorRequest, slug: str, req_id: str) -> HttpResponse:
    tenant, form = get_object_or_404(Tenant, slug=slug), ReversalForm(request.POST or None)
    upkeep.refresh(tenant.pk)
    lot = get_object_or_404(tenant.lots, req_id=req_id)
    back = (tenant.name, url("admin:lots-detail", lot.pk))
    if row := attempt(
        form, lambda: refunds.reverse(tenant, req_id, actor=request.actor, **form.cleaned_data)
    ):
        return done(
            request, f"The top-up is reversed: {formats.exact(-row.amount)} credits were taken back.", back[1]
        )
    summary = (
        f"This top-up was reversed on {formats.day(lot.reversed_at)}."
        if lot.reversed_at
        else f"This takes back {formats.exact(reversible(lot))} credits, and counts {formats.exact_usd(lot.paid_usd)} "
        f"as cash that went back. The lot has {formats.exact(lot.remaining)} left; any more comes from other lots, "
        "or becomes debt."
    )
    return form_page(request, form, "Reverse a top-up", summary, "Reverse", back)


class OutageForm(forms.Form):
    since = moment_field("From", "")
    until = moment_field("To", "")
    upstream = text_field("Upstream", "Any", required=False, max_length=200)
    model = text_field("Model", "Any", required=False, max_length=200)
    tenant = TenantField("Any", "")
    since.required = until.required = True


class ConfirmationForm(Reasoned, MoneyForm):
    expected_credits = forms.DecimalField(widget=forms.HiddenInput)


def _state(order: OutageRefund) -> str:
    return badge("finished", "good") if order.finished_at else badge("unfinished", "warn")


@admin.register(OutageRefund, site=site)
class Outages(Table):
    slug, title = "outages", "Outage refunds"
    summary = "Floors that were refunded together. To refund one charge, open its record."
    empty = (
        "warning",
        "No outage has been refunded",
        "A call whose outcome is unknown pays the floor. After an outage, you can refund all of those at once.",
    )
    add_link = ("Refund an outage", "admin:outages-new")
    list_display = [
        Column("From", "since", formats.moment, "nowrap"),
        Column("To", "until", formats.moment, "nowrap wide-only"),
        Column("Upstream", lambda order: order.upstream or "Any", css="clip wide-only"),
        Column("Reason", "reason", css="clip wide-only"),
        Column("State", _state),
        Column("Floors", "floors", formats.count, "num wide-only"),
        Column("Credits", "credits", formats.exact, "num"),
    ]
    facts = [
        *list_display[:3],
        Column("Model", "model"),
        TENANT,
        *list_display[3:],
        Column("By", "actor"),
        Column("Booked", "created_at", formats.moment),
    ]
    buttons = [
        Button(
            "finish",
            "Book the rest",
            refunds.finish_outage,
            "All its floors are refunded.",
            lambda o: not o.finished_at,
        )
    ]

    def get_urls(self) -> list[Any]:
        return [page("new", self.new_page, "outages-new"), *super().get_urls()]

    def detail_context(self, request: OperatorRequest, row: OutageRefund) -> dict[str, Any]:
        return {"heading": f"Outage of {formats.day(row.since)}"}

    def new_page(self, request: OperatorRequest) -> HttpResponse:
        """The URL names the outage and shows its floors. A POST to it refunds them."""
        which, form = OutageForm(request.GET or None), ConfirmationForm(request.POST or None)
        if which.is_valid() and (
            order := attempt(
                form, lambda: form.book(refunds.refund_outage, Outage(**which.cleaned_data), request.actor)
            )
        ):
            message = f"Floors refunded: {order.floors:,}, for {formats.exact(order.credits)} credits."
            return done(request, message, self.row_url(order))
        preview = attempt(which, lambda: refunds.preview_outage(Outage(**which.cleaned_data)))
        context = {
            "which": which,
            "form": form,
            "preview": preview,
            "expected_credits": preview and plain(preview.credits),
            "tenants": preview and preview.tenants[:TENANTS_LISTED],
        }
        return render(request, "admin/outage.html", context)
