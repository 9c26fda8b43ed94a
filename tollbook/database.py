"""What the commands need to know about the database that they are connected to."""

from typing import Any

from django.conf import settings
from django.db import connection
from psycopg import errors

_NOT_MIGRATED = (errors.UndefinedTable, errors.UndefinedColumn, errors.UndefinedFunction)


def explain(error: Exception) -> str:
    """The cause and the next step, or nothing if the error is a fault of ours."""
    cause = error.__cause__ or error
    detail = str(cause).partition("\n")[0].rstrip(".")
    if isinstance(cause, _NOT_MIGRATED):
        return f"The database is not up to date ({detail}). Run `tollbook migrate`."
    if isinstance(cause, errors.InsufficientPrivilege):
        return f"The database refused ({detail}). The user in DATABASE_URL must own the database."
    if not isinstance(cause, errors.OperationalError | errors.InterfaceError):
        return ""
    if settings.LOCAL_DATABASE:
        return f"The database is not available ({detail}). See {settings.CLUSTER_DIR}.log, and try again."
    return (
        f"The database is not available ({detail}). Check that it is running and that DATABASE_URL is right."
    )


def value(sql: str) -> Any:
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchone()[0]


def is_pooled() -> bool:
    """A pooler greets its clients with a process id of its own making."""
    return value("SELECT pg_backend_pid()") != connection.connection.info.backend_pid
