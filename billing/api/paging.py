"""Keyset pages: each costs the same however deep it lies, and new rows never shift one."""

from collections.abc import Callable
from typing import Any

from django.core import signing
from django.db.models import Q, QuerySet
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.utils.urls import replace_query_param

from billing.api.fields import Body

MAX_LIMIT = 1000


class PageQuery(Body):
    limit = serializers.IntegerField(min_value=1, default=100, help_text=f"At most {MAX_LIMIT} are returned.")
    cursor = serializers.CharField(required=False, help_text="Taken from the `next` of the page before.")


def cut[T](
    request: Request,
    query: dict[str, Any],
    fetch: Callable[[Any, int], list[T]],
    position: Callable[[T], Any],
) -> tuple[list[T], str | None]:
    """One page and the URL of the next. `fetch(after, count)` gets a `position`, or None for the first page."""
    signer, limit = signing.Signer(salt=request.path), min(query["limit"], MAX_LIMIT)
    try:
        after = signer.unsign_object(query["cursor"]) if "cursor" in query else None
    except signing.BadSignature:
        raise serializers.ValidationError({"cursor": "This is not from this list. Follow `next`."}) from None
    items = fetch(after, limit + 1)
    if len(items) <= limit:
        return items, None
    cursor = signer.sign_object(position(items[limit - 1]))
    return items[:limit], replace_query_param(request.build_absolute_uri(), "cursor", cursor)


def cut_queryset(
    request: Request, query: dict[str, Any], queryset: QuerySet[Any], order: tuple[str, ...]
) -> tuple[list[Any], str | None]:
    """`order` names fields that are never null and that together are unique."""
    names = [field.removeprefix("-") for field in order]

    def fetch(after: list[str] | None, count: int) -> list[Any]:
        beyond, same = Q(), Q()
        for field, name, value in zip(order, names, after or [], strict=False):
            beyond |= same & Q(**{f"{name}__{'gt' if field == name else 'lt'}": value})
            same &= Q(**{name: value})
        return list(queryset.filter(beyond).order_by(*order)[:count])

    return cut(request, query, fetch, lambda item: [str(getattr(item, name)) for name in names])
