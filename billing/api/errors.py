"""Every failure as `{"error": {"code", "message"}}`. The message names the cause and the next step."""

import logging
from collections.abc import Iterator
from typing import Any

from django.core import exceptions as django
from django.db import InterfaceError, OperationalError
from django.http import Http404
from rest_framework import exceptions as drf
from rest_framework.response import Response

from billing.book import Reason, Refused
from billing.text import clean

MAX_FAULTS = 20
WHOLE_BODY = ("", "non_field_errors", django.NON_FIELD_ERRORS)

logger = logging.getLogger(__name__)


def response_for(error: Exception) -> Response:
    match error:
        case Refused():
            return _refusal(error)
        case django.ValidationError():
            return _invalid(list(_model_faults(error)))
        case drf.ValidationError():
            return _invalid(list(_faults("", error.detail)))
        case django.PermissionDenied():
            return _refusal(Refused(Reason.SCOPE_NOT_ALLOWED, str(error)))
        case Http404() | django.ObjectDoesNotExist():
            return _refusal(Refused(Reason.NOT_FOUND, "There is no such thing here. Check the id."))
        case django.SuspiciousOperation():
            return _refusal(
                Refused(Reason.INVALID_REQUEST, "The request is too large or malformed. Send less.")
            )
        case drf.APIException():
            return _reply(error.status_code, error.default_code, str(error.detail))
        case OperationalError() | InterfaceError():
            logger.warning("The database did not answer: %s", error)
            message = (
                "The database is not answering, so this may or may not have been done. "
                "Send the same request again shortly, with the same Idempotency-Key if it has one."
            )
            return _refusal(Refused(Reason.METER_UNAVAILABLE, message, retry_after_seconds=2))
    logger.error("The API failed", exc_info=error)
    return _refusal(Refused(Reason.INTERNAL_ERROR, "Tollbook failed. The operator's log has the cause."))


def _refusal(refusal: Refused) -> Response:
    response = _reply(refusal.reason.status, refusal.reason.value, refusal.message)
    if refusal.retry_after_seconds:
        response["Retry-After"] = str(refusal.retry_after_seconds)
    if response.status_code == 401:
        response["WWW-Authenticate"] = "Bearer"
    return response


def _invalid(faults: list[tuple[str, str, str | None]]) -> Response:
    fields: dict[str, list[str]] = {}
    sentences = []
    for field, message, _ in faults[:MAX_FAULTS]:
        field, message = clean(field), clean(message, 600)
        sentences.append(message if field in WHOLE_BODY else f"{field}: {message}")
        fields.setdefault("body" if field in WHOLE_BODY else field, []).append(message)
    reason = Reason.CONFLICT if all(code == "unique" for *_, code in faults) else Reason.INVALID_REQUEST
    return _reply(reason.status, reason.value, " ".join(sentences), fields=fields)


def _model_faults(error: django.ValidationError) -> Iterator[tuple[str, str, str | None]]:
    for field, errors in error.update_error_dict({}).items():
        yield from ((field, message, one.code) for one in errors for message in one.messages)


def _faults(field: str, detail: Any) -> Iterator[tuple[str, str, str | None]]:
    if isinstance(detail, dict):
        for name, part in detail.items():
            yield from _faults(field if name in WHOLE_BODY else f"{field}.{name}".lstrip("."), part)
    elif isinstance(detail, list):
        for part in detail:
            yield from _faults(field, part)
    else:
        yield field, str(detail), detail.code


def _reply(status: int, code: str, message: str, **more: Any) -> Response:
    return Response({"error": {"code": code, "message": message, **more}}, status)
