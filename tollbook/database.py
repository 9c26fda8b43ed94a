"""What a database error means to the person at the terminal."""

from django.conf import settings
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
