from collections.abc import Mapping
from decimal import Decimal
from typing import Any
from uuid import uuid4

Amount = Decimal | str | int | float


class Call:
    """One metered call. Tell it what happens; the last thing that it is told is what settles."""

    req_id: str = ""
    row: dict[str, Any] | None = None  # the ledger row, once it has settled

    def __init__(self, tenant: str, intent: dict[str, Any]) -> None:
        self.tenant, self.intent = tenant, intent
        self.idempotency_key = uuid4().hex
        self.report: dict[str, Any] = {"outcome": "never_dispatched"}

    def dispatching(self) -> None:
        """A request is about to leave. From here on, a block that reports nothing pays the estimate."""
        if self.report["outcome"] != "never_dispatched":
            raise RuntimeError("This call has already left. A retry is a new call: open another meter.")
        self.report = {"outcome": "unresolved"}

    def succeeded(
        self, *, usd: Amount | None = None, usage: Mapping[str, Any] | None = None, **about: Any
    ) -> None:
        """The provider answered. Give its cost, or its usage to be priced; with neither, the estimate is paid."""
        self.report = {"outcome": "succeeded", "usd": usd, "usage": usage and dict(usage), **about}

    def provider_error(self, *, usd: Amount | None = None, **about: Any) -> None:
        """The provider answered with an error. That is free, unless it has a cost or was `cut_short`."""
        self.report = {"outcome": "provider_error", "usd": usd, **about}

    def never_dispatched(self) -> None:
        """No byte was sent after all, as when the connection was refused. That is free."""
        self.report = {"outcome": "never_dispatched"}
