"""The operator's own prices."""

import difflib
from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal, InvalidOperation

from django.core.exceptions import ValidationError
from django.utils import timezone

from providers.models import PriceOverride
from providers.prices import fields
from providers.prices.history import PriceHistory
from providers.prices.lookup import PROVIDERS
from providers.prices.rows import Prices

MILLION = Decimal(10**6)
MAX_USD_PER_TOKEN = Decimal("0.01")  # far above any real price, and below most prices per million
MAX_USD_PER_UNIT = Decimal(10_000)
MAX_PLACES = 30

# `input_per_million`, `cache_write_1h_per_million` and so on → the price per token that each sets.
PER_MILLION = {
    f"{unit.removesuffix('_tokens')}_per_million": name for name, (unit, _) in fields.TOKENS.items()
}

# Name → label, in the order for a form. Each price also takes a tier, a length or a variant after its name.
OVERRIDE_FIELDS = {
    **{name: f"{fields.TOKENS[base][1]}, USD per million tokens" for name, base in PER_MILLION.items()},
    **{name: f"{label}, USD" for name, (_, label) in fields.PRICES.items() if name not in fields.TOKENS},
    **fields.UPLIFTS,
    **fields.LIMITS,
}


def set_override(
    provider: str, model: str, prices: Mapping[str, object] | None, effective_at: datetime | None = None
) -> PriceOverride:
    """Price a model from a moment on, at one provider or (with "") at any. `None` withdraws the override."""
    now, model = timezone.now(), model.strip()
    if provider and provider not in PROVIDERS:
        raise ValidationError(
            {"provider": f"No provider is called {provider!r}. Use one of: {', '.join(PROVIDERS)}."}
        )
    if not 0 < len(model) <= 200 or not model.isprintable():
        raise ValidationError(
            {"model": "Give the model's name as the provider spells it, in at most 200 characters."}
        )
    if effective_at and (timezone.is_naive(effective_at) or not 1970 < effective_at.year < 9000):
        raise ValidationError({"effective_at": "Give a time with its zone, such as 2027-03-01T00:00:00Z."})
    # Calls already made keep the prices that they captured, so a time in the past means now.
    effective_at = max(effective_at or now, now)
    if prices is None:
        if (provider, model.lower()) not in PriceHistory.load().current(effective_at).lookup.overrides:
            message = (
                f"{model} has no override to withdraw at that time. For a scheduled one, give its own time."
            )
            raise ValidationError({"model": message})
        stored = None
    else:
        stored = {name: format(value, "f") for name, value in clean_prices(prices).items()}
    return PriceOverride.objects.create(
        provider=provider, model=model, prices=stored, effective_at=effective_at
    )


def clean_prices(prices: Mapping[str, object]) -> Prices:
    """The prices under the table's names, per single unit. Raises ValidationError with every fault."""
    if not isinstance(prices, Mapping) or not 0 < len(prices) <= 200:
        raise ValidationError(
            {"prices": 'Give 1 to 200 prices by name, such as {"input_per_million": "2.50"}.'}
        )
    cleaned: Prices = {}
    faults = []
    for given, value in prices.items():
        try:
            name, amount = _clean(given, value)
            if cleaned.setdefault(name, amount) != amount:
                raise ValueError(f"it sets {name} a second time. Keep one of the two.")
        except ValueError as fault:
            faults.append(f"{given[:80]!a}: {fault}")
    if faults:
        raise ValidationError({"prices": faults})
    return cleaned


def _clean(given: str, value: object) -> tuple[str, Decimal]:
    stem, per_million, conditions = given.lower().partition("_per_million")
    name = PER_MILLION.get(stem + per_million, stem + per_million) + conditions
    if name.endswith("_batch"):
        name += "es"
    field = fields.parse(name)
    if field is None and name not in fields.LIMITS and name not in fields.UPLIFTS:
        close = difflib.get_close_matches(given[:80], [*OVERRIDE_FIELDS, *fields.TOKENS], 1, 0.5)
        raise ValueError(
            f"no price has this name. Did you mean {close[0] if close else 'input_per_million'}?"
        )

    amount = _amount(value)
    if name in fields.LIMITS:
        if amount % 1 or not 0 < amount <= 10**9:
            raise ValueError("give a whole number of tokens, from 1 to 1,000,000,000.")
    elif field is None:
        if not 0 < amount <= 100:
            raise ValueError("give a multiplier above 0 and at most 100, such as 1.1.")
    elif field.unit in fields.TOKEN_UNITS:
        amount = amount / MILLION if per_million else amount
        if amount > MAX_USD_PER_TOKEN:
            hint = (
                "Check the amount."
                if per_million
                else "For a price per million, use a name like input_per_million."
            )
            raise ValueError(f"that is more than $10,000 per million tokens. {hint}")
    elif amount > MAX_USD_PER_UNIT:
        raise ValueError("that is more than $10,000 for one unit. Check the amount.")
    return name, amount.normalize()


def _amount(value: object) -> Decimal:
    try:
        amount = Decimal(str(value))
        if amount.is_finite() and 0 <= amount < 10**12 and int(amount.as_tuple().exponent) >= -MAX_PLACES:
            return abs(amount)
    except InvalidOperation:
        pass
    raise ValueError(
        f'give a number that is 0 or more, with at most {MAX_PLACES} decimal places, such as "2.50".'
    )
