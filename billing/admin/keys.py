"""The keys that only the operator can make. A tenant's ordinary keys are on its dashboard."""

from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import F, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

from billing.admin.cells import TENANT, Column, code, url
from billing.admin.forms import TenantField, attempt, form_page, moment_field, text_field
from billing.admin.site import OperatorRequest, page, site
from billing.admin.tables import Button, Table
from billing.dashboard import formats, tags
from billing.services import keys as service
from tenants.models import ApiKey, Scope

KINDS = {
    Scope.OPERATOR: "Operator: the whole REST API, for every tenant",
    Scope.METER: "Meter: reserves and settles one tenant’s spend outside the gateway",
    Scope.RUNNER: "Runner: runs queued calls on a machine of your own",
}


class KeyForm(forms.Form):
    kind = forms.ChoiceField(
        choices=[kind for kind in KINDS.items() if kind[0] != Scope.RUNNER], widget=forms.RadioSelect
    )
    name = text_field("Name", "Billing backend", max_length=200, help_text="Where it will be used.")
    tenant = TenantField("Only for a meter key", "")
    expires_at = moment_field("Expires", "Leave it empty for never.")

    def clean(self) -> None:
        values = self.cleaned_data
        if (
            "kind" in values
            and "tenant" in values
            and bool(values["tenant"]) != (values["kind"] == Scope.METER)
        ):
            problem = (
                "Only a meter key has a tenant." if values["tenant"] else "Say whose spend it will meter."
            )
            self.add_error("tenant", problem)
        if values.get("expires_at") and values["expires_at"] <= timezone.now():
            self.add_error("expires_at", "This time has passed. Give a later one.")

    def issue(self, actor: str) -> tuple[ApiKey, str]:
        values = dict(self.cleaned_data)
        scopes = [values.pop("kind")]
        return service.create_key(
            values.pop("tenant"), actor=actor, by_operator=True, scopes=scopes, **values
        )


def _state(key: ApiKey) -> str:
    if key.revoked_at:
        return "revoked"
    return "expired" if key.expires_at and key.expires_at <= timezone.now() else "active"


@admin.register(ApiKey, site=site)
class Keys(Table):
    slug, title = "keys", "Keys"
    summary = "Operator, meter and runner keys. A tenant’s keys for calling providers are on its dashboard."
    empty = ("key", "No operator, meter or runner keys", "Make an operator key to use the REST API.")
    add_link = ("New key", "admin:keys-add")
    list_display = [
        Column("Name", "name", css="clip"),
        Column("State", _state, tags.badge),
        Column("Kind", lambda key: next(kind for kind in KINDS if kind in key.scopes), formats.words),
        Column("Tenant", "tenant", TENANT.write, "clip wide-only"),
        Column("Secret", lambda key: f"tb_…{key.hint}", code, "wide-only"),
        Column("Made", "created_at", formats.day, "num soft wide-only"),
    ]
    facts = [
        Column("Id", "id", code),
        *list_display[1:],
        Column("Expires", "expires_at", formats.moment),
        Column("Revoked", "revoked_at", formats.moment),
    ]
    buttons = [
        Button(
            "revoke",
            "Revoke",
            service.revoke_key,
            "The key is revoked.",
            when=lambda key: not key.revoked_at,
            confirm="Revoke this key? It stops working at once, and this cannot be undone.",
        )
    ]
    list_select_related = ["tenant"]
    search_fields = ["name", "id__exact", "tenant__slug"]
    search_help_text = "Name, id or tenant"

    def get_urls(self) -> list[Any]:
        return [page("add", self.add_page, "keys-add"), *super().get_urls()]

    def get_queryset(self, request: HttpRequest) -> QuerySet[ApiKey]:
        live_first = F("revoked_at").desc(nulls_first=True)
        return ApiKey.objects.filter(scopes__overlap=list(KINDS)).order_by(live_first, "-created_at")

    def detail_context(self, request: OperatorRequest, row: ApiKey) -> dict[str, Any]:
        if not row.tenant or row.revoked_at:
            return {}
        return {"links": {"Limits": url("dashboard:key", row.tenant.slug, row.pk)}}

    def add_page(self, request: OperatorRequest) -> HttpResponse:
        form = KeyForm(request.POST or None, initial=request.GET.dict())
        if issued := attempt(form, lambda: form.issue(request.actor)):
            # No redirect: the secret would have to be stored to survive one.
            return render(request, "admin/key_secret.html", {"key": issued[0], "secret": issued[1]})
        summary = "Its secret is shown once. Make a runner’s key under Runners."
        return form_page(request, form, "New key", summary, "Make the key", self.back())
