"""How views describe themselves in the OpenAPI schema."""

import re
from functools import cache
from typing import Any

from drf_spectacular import openapi
from drf_spectacular.utils import OpenApiParameter, OpenApiResponse, extend_schema, inline_serializer
from rest_framework import serializers

from tenants.models import Scope


class Fault(serializers.Serializer):
    code = serializers.CharField()
    message = serializers.CharField(help_text="The cause and the next step.")

    def get_fields(self) -> dict[str, Any]:
        by_field = serializers.DictField(child=serializers.ListField(child=serializers.CharField()))
        by_field.required = False
        return {**super().get_fields(), "fields": by_field}


class Error(serializers.Serializer):
    error = Fault()


@cache
def page_of(item: type[serializers.BaseSerializer]) -> Any:
    """The reply of a list."""
    name = item.__name__.removesuffix("Serializer")
    fields = {"results": item(many=True), "next": serializers.URLField(allow_null=True)}
    return inline_serializer(f"{name}Page", fields)


def documented(
    reply: Any = None,
    *,
    body: Any = None,
    query: Any = None,
    status: int = 200,
    idempotent: bool | None = None,
) -> Any:
    """Describe a view's method. `idempotent` says whether its Idempotency-Key is required or optional."""
    parameters = [query] if query else []
    if idempotent is not None:
        about = "A repeat with the same key and body returns the first result. Another body is a 409."
        parameters.append(OpenApiParameter("Idempotency-Key", str, "header", idempotent, about))
    responses = {
        status if reply else 204: reply,
        "4XX": OpenApiResponse(Error, "Refused. Nothing has changed."),
        "5XX": OpenApiResponse(Error, "Failed. Send the same request again."),
    }
    return extend_schema(request=body, responses=responses, parameters=parameters)


class AutoSchema(openapi.AutoSchema):
    """Takes an operation's name from its view, its tag from its module and its summary from its docstring."""

    def get_operation_id(self) -> str:
        name = re.sub(r"(?<!^)(?=[A-Z])", "_", type(self.view).__name__.removesuffix("View"))
        return f"{self.method}_{name}".lower()

    def get_tags(self) -> list[str]:
        return [type(self.view).__module__.rpartition(".")[2].replace("_", " ").capitalize()]

    def get_summary(self) -> str:
        return super().get_description().partition("\n")[0].removesuffix(".")

    def get_description(self) -> str:  # type: ignore[override]
        scope = self.view.scope_for(self.method)  # type: ignore[attr-defined]
        who = "an operator key" if scope is Scope.OPERATOR else f"a key with the scope `{scope}`"
        details = super().get_description().partition("\n")[2]
        return f"{details}\n\nNeeds {who}.".strip()

    def get_auth(self) -> list[Any]:
        return [{"bearer": []}]

    def _is_list_view(self, serializer: Any = None) -> bool:
        return False  # a list's reply is an object too
