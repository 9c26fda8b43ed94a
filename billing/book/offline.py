"""The exempt tenant's reservations while the database is away: the usual rules, on the last catalog."""

from datetime import UTC, datetime
from typing import Any

from billing import catalog
from billing.book import store
from billing.book.operations import Admit, Reserve
from billing.book.refusals import meter_unavailable
from billing.book.state import Account, Books, Changes, Opening, Reservation
from billing.money import ZERO


class OfflineBooks(Books):
    """Kept in one process's memory, so rate and concurrency limits count for each process alone."""

    def __init__(self) -> None:
        super().__init__(Opening(datetime.now(UTC), catalog.Version(0, 0)))

    def run(self, op: Reserve | Admit) -> Any:
        known = catalog.last()
        tenant = known and known.access.tenants.get(op.tenant_id)
        if not known or not tenant or not tenant.exempt:
            raise meter_unavailable()
        self.now, self.catalog, self.version, self.changes = (
            datetime.now(UTC),
            known,
            known.version,
            Changes(),
        )
        account = self.accounts.setdefault(tenant.id, Account(tenant.id, ZERO, ZERO, ZERO, 0, None, {}))
        return store.RULES[type(op)](op, account, self)

    def release(self, req_id: str) -> Reservation | None:
        """End a reservation and return it, if it is one of these."""
        if reservation := self.reservations.get(req_id):
            self.close(self.accounts[reservation.tenant_id], reservation)
        return reservation
