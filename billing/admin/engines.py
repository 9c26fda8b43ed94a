"""Engines: how each is fitted, and how its calls have gone against that."""

from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse

from billing.admin.cells import Column, code, url
from billing.admin.forms import Section, SectionedForm, attempt, done, form_page
from billing.admin.site import OperatorRequest, page, site
from billing.admin.tables import Button, Table
from billing.dashboard import formats, tags
from billing.engines import fitting, health, inputs
from billing.models import Engine
from providers.models import Upstream

LABELS = {
    "max_output_tokens": "Output limit, in tokens",
    "timeout_seconds": "Timeout, in seconds",
    "backoff_seconds": "Back-off, in seconds",
    "deadline_seconds": "Deadline, in seconds",
    "runner_wait_seconds": "Wait for a runner, in seconds",
    "pause_after": "Pause after",
}
NEW_MODEL = ("upstream", "model", "endpoint", *fitting.FITTED, "deadline_seconds")
SETTINGS = [name for name in fitting.EDITABLE if name not in ("name", "model")]
NEAR_TIMEOUT = 0.8


class EngineForm(SectionedForm):
    layout = [
        Section("Model", "", ("name", "upstream", "model", "endpoint", *fitting.FITTED)),
        Section(
            "Retries",
            "Attempts × timeout + back-off must fit in the deadline.",
            ("attempts", "backoff_seconds", "deadline_seconds", "pause_after"),
        ),
        Section("Runners", "Your own machines, which do the work for nothing.", ("runner_wait_seconds",)),
    ]

    def __init__(self, data: Any, engine: Engine, names: Any, blank: Any = ()) -> None:
        super().__init__(data)
        self.fields = forms.fields_for_model(Engine, names, labels=LABELS)
        for name, field in self.fields.items():
            value = None if name in blank else getattr(engine, name)
            field.initial = f"{value:.10g}" if isinstance(value, float) else value
            if isinstance(field.widget, forms.NumberInput):
                field.widget = forms.TextInput({"inputmode": "decimal", "autocomplete": "off"})
        live = Upstream.objects.filter(retired_at=None).values_list("name", "provider")
        upstreams = [(name, name) for name, provider in live if inputs.endpoints_of(provider)]
        self.fields["upstream"] = forms.ChoiceField(
            choices=[("", "Choose an upstream"), *upstreams], initial=engine.upstream
        )
        self.fields["endpoint"].choices = [("", "By the input"), *((e, e) for e in Engine.Endpoint.values)]


def _seconds(seconds: float) -> str:
    return formats.duration(seconds * 1000)


def _health(engine: Engine) -> health.Health:
    """Read once for a row, whichever of its cells asks first."""
    if "health" not in vars(engine):
        vars(engine)["health"] = health.health_of(engine)
    return vars(engine)["health"]


