"""Tenants: their settings, limits and standing. Their keys, members and budgets are on their dashboards."""

from functools import partial
from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import F, QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.text import slugify

from billing import catalog, reports
from billing.admin import credits
from billing.admin.audit import in_brief
from billing.admin.cells import Column, code, two_lines, url, yes_or_no
from billing.admin.forms import Section, SectionedForm, attempt, done, form_page, moment_field, text_field
from billing.admin.site import OperatorRequest, page, site
from billing.admin.tables import Button, Table
from billing.dashboard import formats, tags
from billing.dashboard.forms import NamesField, limit_field
from billing.dashboard.navigation import TENANT_LINKS
from billing.dashboard.pages.budgets import gauge
from billing.models import AuditEvent
from billing.services import tenants as service
from providers.models import Upstream
from tenants.models import Tenant

State = Tenant.State
LISTED = 6


class TenantForm(SectionedForm):
    name = text_field("Name", "Acme Inc.", max_length=200)
    slug = text_field("Slug", "Made from the name", required=False, help_text="Its name in URLs and the API.")
    time_zone = text_field(
        "Time zone", initial="UTC", help_text="Where its days and budgets begin, such as Europe/Paris."
    )
    show_cost = forms.BooleanField(
        label="Show it provider cost and the rate",
        required=False,
        help_text="It can then work out your markup.",
    )
    operator_exempt = forms.BooleanField(
        label="This is our own spend",
        required=False,
        help_text="Metered like any tenant, but never stopped by its balance, a budget or a missing price.",
    )
    requests_per_minute = limit_field("Requests a minute")
    max_concurrent = limit_field("Calls at once")
    models = NamesField(
        required=False,
        widget=forms.TextInput({"placeholder": "Any model"}),
        help_text="With commas between them. A * matches any text.",
    )
    expires_at = moment_field("Access ends", "Leave it empty for never.")
    scopes = forms.MultipleChoiceField(
        label="Its keys may only",
        required=False,
        choices=[(scope, scope.label) for scope in service.TENANT_SCOPES],
        widget=forms.CheckboxSelectMultiple,
        help_text="Choose none to allow all.",
    )
    upstreams = forms.MultipleChoiceField(
        required=False, widget=forms.CheckboxSelectMultiple, help_text="Choose none to allow all."
    )

    def __init__(self, data: Any, tenant: Tenant | None = None) -> None:
        super().__init__(data, initial=tenant and {name: getattr(tenant, name) for name in self.base_fields})
        self.tenant = tenant
        # A retired upstream stays on offer: dropping a tenant's only one would let it use all the others.
        live = Upstream.objects.filter(retired_at=None).values_list("name", flat=True)
        names = sorted({*live, *(tenant.upstreams if tenant else ())})
        self.fields["upstreams"].choices = [(name, name) for name in names]
        if not names:
            del self.fields["upstreams"]
        limits = ("requests_per_minute", "max_concurrent", "models", "expires_at", "scopes", "upstreams")
        self.layout = [
            Section("Tenant", "", ("name", "slug", "time_zone", "show_cost", "operator_exempt")),
            Section("Limits", "These hold for all of its keys together.", limits, folded=not tenant),
        ]

    def clean_slug(self) -> str:
        usual = self.tenant.slug if self.tenant else slugify(self.cleaned_data.get("name", ""))[:60]
        if not (slug := self.cleaned_data["slug"] or usual) and "name" in self.cleaned_data:
            raise forms.ValidationError("Give a slug of letters, digits and hyphens, such as acme.")
        return slug


def standing(tenant: Tenant) -> str:
    if tenant.state != State.ACTIVE:
        return tags.badge(tenant.state)
    if tenant.expires_at and tenant.expires_at <= timezone.now():
        return tags.badge("expired", "bad")
    if tenant.operator_exempt:
        return tags.badge("own_spend")
    return tags.badge("active") if tenant.account.available > 0 else tags.badge("no_credits", "bad")


def _limit(label: str, name: str, otherwise: str) -> Column:
    def written(tenant: Tenant) -> str:
        limit = getattr(tenant, name)
        if limit in (None, []):
            return otherwise
        return ", ".join(limit) if isinstance(limit, list) else formats.count(limit)

    return Column(label, written)


