"""Reading settings from environment variables, with errors that name the variable."""

import contextlib
import math
import os
import re
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Any
from urllib.parse import SplitResult, parse_qs, unquote, urlsplit

import dj_database_url
from django.core.exceptions import ImproperlyConfigured


def text(name: str) -> str:
    return os.environ.get(name, "").strip()


def choice(name: str, default: str, *others: str) -> str:
    if (value := text(name).lower() or default) not in (default, *others):
        raise ImproperlyConfigured(f"{name} is {value!r}. Set it to one of: {', '.join((default, *others))}.")
    return value


def number[Number: (int, float)](name: str, default: Number, *, zero: bool = False) -> Number:
    """A number above zero, or `zero` itself where that means something."""
    with contextlib.suppress(ValueError):
        if 0 < (value := type(default)(text(name) or default)) < math.inf or (zero and value == 0):
            return value
    raise ImproperlyConfigured(f"{name} is {text(name)!r}. Set it to a positive number, such as {default}.")


def keys(name: str) -> list[str]:
    found = text(name).replace(",", " ").split()
    if not all(re.fullmatch(r"[\w+/-]{43}=", key, re.ASCII) for key in found):
        raise ImproperlyConfigured(f"{name} must list keys of 32 bytes, as `openssl rand -base64 32` makes.")
    return found


def networks(name: str) -> list[IPv4Network | IPv6Network]:
    try:
        return [ip_network(part, strict=False) for part in text(name).replace(",", " ").split()]
    except ValueError:
        raise ImproperlyConfigured(
            f"{name} is {text(name)!r}. List addresses or networks, such as 10.2.0.0/16, with commas between."
        ) from None


def _url(name: str, example: str, *schemes: str) -> SplitResult:
    # The value is never shown, since it can hold a password.
    problem = ImproperlyConfigured(f"{name} is not a URL like {example}. Percent-encode special characters.")
    try:
        url = urlsplit(text(name))
        if url.scheme in schemes and url.hostname and url.port != 0:
            return url
    except ValueError:
        raise problem from None
    raise problem


def origin(name: str) -> str:
    """A scheme, host and port as a browser would send them, or nothing if the variable is not set."""
    if not text(name):
        return ""
    url = _url(name, "https://tollbook.example.com", "http", "https")
    if url.path.strip("/") or url.query or url.fragment or url.username:
        raise ImproperlyConfigured(f"{name} must end after the host and port: Tollbook needs a whole host.")
    return f"{url.scheme}://{url.netloc.lower()}".removesuffix(":443" if url.scheme == "https" else ":80")


def database(url: str) -> Any:
    try:
        if urlsplit(url).scheme not in ("postgres", "postgresql"):
            raise ValueError
        config = dj_database_url.parse(
            url, conn_max_age=None, conn_health_checks=True, disable_server_side_cursors=True
        )
    except ValueError:
        raise ImproperlyConfigured(
            "DATABASE_URL is not a URL like postgresql://user:password@host:5432/name. "
            "Percent-encode special characters."
        ) from None
    # Without these, a database host that vanishes is noticed only after a quarter of an hour.
    patience = {"connect_timeout": 5, "keepalives_idle": 10, "keepalives_interval": 5, "keepalives_count": 3}
    options = {**patience, "tcp_user_timeout": 30_000, **config.get("OPTIONS", {})}
    return {**config, "ENGINE": "django_tenants.postgresql_backend", "OPTIONS": options}


def broker(name: str) -> str:
    url = text(name) or "filesystem://"
    if url != "filesystem://" and not re.match(r"(rediss?|redis\+socket|sentinel|amqps?|pyamqp)://", url):
        raise ImproperlyConfigured(
            f"{name} is not a URL like redis://host:6379/0 or amqp://user:password@host."
        )
    return url


def email(name: str) -> dict[str, Any]:
    """Django's mail settings. With no URL nothing is sent."""
    if not text(name):
        return {"MAILERS": {}, "SILENCED_SYSTEM_CHECKS": ["mail.W001"]}  # mail is optional
    ports = {"smtp": 25, "smtp+tls": 587, "smtps": 465}
    url = _url(name, "smtp+tls://user:password@mail.example.com?from=billing@example.com", *ports)
    user = unquote(url.username or "")
    if not (senders := parse_qs(url.query).get("from", [user] if "@" in user else [])):
        raise ImproperlyConfigured(f"{name} names no sender. End it with ?from=billing@example.com.")
    options = {
        "host": url.hostname,
        "port": url.port or ports[url.scheme],
        "username": user,
        "password": unquote(url.password or ""),
        "use_ssl": url.scheme == "smtps",
        # A password never crosses the network in the clear.
        "use_tls": url.scheme == "smtp+tls" or (url.scheme == "smtp" and bool(url.password)),
        "timeout": 15,
    }
    smtp = {"BACKEND": "django.core.mail.backends.smtp.EmailBackend", "OPTIONS": options}
    return {"MAILERS": {"default": smtp}, "MAIL_HOST": url.hostname, "DEFAULT_FROM_EMAIL": senders[0]}
