"""Validating and saving a row, and telling the audit log what changed."""

from collections.abc import Collection, Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any

from django.core.exceptions import ValidationError
from django.db import IntegrityError, transaction
from django.db.models import Model

from billing.money import CREDIT, MAX_AMOUNT, plain
from billing.text import clean
from providers.adapters import ADAPTERS

YEARS = range(2000, 3000)


def invalid(field: str, message: str, code: str = "invalid") -> ValidationError:
    return ValidationError({field: ValidationError(message, code=code)})


def locked[M: Model](instance: M) -> M:
    """A fresh copy that nobody else can change until the commit, so that two edits cannot undo each other."""
    return type(instance)._default_manager.select_for_update(no_key=True).get(pk=instance.pk)


def assign(instance: Model, fields: Mapping[str, Any], editable: Collection[str]) -> None:
    """Set fields, and hold the editable ones to their model's rules."""
    for name, value in fields.items():
        if name not in editable:
            raise invalid(name, f"This cannot be set. You can set: {', '.join(editable)}.")
        check_storable(name, value)
        setattr(instance, name, value)
    instance.clean_fields([field.name for field in instance._meta.fields if field.name not in editable])


def edit(instance: Model, fields: Mapping[str, Any], editable: Collection[str]) -> dict[str, Any]:
    """`assign`, returning the old and the new value of each field that changed."""
    before = {name: getattr(instance, name) for name in editable}
    assign(instance, fields, editable)
    after = {name: getattr(instance, name) for name in fields}
    return {name: {"from": before[name], "to": new} for name, new in after.items() if new != before[name]}


def save_unique(instance: Model, field: str, save: Any = None) -> None:
    """Save, and leave it to the database to say whether the name is taken: only it can tell in a race."""
    try:
        with transaction.atomic():
            save(instance) if save else instance.save()
    except IntegrityError:
        raise invalid(field, f"{getattr(instance, field)} is taken. Choose another.", "unique") from None


def check_storable(field: str, value: Any) -> None:
    if isinstance(value, str) and clean(value, len(value)) != value:
        raise invalid(field, "This has a NUL or a broken character in it. Remove it.")
    if isinstance(value, datetime) and value.year not in YEARS:
        raise invalid(field, f"Give a time in the years {YEARS[0]} to {YEARS[-1]}.")
    if isinstance(value, list | dict):
        for part in [*value, *value.values()] if isinstance(value, dict) else value:
            check_storable(field, part)


def amount_fault(amount: Decimal, step: Decimal = CREDIT, *, zero: bool = False, signed: bool = False) -> str:
    """What is wrong with a sum that somebody typed, if anything."""
    if not amount.is_finite():
        return 'Give a finite number, such as "12.50".'
    if amount.copy_abs() > MAX_AMOUNT:
        return f"This is too large. Give at most {MAX_AMOUNT:,}."
    if amount < 0 and not signed:
        return f"This is negative. Give {'0 or more' if zero else 'more than 0'}."
    if not amount and not zero:
        return "Give an amount other than 0."
    if amount != amount.quantize(step):
        return f"This has too many decimal places. Give a multiple of {plain(step)}."
    return ""


def check_amount(field: str, amount: Decimal, step: Decimal = CREDIT, **allowed: bool) -> Decimal:
    """The amount, spelled the one way that equal amounts share."""
    if fault := amount_fault(Decimal(amount), step, **allowed):
        raise invalid(field, fault)
    return Decimal(plain(Decimal(amount)))


def check_provider(name: str) -> None:
    if name not in ADAPTERS:
        raise invalid("provider", f"There is no such provider. Use one of: {', '.join(sorted(ADAPTERS))}.")
