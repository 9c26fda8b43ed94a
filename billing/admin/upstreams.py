"""Provider accounts. A credential is typed here and never shown again, not even in a form sent back with an error."""

from typing import Any

from django import forms
from django.conf import settings
from django.contrib import admin
from django.db.models import F, QuerySet
from django.http import HttpRequest, HttpResponse

from billing.admin.audit import written
from billing.admin.cells import Column, code, url
from billing.admin.forms import (
    PairsField,
    Section,
    SectionedForm,
    attempt,
    done,
    form_page,
    given,
    number_field,
    provider_field,
    text_field,
)
from billing.admin.site import OperatorRequest, page, site
from billing.admin.tables import Button, Table
from billing.dashboard import formats, tags
from billing.dashboard.forms import limit_field
from billing.jobs.schedule import Schedule
from billing.money import USD
from billing.services import upstreams as service
from billing.services.editing import amount_fault
from providers.adapters import ADAPTERS
from providers.models import Upstream
from providers.prices.holds import CEILINGS_USD, DEFAULT_CEILING_USD

POLL_LABELS = {
    "initial_seconds": "First wait, in seconds",
    "max_seconds": "Longest wait, in seconds",
    "max_attempts": "Polls before giving up",
    "max_concurrent": "Polls at once",
}
SHARES = ("tenant_max_concurrent", "tenant_requests_per_minute")


class UpstreamForm(SectionedForm):
    provider = provider_field("Choose a provider")
    name = text_field("Name", "The provider’s", required=False, help_text="Tenants call it at /p/<name>/.")
    credential = forms.CharField(
        label="API key",
        required=False,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        help_text="Stored encrypted and never shown again. For DataForSEO, login:password.",
    )
    base_url = text_field(
        "Base URL", "The provider’s own", required=False, help_text="Needed for azure and openai_compatible."
    )
    timeout_seconds = number_field("Timeout, in seconds", help_text="The longest silence from the provider.")
    model_names = PairsField(
        "Deployments", "chat = gpt-4o-mini", "The model behind each Azure deployment, one a line."
    )
    tenant_max_concurrent = limit_field("Calls at once")
    tenant_requests_per_minute = limit_field("Requests a minute")

    def __init__(self, data: Any, upstream: Upstream | None = None) -> None:
        stored = upstream or Upstream()
        initial = {name: getattr(stored, name) for name in self.base_fields if name != "credential"}
        super().__init__(data, initial=initial | {"timeout_seconds": f"{stored.timeout_seconds:g}"})
        self.upstream, adapter = upstream, ADAPTERS.get(stored.provider)
        if upstream:
            del self.fields["provider"], self.fields["name"]
            self.fields["credential"].widget.attrs["placeholder"] = "Leave it empty to keep the key"

        polled = not adapter or adapter.jobs or stored.poll
        self.polls = {f"poll_{name}": name for name in POLL_LABELS if polled}
        for field, name in self.polls.items():
            usual = getattr(Schedule(), name)
            self.fields[field] = number_field(
                POLL_LABELS[name], usual, required=False, initial=stored.poll.get(name)
            )

        endpoints = [route.endpoint for route in adapter.routes if route.metered] if adapter else []
        self.ceilings = {f"ceiling_{name}": name for name in [*endpoints, *stored.hold_ceilings_usd]}
        for field, name in self.ceilings.items():
            usual = CEILINGS_USD.get(stored.provider, DEFAULT_CEILING_USD)
            self.fields[field] = number_field(
                name,
                usual,
                required=False,
                initial=stored.hold_ceilings_usd.get(name),
                validators=[_check_usd],
            )

        self.layout = [
            Section("Account", "", ("provider", "name", "credential", "base_url")),
            Section(
                "Calls", "The timeout, and Azure’s deployments.", ("timeout_seconds", "model_names"), True
            ),
            Section(
                "Each tenant’s share",
                "So that one tenant cannot use up this account for the rest.",
                SHARES,
                True,
            ),
            Section(
                "Polling jobs",
                "Each wait doubles up to the longest. Left empty, batches get a slower schedule.",
                [*self.polls],
                not stored.poll,
            ),
            Section(
                "Hold ceilings, in US dollars",
                "By route: what to hold for a request whose size cannot be known.",
                [*self.ceilings],
                not stored.hold_ceilings_usd,
            ),
        ]

    def save(self, actor: str) -> Upstream:
        values = dict(self.cleaned_data)
        for whole, parts in (("poll", self.polls), ("hold_ceilings_usd", self.ceilings)):
            values[whole] = given({name: values.pop(field) for field, name in parts.items()})
        try:
            if self.upstream:
                values["credential"] = values["credential"] or None
                return service.update_upstream(self.upstream, actor=actor, **values)
            return service.create_upstream(
                actor=actor, **values | {"name": values["name"] or values["provider"]}
            )
        except forms.ValidationError as error:
            raise self._beside_its_poll_field(error) from None

    def ask_again_for_the_key(self) -> None:
        """Or fixing another field and saving would quietly keep the old key."""
        if self.errors and self.data.get("credential") and "credential" not in self.errors:
            self.add_error("credential", "Paste the key again: it is never sent back to the browser.")

    def _beside_its_poll_field(self, error: forms.ValidationError) -> forms.ValidationError:
        """The service takes the poll settings as one, and begins each message with the name at fault."""
        problems = error.message_dict
        for message in problems.pop("poll", ()):
            field = f"poll_{message.split()[0]}"
            for name, label in POLL_LABELS.items():
                message = message.replace(name, f"“{label}”")
            problems[field] = [message]
        return forms.ValidationError(problems)


