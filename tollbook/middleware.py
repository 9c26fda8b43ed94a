import secrets
from collections.abc import Callable
from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponseBase, HttpResponsePermanentRedirect
from django.http.request import split_domain_port

from tollbook.logs import request_id

View = Callable[[HttpRequest], HttpResponseBase]


def secure(view: View) -> View:
    """Insist on HTTPS where it is in use, except on loopback."""

    def middleware(request: HttpRequest) -> HttpResponseBase:
        plain = settings.SECURE_SSL_REDIRECT and not request.is_secure()
        if plain and split_domain_port(request.get_host())[0] not in settings.LOOPBACK_HOSTS:
            return HttpResponsePermanentRedirect(
                settings.PUBLIC_URL + request.get_full_path(), preserve_request=True
            )
        response = view(request)
        if plain:
            for cookie in response.cookies.values():
                cookie["secure"] = ""
        return response

    return middleware


def identify(view: View) -> View:
    """Give each request an id, which its reply and its log lines carry."""

    def middleware(request: Any) -> HttpResponseBase:
        request.req_id = f"web_{secrets.token_hex(12)}"
        token = request_id.set(request.req_id)
        try:
            response = view(request)
        finally:
            request_id.reset(token)
        response.headers.setdefault("x-tollbook-request-id", request.req_id)
        return response

    return middleware
