from providers.models.prices import PriceOverride, PriceSnapshot
from providers.models.upstreams import Upstream

__all__ = ["PriceOverride", "PriceSnapshot", "Upstream"]
