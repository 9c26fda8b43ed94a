"""An upstream as the call path sees it: immutable, with its credential decrypted."""

from decimal import Decimal

from msgspec import Struct


class Target(Struct, frozen=True, kw_only=True):
    id: int
    name: str
    provider: str
    base_url: str  # empty for the provider's own
    credential: str
    model_names: dict[str, str] = {}
    timeout_seconds: float = 600
    poll: dict[str, float] = {}
    hold_ceilings_usd: dict[str, Decimal] = {}  # by endpoint, for requests whose size cannot be known
    tenant_max_concurrent: int | None = None
    tenant_requests_per_minute: int | None = None

    def __repr__(self) -> str:
        return f"<Target {self.name}>"  # never the credential
