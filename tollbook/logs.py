"""Logs, as one JSON object a line or as plain text, with the id of the request that caused each."""

import json
import logging
from contextvars import ContextVar
from datetime import UTC, datetime

request_id: ContextVar[str] = ContextVar("request_id", default="")

# Django and Celery attach these objects, which can hold a caller's key or a task's arguments.
_NOT_FIELDS = {*vars(logging.makeLogRecord({})), "message", "request", "data"}


def _fields(record: logging.LogRecord) -> dict[str, object]:
    """What the caller passed as `extra`."""
    req_id = request_id.get() or getattr(getattr(record, "request", None), "req_id", "")
    extra = {name: value for name, value in vars(record).items() if name not in _NOT_FIELDS}
    return {"req_id": req_id, **extra} if req_id else extra


def _time(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "ts": _time(record),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": record.getMessage(),
            **_fields(record),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


class TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        fields = "".join(f" {name}={value}" for name, value in _fields(record).items())
        return f"{_time(record)} {record.levelname.lower()}: {record.message}{fields}"
