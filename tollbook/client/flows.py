"""What both clients do, written once and with no I/O.

A flow yields a request to send or the seconds to wait, and is sent the response or the transport's error.
"""

import json
import logging
import random
import time
from collections import deque
from collections.abc import Generator
from typing import Any
from urllib.parse import quote

import httpx2

from tollbook.client.call import Call
from tollbook.client.errors import BY_CODE, Refused, Unavailable

Flow = Generator[httpx2.Request | float, Any, Any]

FIRST_WAIT_SECONDS, MAX_WAIT_SECONDS = 0.1, 2.0
CATCH_UP = 4  # settlements owed from earlier that one new call takes care of
NOT_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)

logger = logging.getLogger("tollbook.client")


class Flows:
    def __init__(self, http: httpx2.Client | httpx2.AsyncClient, retry_seconds: float) -> None:
        self._http, self._retry_seconds = http, retry_seconds
        self._owed: deque[Call] = deque()  # calls that hold credits, or may, and that no block will settle

    def begin(self, call: Call) -> Flow:
        try:
            yield from self._reserve(call, self._retry_seconds)
        except BaseException as error:
            if not isinstance(error, Refused) and getattr(error, "in_doubt", True):
                self._owed.append(call)
            raise

    def end(self, call: Call) -> Flow:
        """Settle. An outage does not cost the caller the reply that it paid for: the settlement is kept."""
        try:
            yield from self._settle(call, self._retry_seconds)
        except Unavailable as error:
            logger.warning("%s is not settled yet, and will be tried again. %s", call.req_id, error)
            self._owed.append(call)
        except Refused:
            raise
        except BaseException:
            self._owed.append(call)
            raise
        else:
            yield from self._catch_up(CATCH_UP, 0)

    def close(self) -> Flow:
        yield from self._catch_up(len(self._owed), self._retry_seconds)
        if self._owed:
            reports = "; ".join(f"{call.req_id or 'a reservation'} {call.report}" for call in self._owed)
            raise Unavailable(f"Each of these pays its estimate, unless you settle it yourself: {reports}")

    def _catch_up(self, count: int, seconds: float) -> Flow:
        for _ in range(count):
            try:
                call = self._owed.popleft()
            except IndexError:
                return
            try:
                if not call.req_id:  # asking again is the only way to learn its id
                    yield from self._reserve(call, seconds)
                yield from self._settle(call, seconds)
            except Refused as refusal:
                logger.warning("%s was not settled. %s", call.req_id or "A reservation in doubt", refusal)
            except BaseException as error:
                self._owed.append(call)
                if isinstance(error, Unavailable):
                    return
                raise

    def _reserve(self, call: Call, seconds: float) -> Flow:
        call.req_id = (yield from self._post(call, "", call.intent, seconds))["req_id"]

    def _settle(self, call: Call, seconds: float) -> Flow:
        path = f"/{call.req_id}/settle"
        try:
            call.row = yield from self._post(call, path, call.report, seconds)
        except Refused as refusal:
            if refusal.code == "invalid_request":
                # The figures were unreadable, so this pays the floor. Sending true ones later corrects it.
                call.row = yield from self._post(call, path, {"outcome": "unresolved"}, seconds)
            raise

    def _post(self, call: Call, path: str, body: dict[str, Any], seconds: float) -> Flow:
        """Both requests can be repeated safely, so repeat until there is an answer or the time is up."""
        request = self._http.build_request(
            "POST",
            f"/api/v1/tenants/{quote(call.tenant, safe='')}/reservations{path}",
            content=json.dumps(body, default=str),
            headers={"content-type": "application/json", "idempotency-key": call.idempotency_key},
        )
        give_up_at, wait, in_doubt = time.monotonic() + seconds, FIRST_WAIT_SECONDS, False
        while True:
            answer = yield request
            if isinstance(answer, httpx2.Response) and answer.status_code < 500:
                return _read(answer)
            in_doubt |= not isinstance(answer, NOT_SENT)
            if time.monotonic() + wait > give_up_at:
                raise Unavailable(
                    f"Tollbook at {self._http.base_url} is unavailable: {answer!r}.", in_doubt=in_doubt
                )
            yield wait * random.uniform(0.5, 1)
            wait = min(2 * wait, MAX_WAIT_SECONDS)


def _read(response: httpx2.Response) -> dict[str, Any]:
    try:
        body = response.json()
        if response.is_success and body["req_id"]:
            return body
        code, message = body["error"]["code"], body["error"]["message"]
    except ValueError, LookupError, TypeError:
        raise Refused(
            f"{response.url} answered {response.status_code}, but not as Tollbook does. Check the URL."
        ) from None
    wait = response.headers.get("retry-after", "")
    raise BY_CODE.get(code, Refused)(message, code, int(wait) if wait.isdecimal() else None)
