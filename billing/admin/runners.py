"""Runners' keys, and what each may see."""

from typing import Any

from django import forms
from django.conf import settings
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from billing import reports
from billing.admin.cells import Column, code, url
from billing.admin.forms import attempt, done, form_page, text_field
from billing.admin.site import OperatorRequest, page, site
from billing.admin.tables import Button, Table
from billing.dashboard import formats
from billing.dashboard.forms import NamesField
from billing.engines import runners
from billing.engines.health import RECENT_DAYS
from billing.models import Engine, Runner, Venue
from billing.services import keys
from tenants.models import ApiKey


class RunnerForm(forms.Form):
    name = text_field("Name", "Office desktop", max_length=200, help_text="The machine that it is for.")
    tenants = NamesField(
        help_text="Slugs, with commas, or * for all. This machine will read their prompts and write their replies."
    )
    engines = forms.MultipleChoiceField(
        widget=forms.CheckboxSelectMultiple, error_messages={"required": "Choose at least one."}
    )

    def __init__(self, data: Any, key: ApiKey | None) -> None:
        super().__init__(data, initial=runners.described(key) if key else None)
        self.fields["engines"].choices = [  # type: ignore[attr-defined]
            (
                engine.name,
                engine.name if engine.runner_wait_seconds else f"{engine.name} (does not wait for runners)",
            )
            for engine in Engine.objects.filter(retired_at=None)
        ]


def _listed(name: str) -> Any:
    return lambda runner: ", ".join(runners.described(runner.key)[name]).replace(runners.EVERY_TENANT, "All")


@admin.register(Runner, site=site)
class Runners(Table):
    slug, title = "runners", "Runners"
    summary = "Your own machines. They take queued calls before the cloud does, and are booked at $0."
    empty = ("server", "No runners yet", "Make a key, and run tollbook runner with it on any machine.")
    add_link = ("New runner", "admin:runners-add")
    change_list_template = "admin/runners.html"
    list_display = [
        Column("Name", "key.name", css="clip"),
        Column(
            "Last seen", lambda runner: f"{formats.age(runner.seen_at)} ago" if runner.seen_at else "Never"
        ),
        Column("Tenants", _listed("tenants"), css="clip soft wide-only"),
        Column("Engines", _listed("engines"), css="clip soft"),
        Column("Secret", lambda runner: f"tb_…{runner.key.hint}", code, "wide-only"),
    ]
    facts = [
        Column("Key", "pk", code),
        *list_display[1:],
        Column("Expires", "key.expires_at", formats.moment),
    ]
    buttons = [
        Button(
            "revoke",
            "Revoke",
            lambda runner, actor: keys.revoke_key(runner.key, actor=actor),
            "The runner’s key is revoked.",
            confirm="Revoke this key? The cloud takes over what it is running, and this cannot be undone.",
        )
    ]

    def get_urls(self) -> list[Any]:
        return [
            page("add", self.edit_page, "runners-add"),
            page("<str:pk>/edit", self.edit_page, "runners-edit"),
            *super().get_urls(),
        ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Runner]:
        live = Runner.objects.filter(key__revoked_at=None).order_by("key__name")
        return live.select_related("key").prefetch_related("tenants", "engines")

    def list_context(self, request: OperatorRequest) -> dict[str, Any]:
        recent = reports.Filters.last_days(RECENT_DAYS)
        venues = {group.key[0]: group.totals for group in reports.usage(None, recent, "venue").groups}
        return {
            "days": RECENT_DAYS,
            "usage_url": url("admin:usage", since=recent.days()[0], by="venue"),
            **{venue: venues.get(venue) or reports.Totals.of([]) for venue in Venue.values},
        }

    def detail_context(self, request: OperatorRequest, row: Runner) -> dict[str, Any]:
        return {"links": {"Settings": url("admin:runners-edit", row.pk)}}

    def edit_page(self, request: OperatorRequest, pk: str = "") -> HttpResponse:
        runner = self.find(request, pk) if pk else None
        form = RunnerForm(request.POST or None, runner and runner.key)
        if runner:
            if attempt(
                form, lambda: runners.update_runner(runner.key, actor=request.actor, **form.cleaned_data)
            ):
                return done(request, "The runner is saved.", self.row_url(runner))
            return form_page(request, form, "Settings", "", "Save", self.back(runner))
        if made := attempt(form, lambda: runners.create_runner(actor=request.actor, **form.cleaned_data)):
            # No redirect: the secret would have to be stored to survive one.
            command = f"TOLLBOOK_RUNNER_KEY={made[1]} tollbook runner --url {settings.PUBLIC_URL} --command ./answer"
            return render(request, "admin/runner_secret.html", {"key": made[0], "command": command})
        return form_page(request, form, "New runner", "Its key is shown once.", "Make its key", self.back())