@admin.register(Tenant, site=site)
class Tenants(Table):
    slug, title = "tenants", "Tenants"
    summary = "Your customers, and what each has left to spend."
    empty = ("people", "No tenants yet", "A tenant is a customer with its own credits, keys and ledger.")
    add_link = ("New tenant", "admin:tenants-add")
    list_display = [
        Column("Tenant", lambda tenant: two_lines(tenant.name, tenant.slug), None, "clip", "name"),
        Column("State", standing),
        Column("Available", "account.available", formats.credits, "num", "available"),
        Column("Held", "account.held", formats.credits, "num soft wide-only", "account__held"),
        Column("Balance", "account.balance", formats.credits, "num soft wide-only", "account__balance"),
        Column("Last entry", "account.ts", formats.moment, "num soft wide-only"),
    ]
    facts = [
        Column("Slug", "slug", code),
        Column("Time zone", "time_zone"),
        Column("Sees cost", "sees_cost", yes_or_no),
        _limit("Requests a minute", "requests_per_minute", "No limit"),
        _limit("Calls at once", "max_concurrent", "No limit"),
        _limit("Models", "models", "Any"),
        _limit("Upstreams", "upstreams", "Any"),
        _limit("Scopes", "scopes", "Any"),
        Column(
            "Access ends", lambda tenant: formats.moment(tenant.expires_at) if tenant.expires_at else "Never"
        ),
        Column("Made", "created_at", formats.day),
    ]
    buttons = [
        Button(
            "activate",
            "Reactivate",
            partial(service.update_tenant, state=State.ACTIVE),
            "The tenant is active again.",
            when=lambda tenant: tenant.state != State.ACTIVE,
        ),
        Button(
            "suspend",
            "Suspend",
            partial(service.update_tenant, state=State.SUSPENDED),
            "The tenant is suspended. Its open calls and jobs will still settle.",
            when=lambda tenant: tenant.state == State.ACTIVE,
            confirm="Suspend this tenant? Its very next call will be refused.",
        ),
        Button(
            "close",
            "Close",
            partial(service.update_tenant, state=State.CLOSED),
            "The tenant is closed. Its ledger and balance stay.",
            when=lambda tenant: tenant.state == State.SUSPENDED,
            confirm="Close this tenant? Its members can no longer sign in, and its allowances stop.",
        ),
    ]
    list_filter = ["state"]
    list_select_related = ["account"]
    search_fields = ["name", "slug"]
    search_help_text = "Name or slug"
    change_form_template = "admin/tenant.html"
    url_field = "slug"

    def get_urls(self) -> list[Any]:
        return [
            page("add", self.add_page, "tenants-add"),
            page("<str:pk>/edit", self.edit_page, "tenants-edit"),
            page("<slug:slug>/top-up", credits.top_up, "tenants-top-up"),
            page("<slug:slug>/adjust", credits.adjust, "tenants-adjust"),
            *super().get_urls(),
        ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Tenant]:
        return Tenant.objects.annotate(available=F("account__balance") - F("account__held")).order_by("slug")

    def detail_context(self, request: OperatorRequest, row: Tenant) -> dict[str, Any]:
        balance, filters = reports.balance(row), reports.Filters.last_days(30, row.time_zone)
        budgets = row.budgets.select_related("key").order_by("user", F("key").asc(nulls_first=True), "id")
        events = AuditEvent.objects.filter(tenant=row)[:LISTED]
        return {
            "tenant": row,
            "listed": LISTED,
            "standing": standing(row),
            "balance": balance,
            "runway": reports.runway(row, balance.available),
            "total": reports.usage(row, filters, ()).total,
            "rows_url": url("dashboard:activity", row.slug, since=filters.days()[0]),
            "rate": catalog.fresh().access.rates.in_force(row.pk, "", "", timezone.now()),
            "retune_url": url("admin:retune", tenant=row.slug),
            "keys": row.keys.filter(revoked_at=None)[:LISTED],
            "members": row.memberships.select_related("user").order_by("id")[:LISTED],
            "pages": [(link, url(link.url_name, row.slug)) for link in TENANT_LINKS],
            "gauges": [gauge(budget) for budget in budgets[:LISTED]],
            "events": [(event, in_brief(event)) for event in events],
        }

    def add_page(self, request: OperatorRequest) -> HttpResponse:
        form = TenantForm(request.POST or None)
        if tenant := attempt(form, lambda: service.create_tenant(actor=request.actor, **form.cleaned_data)):
            return done(request, f"{tenant.name} is made, with no credits yet.", self.row_url(tenant))
        summary = "It starts with no credits and no keys."
        return form_page(request, form, "New tenant", summary, "Make the tenant", self.back())

    def edit_page(self, request: OperatorRequest, pk: str) -> HttpResponse:
        tenant = self.find(request, pk)
        form = TenantForm(request.POST or None, tenant)
        if saved := attempt(
            form, lambda: service.update_tenant(tenant, actor=request.actor, **form.cleaned_data)
        ):
            return done(request, "Saved. It applies to the very next call.", self.row_url(saved))
        return form_page(request, form, "Settings and limits", "", "Save", self.back(tenant))
