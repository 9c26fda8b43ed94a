"""The forms of the tenant pages. They read what was typed; the services decide whether it is allowed."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from django import forms
from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.utils import timezone

from billing.dashboard.access import Access
from billing.models import Period
from providers.models import Upstream
from tenants.models import DEFAULT_SCOPES, ApiKey, Membership, Scope, Tenant


@contextmanager
def errors_on(form: forms.BaseForm) -> Iterator[None]:
    """Put a service's objections beside the fields that they are about."""
    try:
        yield
    except ValidationError as error:
        for name, problems in error.update_error_dict({}).items():
            form.add_error(name if name in form.fields else NON_FIELD_ERRORS, ValidationError(problems))


def upstreams_of(tenant: Tenant) -> dict[str, str]:
    """The provider of each upstream that the tenant may call."""
    live = Upstream.objects.filter(retired_at=None).values_list("name", "provider")
    return {name: provider for name, provider in live if name in (tenant.upstreams or [name])}


class NamesField(forms.CharField):
    def prepare_value(self, value: Any) -> Any:
        return ", ".join(value) if isinstance(value, list) else value

    def clean(self, value: Any) -> list[str]:
        return list(dict.fromkeys(re.findall(r"[^,\s]+", super().clean(value))))


def limit_field(label: str) -> forms.IntegerField:
    widget = forms.TextInput({"inputmode": "numeric", "placeholder": "No limit"})
    return forms.IntegerField(label=label, required=False, min_value=0, widget=widget)


class KeyForm(forms.Form):
    name = forms.CharField(max_length=200, help_text="Where it will be used, such as Production.")
    scopes = forms.MultipleChoiceField(
        label="It may",
        initial=DEFAULT_SCOPES,
        widget=forms.CheckboxSelectMultiple,
        error_messages={"required": "Choose at least one."},
    )
    upstreams = forms.MultipleChoiceField(
        required=False, widget=forms.CheckboxSelectMultiple, help_text="Choose none to allow all."
    )
    models = NamesField(
        required=False,
        widget=forms.TextInput({"placeholder": "Any model"}),
        help_text="Separate names with commas. A * matches any text, as in gpt-4o*.",
    )
    requests_per_minute = limit_field("Requests a minute")
    max_concurrent = limit_field("Calls at once")
    expires_at = forms.DateTimeField(
        label="Expires",
        required=False,
        widget=forms.DateTimeInput({"type": "datetime-local", "step": 1}, "%Y-%m-%dT%H:%M:%S"),
    )

    fields: dict[str, Any]

    def __init__(self, data: Any, access: Access, key: ApiKey | None = None) -> None:
        super().__init__(data, initial={name: getattr(key, name) for name in self.base_fields} if key else {})
        scopes = [*DEFAULT_SCOPES, Scope.METER] if access.is_operator else DEFAULT_SCOPES
        self.fields["scopes"].choices = [(scope, scope.label) for scope in scopes]
        # Keep a retired upstream on the list: dropping a key's only one would let it use all the others.
        names = {*upstreams_of(access.tenant), *(key.upstreams if key else ())}
        self.fields["upstreams"].choices = [(name, name) for name in sorted(names)]
        if not names:
            del self.fields["upstreams"]
        self.fields["expires_at"].help_text = f"In {access.tenant.time_zone}. Leave it empty for never."

    def clean_expires_at(self) -> datetime | None:
        moment = self.cleaned_data["expires_at"]
        if moment and moment <= timezone.now() and "expires_at" in self.changed_data:
            raise ValidationError("This time has passed. Give a later one, or revoke the key.")
        return moment


class BudgetCreditsForm(forms.Form):
    credits = forms.DecimalField(
        widget=forms.TextInput({"inputmode": "decimal"}),
        error_messages={"invalid": "Enter a number with no commas, such as 2500 or 12.5."},
    )


class BudgetForm(BudgetCreditsForm):
    period = forms.ChoiceField(label="Each", choices=Period.choices, initial=Period.MONTH)
    key = forms.ModelChoiceField(ApiKey.objects.none(), required=False, empty_label="All keys")
    user = forms.CharField(
        label="End user",
        required=False,
        max_length=200,
        widget=forms.TextInput({"placeholder": "All users"}),
        help_text="As sent in x-tollbook-user.",
    )

    fields: dict[str, Any]

    def __init__(self, data: Any, tenant: Tenant) -> None:
        super().__init__(data)
        self.fields["key"].queryset = tenant.keys.filter(revoked_at=None).order_by("name")


class InvitationForm(forms.Form):
    email = forms.EmailField(max_length=150)
    role = forms.ChoiceField(
        choices=Membership.Role.choices,
        initial=Membership.Role.VIEWER,
        help_text="Viewers only read. Owners also manage keys, budgets and members.",
    )
