"""Forms gather what was typed, and the services judge it."""

from collections.abc import Callable
from typing import TypeVar

from django import forms
from django.core.exceptions import ValidationError

from billing.book import Refused

T = TypeVar("T")


def attempt(form: forms.BaseForm, change: Callable[[], T]) -> T | None:
    """Run a service if the form is valid. What it refuses appears beside its field, and gives None."""
    if not form.is_valid():
        return None
    try:
        return change()
    except ValidationError as error:
        for name, messages in error.update_error_dict({}).items():
            form.add_error(name if name in form.fields else None, ValidationError(messages))
    except Refused as refusal:
        form.add_error(None, str(refusal))
    return None
