"""The parts of the API that need no key: its schema, a page to browse it, and the answer to a wrong path."""

from functools import cache

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_safe
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.renderers import OpenApiJsonRenderer

from billing.book import Reason


@cache
def _document() -> bytes:
    return OpenApiJsonRenderer().render(SchemaGenerator().get_schema(public=True), renderer_context={})


@require_safe
def schema(request: HttpRequest) -> HttpResponse:
    return HttpResponse(_document(), content_type="application/json")


@require_safe
def page(request: HttpRequest) -> HttpResponse:
    return render(request, "api/reference.html")


@csrf_exempt
def unknown_route(request: HttpRequest) -> HttpResponse:
    message = "The API has no such path. Paths have no trailing slash, and /api/v1/docs lists them all."
    return JsonResponse({"error": {"code": Reason.UNKNOWN_ROUTE, "message": message}}, status=404)
