"""What every resource is built on."""

from typing import Any

from django.db.models import Model, QuerySet
from rest_framework import exceptions
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import BaseSerializer
from rest_framework.views import APIView

from billing.api import errors, paging, wire
from billing.api.access import Bearer
from billing.book import Reason, Refused
from billing.ids import new_id
from billing.text import clean
from tenants.models import Scope

MAX_IDEMPOTENCY_KEY = 255


_built: dict[tuple[type, bool], BaseSerializer] = {}


def _shared(serializer: type[BaseSerializer], partial: bool = False) -> BaseSerializer:
    # Building a serializer's fields costs more than using them, and using them changes nothing.
    if (serializer, partial) not in _built:
        _built[serializer, partial] = serializer(partial=partial)
    return _built[serializer, partial]


def shown(serializer: type[BaseSerializer], instance: Any) -> Any:
    return _shared(serializer).to_representation(instance)


class View(APIView):
    """Only the operator may call a method, unless `scopes` names another scope that may too."""

    scopes: dict[str, Scope] = {}
    max_body_bytes = 2**20

    authentication_classes = permission_classes = ()
    parser_classes = (wire.Parser,)
    renderer_classes = (wire.Renderer,)
    content_negotiation_class = wire.AlwaysJson
    metadata_class = format_kwarg = None

    @classmethod
    def scope_for(cls, method: str) -> Scope:
        return cls.scopes.get("GET" if method == "HEAD" else method, Scope.OPERATOR)

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        request.accepted_renderer, request.accepted_media_type = self.perform_content_negotiation(request)
        self.bearer = Bearer(request.META.get("HTTP_AUTHORIZATION", ""))
        self.locate(kwargs)
        method = str(request.method)
        if method == "OPTIONS" or method not in self.allowed_methods:
            allowed = ", ".join(name for name in self.allowed_methods if name != "OPTIONS")
            raise exceptions.MethodNotAllowed(method, f"This path does not take that method. Use: {allowed}.")
        self.bearer.require(self.scope_for(method))

    def locate(self, path: dict[str, Any]) -> None:
        if any(isinstance(part, str) and clean(part, 1000) != part for part in path.values()):
            raise Refused(Reason.NOT_FOUND, "Nothing has such an id. Check the path.")

    def handle_exception(self, exc: Exception) -> Response:
        return errors.response_for(exc)

    @property
    def actor(self) -> str:
        return f"key:{self.bearer.key.id}"

    def body(self, serializer: type[BaseSerializer]) -> dict[str, Any]:
        """The validated body. A PATCH may leave out any field."""
        data = self.request.data
        if data is None:
            raise exceptions.ValidationError("Send a JSON object.")
        return _shared(serializer, self.request.method == "PATCH").run_validation(data)

    def query(self, serializer: type[BaseSerializer]) -> dict[str, Any]:
        """The validated query string. A parameter with no value is left out."""
        given = {name: value for name, value in self.request.query_params.items() if value}
        return _shared(serializer).run_validation(given)

    def idempotency_key(self, *, required: bool = True) -> str:
        """The caller's key or, where it may be left out, a new one."""
        key = self.request.META.get("HTTP_IDEMPOTENCY_KEY", "").strip()
        if len(key) > MAX_IDEMPOTENCY_KEY or (required and not key):
            raise Refused(
                Reason.INVALID_REQUEST,
                f"Send an Idempotency-Key header of 1 to {MAX_IDEMPOTENCY_KEY} characters, such as a "
                "payment's id, so that a retry cannot book twice.",
            )
        return key or new_id()

    def find(self, queryset: QuerySet[Any], **lookup: Any) -> Any:
        found: Model | None = queryset.filter(**lookup).first()
        if found is None:
            name = queryset.model._meta.verbose_name
            raise Refused(Reason.NOT_FOUND, f"There is no such {name}. Check the path against the list.")
        return found

    def page(
        self, queryset: QuerySet[Any], show: Any, *order: str, query: dict[str, Any] | None = None
    ) -> Response:
        """A page of a list. `show` is a serializer class or a function; `query` extends `PageQuery`."""
        query = query or self.query(paging.PageQuery)
        items, following = paging.cut_queryset(self.request, query, queryset, order)
        results = [shown(show, item) if isinstance(show, type) else show(item) for item in items]
        return Response({"results": results, "next": following})


class TenantView(View):
    """A resource under /tenants/{slug}. Its methods also get the `slug`."""

    def locate(self, path: dict[str, Any]) -> None:
        self.tenant = self.bearer.tenant(path["slug"])
        super().locate(path)

    @property
    def sees_cost(self) -> bool:
        return self.bearer.is_operator or self.tenant.sees_cost
