"""Forms gather what was typed, and the services judge it."""

from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from django import forms
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from billing.book import Refused
from billing.dashboard.forms import errors_on
from providers.adapters import ADAPTERS
from tenants.models import Tenant


def attempt[T](form: forms.BaseForm, change: Callable[[], T]) -> T | None:
    """Run a service if the form is valid. What it refuses appears beside its field, and gives None."""
    if form.is_valid():
        try:
            with errors_on(form):
                return change()
        except Refused as refusal:
            form.add_error(None, str(refusal))
    return None


def form_page(
    request: HttpRequest, form: forms.BaseForm, title: str, summary: str, submit: str, back: tuple[str, str]
) -> HttpResponse:
    context = {"form": form, "title": title, "summary": summary, "submit": submit, "back": back}
    return render(request, "admin/form.html", context)


def done(request: HttpRequest, message: str, href: str) -> HttpResponse:
    """Say what was done and go on to `href`, or back to the home page if the form was opened from there."""
    messages.success(request, message)
    return redirect("admin:index" if "home" in request.GET else href)


class Section(NamedTuple):
    title: str
    summary: str
    names: Sequence[str]
    folded: bool = False


class SectionedForm(forms.Form):
    """A long form in cards. A folded card opens when it has an error."""

    layout: Sequence[Section]
    fields: dict[str, Any]

    def sections(self) -> Iterator[dict[str, Any]]:
        for section in self.layout:
            if fields := [self[name] for name in section.names if name in self.fields]:
                is_open = not section.folded or any(field.errors for field in fields)
                yield {**section._asdict(), "fields": fields, "open": is_open}


def text_field(label: str, placeholder: str = "", **options: Any) -> forms.CharField:
    widget = forms.TextInput({"placeholder": placeholder, "autocomplete": "off"})
    return forms.CharField(label=label, widget=widget, **options)


def number_field(label: str, placeholder: object = "", **options: Any) -> forms.DecimalField:
    """A text box, because a number box drops what it cannot read and changes as the page scrolls."""
    return forms.DecimalField(
        label=label,
        widget=forms.TextInput({"inputmode": "decimal", "placeholder": placeholder, "autocomplete": "off"}),
        error_messages={"invalid": "Enter a number with no commas or units, such as 2500 or 12.5."},
        **options,
    )


def moment_field(label: str, help_text: str) -> forms.DateTimeField:
    widget = forms.DateTimeInput({"type": "datetime-local", "step": 1}, "%Y-%m-%dT%H:%M:%S")
    return forms.DateTimeField(label=label, required=False, widget=widget, help_text=f"In UTC. {help_text}")


def provider_field(blank: str, **options: Any) -> forms.ChoiceField:
    return forms.ChoiceField(choices=[("", blank), *((name, name) for name in ADAPTERS)], **options)


def given(values: dict[str, Any]) -> dict[str, Any]:
    """Without those left empty, so that the service's defaults apply."""
    return {name: value for name, value in values.items() if isinstance(value, int | Decimal) or value}


class TenantField(forms.CharField):
    """A slug that is typed, since there can be too many tenants to list."""

    def __init__(self, placeholder: str, help_text: str) -> None:
        widget = forms.TextInput({"placeholder": placeholder, "autocapitalize": "off"})
        super().__init__(label="Tenant’s slug", required=False, widget=widget, help_text=help_text)

    def clean(self, value: Any) -> Tenant | None:
        if not (slug := super().clean(value)):
            return None
        if tenant := Tenant.objects.filter(slug=slug).first():
            return tenant
        alike = Tenant.objects.filter(name__icontains=slug).values_list("slug", flat=True).first()
        raise ValidationError(
            f"No tenant has this slug. {f'Did you mean {alike}?' if alike else 'Find it under Tenants.'}"
        )


class PairsField(forms.CharField):
    """A mapping, as lines of `name = value`."""

    def __init__(self, label: str, example: str, help_text: str) -> None:
        widget = forms.Textarea({"rows": 3, "placeholder": example, "spellcheck": "false"})
        super().__init__(label=label, required=False, max_length=100_000, widget=widget, help_text=help_text)

    def prepare_value(self, value: Any) -> Any:
        return "\n".join(f"{name} = {to}" for name, to in value.items()) if isinstance(value, dict) else value

    def clean(self, value: Any) -> dict[str, str]:
        pairs: dict[str, str] = {}
        for number, line in enumerate(super().clean(value).splitlines(), 1):
            name, _, to = (part.strip() for part in line.partition("="))
            if name in pairs:
                raise ValidationError(f"Line {number} names {name} a second time. Keep one of the two.")
            if name and to:
                pairs[name] = to
            elif line.strip():
                raise ValidationError(f"Write line {number} as in: {self.widget.attrs['placeholder']}")
        return pairs
