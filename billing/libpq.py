"""Statements sent straight to libpq, for the few that every request makes. A cursor costs more than they do."""

from collections.abc import Collection, Iterable
from typing import Any

import msgspec
from django.db import connection
from psycopg import errors, pq

_encode = msgspec.json.Encoder().encode


class Link:
    """A libpq connection, and values as literals for it."""

    def __init__(self, connection: Any) -> None:
        self._connection, self._literal = connection, pq.Escaping(connection).escape_literal

    def begin(self) -> bytes:
        return b"BEGIN;" if self._connection.transaction_status == pq.TransactionStatus.IDLE else b""

    def text(self, text: str) -> bytes:
        return self._literal(text.encode())

    def json(self, values: Collection[Any]) -> bytes:
        return self._literal(_encode(list(values))) if values else b"NULL"

    def array(self, texts: Iterable[str]) -> bytes:
        quoted = ['"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"' for text in texts]
        return self.text("{" + ",".join(quoted) + "}")

    def execute(self, statements: bytes) -> Any:
        result = self._connection.exec_(statements)
        if result.status not in (pq.ExecStatus.TUPLES_OK, pq.ExecStatus.COMMAND_OK):
            error = errors.error_from_result(result)
            # An error that the server did not send means that the connection broke.
            raise error if error.sqlstate else errors.OperationalError(str(error))
        return result


def first_row(query: str, *texts: str) -> list[bytes]:
    """As PostgreSQL spells its values. Each `%b` in the query stands for one of the texts."""
    database: Any = connection
    database.close_if_health_check_failed()
    database.ensure_connection()
    with database.wrap_database_errors:
        link = Link(database.connection.pgconn)
        result = link.execute(query.encode() % tuple(map(link.text, texts)))
    return [result.get_value(0, column) for column in range(result.nfields)]
