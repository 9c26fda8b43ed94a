"""The book's two round trips: lock and read, then write and commit.

They go straight to libpq. That lets BEGIN and COMMIT travel with them, and gives up the GIL once for
each instead of once for each packet, which matters while other processes wait for the locks.
"""

from collections.abc import Collection, Iterable
from typing import Any

import msgspec
from django.db import connection
from psycopg import errors, pq

from billing.book.state import Changes, Opening
from billing.ledger import store as ledger

_encode = msgspec.json.Encoder().encode
_decode_opening = msgspec.json.Decoder(Opening).decode


def read(
    tenants: Iterable[int], req_ids: Iterable[str], scopes: Iterable[str], users: Iterable[str], wait_ms: int
) -> Opening:
    link = connection.connection.pgconn
    begin = b"BEGIN;" if link.transaction_status == pq.TransactionStatus.IDLE else b""
    arguments = b",".join([_array(map(str, tenants)), _array(req_ids), _array(scopes), _array(users)])
    return _decode_opening(
        _execute(b"%bSELECT book_read(%b,%d)" % (begin, arguments, wait_ms)).get_value(0, 0)
    )


def write(changes: Changes, *, commit: bool) -> None:
    arguments = [
        _json(changes.accounts.values()),
        _array(changes.closed) if changes.closed else b"NULL",
        _json(changes.opened.values()),
        _json(changes.budgets.values()),
        _json(changes.windows.values()),
        _json(changes.owned),
    ]
    calls = [b"book_write(%b)" % b",".join(arguments)]
    if changes.audited:
        calls.append(b"book_audit(%b)" % _json(changes.audited))
    calls += [ledger.append_call(tenant_id, _json(rows)) for tenant_id, rows in changes.rows.items()]
    _execute(b"SELECT %b%b" % (b",".join(calls), b";COMMIT" if commit else b""))


def _json(values: Collection[Any]) -> bytes:
    return _literal(_encode(list(values))) if values else b"NULL"


def _array(texts: Iterable[str]) -> bytes:
    quoted = ['"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"' for text in texts]
    return _literal(("{" + ",".join(quoted) + "}").encode())


def _literal(text: bytes) -> bytes:
    with connection.wrap_database_errors:
        return pq.Escaping(connection.connection.pgconn).escape_literal(text)


def _execute(statements: bytes) -> Any:
    with connection.wrap_database_errors:
        result = connection.connection.pgconn.exec_(statements)
        if result.status not in (pq.ExecStatus.TUPLES_OK, pq.ExecStatus.COMMAND_OK):
            error = errors.error_from_result(result)
            # An error that the server did not send means that the connection broke.
            raise error if error.sqlstate else errors.OperationalError(str(error))
    return result
