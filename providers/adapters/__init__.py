"""One adapter for each provider, by name."""

from providers.adapters.base import Adapter

ADAPTERS: dict[str, Adapter] = {}