@admin.register(Engine, site=site)
class Engines(Table):
    slug, title = "engines", "Engines"
    summary = (
        "A queued call names an engine, which pins its model, timeout and output limit. "
        f"Durations and timeouts are of the last {health.RECENT_DAYS} days."
    )
    empty = (
        "queue",
        "No engines yet",
        "Add one, and tenants can queue calls that hold no credits while they wait.",
    )
    add_link = ("Add an engine", "admin:engines-add")
    url_field = "name"
    change_form_template = "admin/engine.html"
    list_display = [
        Column("Name", "name", css="clip"),
        Column("State", lambda engine: "paused" if engine.paused else "active", tags.badge),
        Column("Model", "model", css="clip soft wide-only"),
        Column("Queued", lambda engine: health.open_calls(engine)["queued"], formats.count, "num"),
        Column(
            "Median",
            lambda engine: _health(engine).percentiles_ms.get(50),
            formats.duration,
            "num soft roomy-only",
        ),
        Column(
            "P99", lambda engine: _health(engine).percentiles_ms.get(99), formats.duration, "num wide-only"
        ),
        Column("Timeout", "timeout_seconds", _seconds, "num soft wide-only"),
        Column("Timeouts", lambda engine: _health(engine).timeouts, formats.count, "num"),
        Column("Their floors", lambda engine: _health(engine).timeout_usd, formats.usd, "num soft wide-only"),
    ]
    facts = [
        list_display[1],
        Column("Upstream", "upstream"),
        Column("Model", "model", code),
        Column("Endpoint", lambda engine: engine.endpoint or "Told from each input"),
        Column("Output limit", lambda engine: f"{engine.max_output_tokens:,} tokens"),
        Column("At the longest", fitting.arithmetic),
        Column("Deadline", lambda engine: f"{engine.deadline_seconds:.10g} s"),
        Column("Pauses itself after", lambda engine: f"{engine.pause_after} unanswered attempts in a row"),
        Column("Left to runners for", lambda engine: engine.runner_wait_seconds or None, _seconds),
    ]
    buttons = [
        Button(
            "pause",
            "Pause",
            fitting.pause_engine,
            "The engine is paused. Its calls wait, and those in flight finish.",
            when=lambda engine: not engine.paused,
        ),
        Button(
            "resume",
            "Resume",
            fitting.resume_engine,
            "The engine runs again.",
            when=lambda engine: engine.paused,
        ),
        Button(
            "retire",
            "Retire",
            fitting.retire_engine,
            "The engine is retired.",
            confirm="Retire this engine? Its waiting calls fail at no charge, and this cannot be undone.",
        ),
    ]

    def get_urls(self) -> list[Any]:
        return [
            page("add", self.add_page, "engines-add"),
            page("<str:pk>/edit", self.edit_page, "engines-edit"),
            page("<str:pk>/model", self.model_page, "engines-model"),
            *super().get_urls(),
        ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Engine]:
        return Engine.objects.filter(retired_at=None)

    def detail_context(self, request: OperatorRequest, row: Engine) -> dict[str, Any]:
        found, timeout_ms = _health(row), row.timeout_seconds * 1000
        return {
            "links": {
                "Change the model": url("admin:engines-model", row.name),
                "Settings": url("admin:engines-edit", row.name),
            },
            "health": found,
            "days": health.RECENT_DAYS,
            "open": health.open_calls(row),
            "timeout_ms": timeout_ms,
            "ranks": [
                (rank, ms, ms > NEAR_TIMEOUT * timeout_ms) for rank, ms in found.percentiles_ms.items()
            ],
        }

    def add_page(self, request: OperatorRequest) -> HttpResponse:
        form = EngineForm(request.POST or None, Engine(), fitting.EDITABLE)
        if saved := attempt(form, lambda: fitting.create_engine(actor=request.actor, **form.cleaned_data)):
            return done(request, f"Tenants can now queue calls on {saved.name}.", self.row_url(saved))
        return form_page(request, form, "Add an engine", "", "Add the engine", self.back())

    def edit_page(self, request: OperatorRequest, pk: str) -> HttpResponse:
        engine = self.find(request, pk)
        form = EngineForm(request.POST or None, engine, SETTINGS)
        return self._change(
            request, engine, form, "Settings", "They apply to the calls that are waiting too."
        )

    def model_page(self, request: OperatorRequest, pk: str) -> HttpResponse:
        engine = self.find(request, pk)
        form = EngineForm(request.POST or None, engine, NEW_MODEL, blank=("model", *fitting.FITTED))
        summary = (
            f"The timeout of {engine.timeout_seconds:.10g} s and the limit of {engine.max_output_tokens:,} tokens "
            f"were fitted to {engine.model}. Give both again for the new model."
        )
        return self._change(request, engine, form, "Change the model", summary)

    def _change(
        self, request: OperatorRequest, engine: Engine, form: EngineForm, *heading: str
    ) -> HttpResponse:
        if attempt(form, lambda: fitting.update_engine(engine, actor=request.actor, **form.cleaned_data)):
            return done(request, f"The engine {engine.name} is saved.", self.row_url(engine))
        title, summary = heading
        return form_page(request, form, title, summary, "Save", self.back(engine))
