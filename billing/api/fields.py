"""What bodies and replies are made of."""

from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal, InvalidOperation
from typing import Any

from django.db import models
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from billing.money import CREDIT, USD
from billing.services.editing import YEARS, amount_fault
from tenants.models import Tenant

MAX_ITEMS = 1000


@extend_schema_field({"type": "string", "format": "decimal", "example": "12.5"})
class Credits(serializers.Field):
    """An exact amount: a string or a JSON number on the way in, and a plain decimal string on the way out."""

    step = CREDIT

    def __init__(self, *, zero: bool = False, signed: bool = False, **options: Any) -> None:
        super().__init__(**options)
        self.zero, self.signed = zero, signed

    def to_internal_value(self, data: Any) -> Decimal:
        try:
            amount = Decimal(data if type(data) in (str, int, Decimal) else "NaN")
        except InvalidOperation:
            amount = Decimal("NaN")
        if fault := amount_fault(amount, self.step, zero=self.zero, signed=self.signed):
            raise serializers.ValidationError(fault)
        return amount.quantize(self.step).normalize() + 0

    def to_representation(self, value: Decimal) -> Decimal:
        return value


class Usd(Credits):
    step = USD


class Measured(Credits):
    """A cost or a quantity that a program worked out, with as many places as a float prints."""

    step = Decimal("1e-30")


class Moment(serializers.DateTimeField):
    """ISO 8601. A time with no zone is in UTC."""

    def to_internal_value(self, value: Any) -> datetime:
        moment = super().to_internal_value(value)
        if moment.year not in YEARS:
            raise serializers.ValidationError(f"Give a time in the years {YEARS[0]} to {YEARS[-1]}.")
        return moment

    def to_representation(self, value: Any) -> Any:
        return value


@extend_schema_field(str)
class TenantSlug(serializers.CharField):
    def to_internal_value(self, data: Any) -> Any:
        slug = super().to_internal_value(data)
        if not slug.isprintable() or not (tenant := Tenant.objects.filter(slug=slug).first()):
            raise serializers.ValidationError("There is no such tenant. Give a tenant's slug.")
        return tenant

    def run_validators(self, value: Any) -> None:
        """Those of a CharField are for text, and this has become a tenant."""

    def to_representation(self, value: Any) -> str:
        return value.slug


def optional_text(max_length: int = 200, **options: Any) -> serializers.CharField:
    return serializers.CharField(max_length=max_length, required=False, allow_blank=True, **options)


class Body(serializers.Serializer):
    """Refuses a field that it does not know: a misspelt limit or expiry must not pass for none.

    A null for an optional field that cannot be null is taken as leaving it out.
    """

    def to_internal_value(self, data: Any) -> Any:
        if not isinstance(data, Mapping):
            raise serializers.ValidationError({"": "Send a JSON object."})
        known = {str(field.field_name): field for field in self._writable_fields}
        if unknown := [name for name in data if name not in known]:
            message = f"There is no such field to set. Use: {', '.join(known)}."
            raise serializers.ValidationError(dict.fromkeys(unknown[:10], message))
        for name, value in data.items():
            # Each item is checked, and each fault among them costs kilobytes.
            if hasattr(known[name], "child") and isinstance(value, list | dict) and len(value) > MAX_ITEMS:
                raise serializers.ValidationError({name: f"Give at most {MAX_ITEMS:,} items."})
        return super().to_internal_value(
            {
                name: value
                for name, value in data.items()
                if value is not None or known[name].allow_null or known[name].required or self.partial
            }
        )


class ModelBody(Body, serializers.ModelSerializer):
    """A model's fields. Declare its amounts as `Credits` or `Usd`, and save through a service."""

    serializer_field_mapping = {
        **serializers.ModelSerializer.serializer_field_mapping,
        models.DateTimeField: Moment,
    }
