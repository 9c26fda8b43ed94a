"""Alerts and who gets them. The admin serves these same pages with no tenant, for the operator's own."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import msgspec
from django import forms
from django.conf import settings
from django.contrib import messages
from django.core.paginator import Paginator
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse

from billing.alerts import mail
from billing.alerts.messages import payload, sentence
from billing.book import Refused
from billing.dashboard.access import SignedInRequest, actor_of
from billing.dashboard.forms import errors_on
from billing.models import Account, Alert, Delivery, Subscription
from billing.models.alerts import OPERATOR_EVENTS
from billing.money import ZERO, plain
from billing.services import alerts as service
from tenants.models import Tenant

PAGE_SIZE = 25


class LowBalanceForm(forms.Form):
    low_balance = forms.DecimalField(
        label="Alert when the balance falls to",
        required=False,
        widget=forms.TextInput({"inputmode": "decimal", "placeholder": "Off"}),
        help_text="In credits. It alerts again only after the balance has been back above this.",
        error_messages={"invalid": "Enter a number with no commas, such as 2500 or 12.5."},
    )


class SubscriptionForm(forms.Form):
    address = forms.CharField(max_length=1000)
    events = forms.MultipleChoiceField(
        label="Send", widget=forms.CheckboxSelectMultiple, error_messages={"required": "Choose at least one."}
    )

    fields: dict[str, Any]

    def __init__(self, data: Any, tenant: Tenant | None, channel: str, **initial: Any) -> None:
        super().__init__(data, initial=initial)
        is_mail = channel == Subscription.Channel.EMAIL
        self.fields["address"].label = "Email address" if is_mail else "URL"
        self.fields["address"].widget.attrs |= {"inputmode": "email" if is_mail else "url"}
        self.fields["events"].choices = [
            (
                event,
                event.label if tenant or event in OPERATOR_EVENTS else f"Any tenant: {event.label.lower()}",
            )
            for event in service.offered_events(tenant, channel)
        ]


def alerts(request: SignedInRequest, tenant: Tenant | None = None) -> HttpResponse:
    form = None
    if tenant:
        level = Account.objects.get(pk=tenant.pk).low_balance
        form = LowBalanceForm(request.POST or None, initial={"low_balance": plain(level) if level else ""})
        if form.is_valid():
            with errors_on(form):
                level = form.cleaned_data["low_balance"] or ZERO
                service.set_low_balance(tenant, level, actor=actor_of(request.user))
                messages.success(request, f"The low-balance alert is {'set' if level else 'off'}.")
                return redirect(request.path)
    page = Paginator(Alert.objects.filter(tenant=tenant), PAGE_SIZE).get_page(request.GET.get("page"))
    subscriptions = Subscription.objects.filter(tenant=tenant)
    listed = [(alert, sentence(alert)) for alert in page]
    return _render(request, tenant, "index", form=form, page=page, listed=listed, subscriptions=subscriptions)


def new_subscription(request: SignedInRequest, tenant: Tenant | None = None) -> HttpResponse:
    channel = "email" if request.GET.get("channel") == "email" else "webhook"
    form = SubscriptionForm(
        request.POST or None, tenant, channel, events=service.usual_events(tenant, channel)
    )
    if form.is_valid():
        with errors_on(form), _refusals_shown(request):
            actor = actor_of(request.user)
            made, secret = service.subscribe(tenant, channel=channel, actor=actor, **form.cleaned_data)
            if secret:  # no redirect: the secret would have to be stored in the clear to survive one
                return _render(request, tenant, "secret", subscription=made, secret=secret)
            messages.success(request, "The address is added. Send a test to see that it works.")
            return redirect(f"{_root(tenant)}/{made.pk}")
    return _render(request, tenant, "new", form=form, channel=channel)


def subscription(request: SignedInRequest, tenant: Tenant | None = None, *, id: int) -> HttpResponse:
    found = get_object_or_404(Subscription, tenant=tenant, pk=id)
    if "do" in request.POST:
        with _refusals_shown(request):
            return _act(request, found)
        return redirect(request.path)
    form = SubscriptionForm(
        request.POST or None, tenant, found.channel, address=found.address, events=found.events
    )
    if form.is_valid():
        with errors_on(form):
            service.update_subscription(found, actor=actor_of(request.user), **form.cleaned_data)
            messages.success(request, "The subscription is changed.")
            return redirect(request.path)
    log = found.deliveries.select_related("alert__tenant")
    page = Paginator(log, PAGE_SIZE).get_page(request.GET.get("page"))
    waiting = any(delivery.due_at for delivery in page)
    return _render(request, tenant, "subscription", subscription=found, form=form, page=page, waiting=waiting)


def delivery(
    request: SignedInRequest, tenant: Tenant | None = None, *, id: int, delivery_id: int
) -> HttpResponse:
    found = get_object_or_404(Delivery, subscription__tenant=tenant, subscription=id, pk=delivery_id)
    if request.method == "POST":
        with _refusals_shown(request):
            service.replay(found, actor=actor_of(request.user))
            messages.success(request, "It is being sent again.")
        return redirect(request.path)
    return _render(
        request,
        tenant,
        "delivery",
        delivery=found,
        subscription=found.subscription,
        sentence=sentence(found.alert),
        body=msgspec.json.format(msgspec.json.encode(payload(found.alert))).decode(),
        attempts=[(datetime.fromisoformat(attempt["at"]), attempt) for attempt in reversed(found.attempts)],
    )


def _act(request: SignedInRequest, found: Subscription) -> HttpResponse:
    actor = actor_of(request.user)
    match request.POST["do"]:
        case "test":
            service.send_test(found, actor=actor)
            messages.success(request, "A test is on its way. The log below shows how it goes.")
        case "replay":
            count = service.replay_undelivered(found, actor=actor)
            messages.success(request, f"Being sent again: {count:,}." if count else "Nothing is undelivered.")
        case "on" | "off" as state:
            service.update_subscription(found, enabled=state == "on", actor=actor)
            messages.success(request, f"The subscription is {state}.")
        case "rotate":
            secret = service.rotate_secret(found, actor=actor)
            return _render(request, found.tenant, "secret", subscription=found, secret=secret, rotated=True)
        case "delete":
            service.unsubscribe(found, actor=actor)
            messages.success(request, "The subscription is deleted.")
            return redirect(_root(found.tenant))
        case _:
            raise Http404
    return redirect(request.path)


@contextmanager
def _refusals_shown(request: SignedInRequest) -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        messages.error(request, str(refusal))


def _root(tenant: Tenant | None) -> str:
    return reverse("dashboard:alerts", args=[tenant.slug]) if tenant else reverse("admin:alerts")


def _render(request: SignedInRequest, tenant: Tenant | None, name: str, **context: Any) -> HttpResponse:
    frame = {
        "base": "dashboard/base.html" if tenant else "admin/base.html",
        "root": _root(tenant),
        "no_mail": "" if settings.MAIL_HOST else mail.NO_SERVER,
    }
    return render(request, f"alerts/{name}.html", frame | context)


PAGES: list[tuple[str, Any, str]] = [
    ("alerts", alerts, "alerts"),
    ("alerts/new", new_subscription, "new-subscription"),
    ("alerts/<int:id>", subscription, "subscription"),
    ("alerts/<int:id>/deliveries/<int:delivery_id>", delivery, "delivery"),
]
