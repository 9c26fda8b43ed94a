"""The book's two round trips: lock and read, then write and commit.

They go straight to libpq. That lets BEGIN and COMMIT travel with them, and gives up the GIL once for
each instead of once for each packet, which matters while other processes wait for the locks.
"""

from collections.abc import Iterable

import msgspec
from django.db import DEFAULT_DB_ALIAS, connections

from billing.book.state import Changes, Opening
from billing.ledger import store as ledger
from billing.libpq import Link

_decode_opening = msgspec.json.Decoder(Opening).decode


def read(
    tenants: Iterable[int], req_ids: Iterable[str], scopes: Iterable[str], users: Iterable[str], wait_ms: int
) -> Opening:
    database = connections[DEFAULT_DB_ALIAS]
    with database.wrap_database_errors:
        link = Link(database.connection.pgconn)
        arguments = b",".join(map(link.array, (map(str, tenants), req_ids, scopes, users)))
        result = link.execute(b"%bSELECT book_read(%b,%d)" % (link.begin(), arguments, wait_ms))
    return _decode_opening(result.get_value(0, 0))


def write(changes: Changes, *, commit: bool) -> None:
    database = connections[DEFAULT_DB_ALIAS]
    with database.wrap_database_errors:
        link = Link(database.connection.pgconn)
        arguments = [
            link.json(changes.accounts.values()),
            link.array(changes.closed) if changes.closed else b"NULL",
            link.json(changes.opened.values()),
            link.json(changes.budgets.values()),
            link.json(changes.windows.values()),
            link.json(changes.owned),
        ]
        calls = [b"book_write(%b)" % b",".join(arguments)]
        if changes.audited:
            calls.append(b"book_audit(%b)" % link.json(changes.audited))
        calls += [ledger.append_call(tenant_id, link.json(rows)) for tenant_id, rows in changes.rows.items()]
        link.execute(b"SELECT %b%b" % (b",".join(calls), b";COMMIT" if commit else b""))
