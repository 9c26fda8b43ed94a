"""The only two ways in which these pages move credits. Both go through the book."""

import secrets
from collections.abc import Callable

from django import forms
from django.http import HttpResponse
from django.shortcuts import get_object_or_404

from billing import reports
from billing.admin.cells import url
from billing.admin.forms import (
    Section,
    SectionedForm,
    attempt,
    done,
    form_page,
    given,
    moment_field,
    number_field,
    text_field,
)
from billing.admin.site import OperatorRequest
from billing.book import Reason, Refused
from billing.book.refusals import reused_key
from billing.dashboard import formats
from billing.ledger.rows import Row
from billing.models import Lot
from billing.services import credits as service
from billing.services.editing import invalid
from tenants.models import Tenant


class MoneyForm(SectionedForm):
    """Each copy that is sent out has its own key, so sending it twice books once."""

    idempotency_key = forms.CharField(max_length=100, initial=secrets.token_urlsafe, widget=forms.HiddenInput)

    def book[T](self, move: Callable[..., T], subject: object, actor: str) -> T:
        try:
            return move(subject, actor=actor, **given(self.cleaned_data))
        except Refused as refusal:
            if refusal.message.startswith("expires_at"):
                raise invalid("expires_at", "This time has passed. Give a later one, or none.") from None
            if refusal.message != reused_key().message:
                raise
            self.data = {**self.data.dict(), "idempotency_key": secrets.token_urlsafe()}  # type: ignore[attr-defined]
            raise Refused(
                Reason.CONFLICT,
                "This form has already booked an entry with other figures, and that entry stands. "
                "To book these as well, send it again.",
            ) from None


class TopUpForm(MoneyForm):
    credits = number_field("Credits", "1000")
    paid_usd = number_field(
        "Paid, in US dollars",
        "0",
        required=False,
        help_text="What the tenant paid you. Margin is worked out from it.",
    )
    source = forms.ChoiceField(
        choices=[(source, source.label) for source in (Lot.Source.PURCHASE, Lot.Source.GRANT)]
    )
    reference = text_field(
        "Reason or reference", "Invoice 1042", max_length=200, help_text="The tenant sees it in its ledger."
    )
    expires_at = moment_field("Expires", "Leave it empty for never.")
    priority = forms.IntegerField(
        required=False,
        widget=forms.TextInput({"placeholder": 0}),
        help_text="The lowest number is spent first.",
    )
    layout = [
        Section("Top-up", "It repays any debt first.", ("credits", "paid_usd", "source", "reference")),
        Section(
            "Expiry and order",
            "By default credits last, and the oldest go first.",
            ("expires_at", "priority"),
            True,
        ),
    ]


class AdjustmentForm(MoneyForm):
    credits = forms.DecimalField(
        widget=forms.TextInput({"placeholder": "-25", "autocomplete": "off"}),
        help_text="A negative amount takes credits away.",
    )
    reference = text_field("Reference", required=False, max_length=200, help_text="Such as a support ticket.")
    reason = forms.CharField(
        max_length=200, widget=forms.Textarea({"rows": 2}), help_text="The tenant sees it in its ledger."
    )
    layout = [
        Section(
            "Adjustment", "To put a mistake right. No cash changes hands.", ("credits", "reference", "reason")
        )
    ]


def top_up(request: OperatorRequest, slug: str) -> HttpResponse:
    return _move(request, slug, TopUpForm(request.POST or None), service.top_up, "Add credits")


def adjust(request: OperatorRequest, slug: str) -> HttpResponse:
    return _move(request, slug, AdjustmentForm(request.POST or None), service.adjust, "Adjust the balance")


def _move(
    request: OperatorRequest, slug: str, form: MoneyForm, move: Callable[..., Row], title: str
) -> HttpResponse:
    tenant = get_object_or_404(Tenant, slug=slug)
    back = (tenant.name, url("admin:tenants-detail", slug))
    if row := attempt(form, lambda: form.book(move, tenant, request.actor)):
        booked = f"{'+' if row.amount > 0 else ''}{formats.exact(row.amount)}"
        return done(request, f"Booked {booked} credits for {tenant.name}.", back[1])
    balance = formats.credits(reports.balance(tenant).balance)
    summary = f"Its balance is {balance} credits. An entry in the ledger cannot be edited or deleted."
    return form_page(request, form, title, summary, title, back)