def _check_usd(usd: Any) -> None:
    if fault := amount_fault(usd, USD):
        raise forms.ValidationError(fault)


def _address(upstream: Upstream) -> str:
    return upstream.base_url or ADAPTERS[upstream.provider].base_url


def _share(limit: int | None) -> str:
    return "No limit" if limit is None else formats.count(limit)


@admin.register(Upstream, site=site)
class Upstreams(Table):
    slug, title = "upstreams", "Upstreams"
    summary = "Your accounts with providers. Tenants call through them with keys of their own."
    empty = ("server", "No upstreams yet", "Add a provider’s API key, and tenants can call that provider.")
    add_link = ("Add an upstream", "admin:upstreams-add")
    list_display = [
        Column("Name", "name", css="clip"),
        Column("State", lambda upstream: "retired" if upstream.retired_at else "active", tags.badge),
        Column("Provider", "provider"),
        Column("Base URL", _address, css="clip soft wide-only"),
        Column("Added", "created_at", formats.day, "num soft wide-only"),
    ]
    facts = [
        *list_display[1:3],
        Column("Tenants call", lambda upstream: f"{settings.PUBLIC_URL}/p/{upstream.name}", code),
        Column("Base URL", _address, code),
        Column("API key", lambda upstream: "Stored encrypted. It can be replaced, but not read."),
        Column("Timeout", lambda upstream: f"{upstream.timeout_seconds:g} s"),
        Column("Deployments", lambda upstream: written(upstream.model_names or "None")),
        Column("Calls at once, a tenant", lambda upstream: _share(upstream.tenant_max_concurrent)),
        Column("Requests a minute, a tenant", lambda upstream: _share(upstream.tenant_requests_per_minute)),
        Column("Polling", lambda upstream: written(upstream.poll or "The defaults")),
        Column("Hold ceilings, USD", lambda upstream: written(upstream.hold_ceilings_usd or "The defaults")),
        list_display[4],
    ]
    buttons = [
        Button(
            "retire",
            "Retire",
            service.retire_upstream,
            "The upstream is retired. Its open jobs will still finish.",
            when=lambda upstream: not upstream.retired_at,
            confirm="Retire this upstream? It takes no more calls, and this cannot be undone.",
        )
    ]
    search_fields = ["name", "provider"]
    search_help_text = "Name or provider"

    def get_urls(self) -> list[Any]:
        return [
            page("add", self.edit_page, "upstreams-add"),
            page("<str:pk>/edit", self.edit_page, "upstreams-edit"),
            *super().get_urls(),
        ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Upstream]:
        live_first = F("retired_at").desc(nulls_first=True)
        return Upstream.objects.defer("encrypted_credential").order_by(live_first, "name")

    def detail_context(self, request: OperatorRequest, row: Upstream) -> dict[str, Any]:
        links = {
            "Usage": url("admin:usage", upstream=row.name, by="model"),
            "Prices": url("admin:prices", provider=row.provider),
            "Settings": url("admin:upstreams-edit", row.pk),
        }
        return {"links": links}

    def edit_page(self, request: OperatorRequest, pk: str = "") -> HttpResponse:
        """A retired upstream can be edited too: its open jobs may need a new key."""
        upstream = self.find(request, pk) if pk else None
        form = UpstreamForm(request.POST or None, upstream)
        if saved := attempt(form, lambda: form.save(request.actor)):
            return done(request, f"The upstream {saved.name} is saved.", self.row_url(saved))
        form.ask_again_for_the_key()
        if upstream:
            return form_page(request, form, "Settings", "", "Save", self.back(upstream))
        summary = "An upstream is one of your accounts with a provider."
        return form_page(request, form, "Add an upstream", summary, "Add the upstream", self.back())
