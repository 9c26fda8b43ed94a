"""Webhooks, signed as standardwebhooks.com specifies."""

import base64
import errno
import hmac
import secrets
import time
from typing import Self

import aiohttp
import msgspec
from cryptography.fernet import InvalidToken
from django.utils import timezone

from billing.alerts import messages, network
from billing.alerts.queue import Result
from billing.models import Delivery, Subscription
from providers import credentials

TIMEOUT_SECONDS = 15
IDLE_SECONDS = 4  # sooner than servers drop an idle connection
MAX_RETRY_AFTER_SECONDS = 3600
OVERLOADED = (429, 502, 503, 504)
PREFIX = "whsec_"


def new_secret() -> str:
    return PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()


class Poster:
    """`async with Poster() as poster`"""

    async def __aenter__(self) -> Self:
        # Two pools, so that a tenant's webhook cannot travel on a connection that the operator's opened.
        self._operators, self._tenants = (
            aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS, socket_factory=guard),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(total=TIMEOUT_SECONDS),
                auto_decompress=False,  # a reply's body is never read
            )
            for guard in (None, network.guarded_socket)
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._operators.close()
        await self._tenants.close()

    async def post(self, delivery: Delivery) -> Result:
        to = delivery.subscription
        session = self._tenants if to.tenant_id else self._operators
        body = msgspec.json.encode(messages.payload(delivery.alert))
        try:
            headers = _headers(to, delivery.alert_id, body)
            async with session.post(to.address, data=body, headers=headers, allow_redirects=False) as reply:
                return _result(reply.status, reply.headers.get("retry-after", ""))
        except InvalidToken:
            return Result("No encryption key opens the signing secret. Make a new secret.", rest=True)
        except (aiohttp.ClientError, OSError, UnicodeError) as error:
            return Result(_describe(error, for_tenant=bool(to.tenant_id)), rest=True)


def _headers(subscription: Subscription, alert_id: str, body: bytes) -> dict[str, str]:
    stored = [subscription.encrypted_secret]
    if subscription.old_secret_until and subscription.old_secret_until > timezone.now():
        stored.append(subscription.encrypted_old_secret)
    now = str(int(time.time()))
    keys = [base64.b64decode(credentials.decrypt(secret).removeprefix(PREFIX)) for secret in stored]
    digests = [hmac.digest(key, f"{alert_id}.{now}.".encode() + body, "sha256") for key in keys]
    return {
        "content-type": "application/json",
        "user-agent": "Tollbook",
        "webhook-id": alert_id,
        "webhook-timestamp": now,
        "webhook-signature": " ".join(f"v1,{base64.b64encode(digest).decode()}" for digest in digests),
    }


def _result(status: int, retry_after: str) -> Result:
    if 200 <= status < 300:
        return Result(http_status=status)
    if status == 410:
        return Result("The endpoint answered 410, so this subscription was turned off.", status, gone=True)
    if 300 <= status < 400:
        return Result(
            f"The endpoint answered {status}. Redirects are not followed: give the final URL.", status
        )
    asked = min(float(retry_after), MAX_RETRY_AFTER_SECONDS) if retry_after.isdecimal() else 0
    return Result(f"The endpoint answered {status}.", status, rest=status in OVERLOADED, asked_seconds=asked)


def _describe(error: Exception, *, for_tenant: bool) -> str:
    # Never the error's own text: it would tell a tenant what a name stands for in here.
    match error:
        case TimeoutError():
            return f"The endpoint did not answer within {TIMEOUT_SECONDS} seconds."
        case aiohttp.ClientSSLError():
            return "No secure connection could be made. Check the endpoint's certificate."
        case aiohttp.ClientConnectorDNSError() | aiohttp.InvalidURL() | UnicodeError():
            return network.NO_PUBLIC_ADDRESS if for_tenant else "The host was not found. Check the URL."
        case aiohttp.ClientConnectorError(errno=errno.EACCES) if for_tenant:
            return network.NO_PUBLIC_ADDRESS
        case aiohttp.ClientConnectorError():
            return "The endpoint could not be reached."
    return "The connection ended without a readable answer."
