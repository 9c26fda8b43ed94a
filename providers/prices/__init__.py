"""What calls cost, in US dollars: snapshots of a price table, the operator's overrides, and the arithmetic."""

from providers.prices.fields import CATEGORIES, category
from providers.prices.history import PriceHistory
from providers.prices.listing import ModelPrices, UnitPrice, model_prices, models
from providers.prices.lookup import undated
from providers.prices.overrides import OVERRIDE_FIELDS, clean_prices, set_override
from providers.prices.pricelist import PriceList, merged

__all__ = [
    "CATEGORIES",
    "OVERRIDE_FIELDS",
    "ModelPrices",
    "PriceHistory",
    "PriceList",
    "UnitPrice",
    "category",
    "clean_prices",
    "merged",
    "model_prices",
    "models",
    "set_override",
    "undated",
]
