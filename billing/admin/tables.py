"""A model's list and detail pages. They only read: a change is a button or a form that calls a service."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from django.contrib import admin, messages
from django.contrib.admin.exceptions import DisallowedModelAdminLookup
from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.views.main import ORDER_VAR, PAGE_VAR, ChangeList
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from billing.admin.cells import Column, url
from billing.admin.site import OperatorRequest, page
from billing.book import Refused

MAX_PAGE = 100_000


@dataclass(frozen=True)
class Button:
    """On a detail page. `press(row, actor=)` is a service, and `done` says what it did."""

    name: str
    label: str
    press: Callable[..., Any]
    done: str
    when: Callable[[Any], Any] = bool
    confirm: str = ""  # a question to ask first, for what cannot be undone


class TenantFilter(admin.SimpleListFilter):
    """A slug that is typed, since there can be too many tenants to list."""

    title = parameter_name = "tenant"
    typed = True

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return []

    def has_output(self) -> bool:
        return True

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        slug = (self.value() or "").strip()
        return queryset.filter(tenant__slug=slug) if slug else queryset


class UncountedList(ChangeList):
    """Fetches one row more than a page, which tells whether there is a next page without a count."""

    def get_results(self, request: HttpRequest) -> None:
        self.page_num = min(max(self.page_num, 1), MAX_PAGE)
        self.skipped = (self.page_num - 1) * self.list_per_page
        rows = list(self.queryset[self.skipped : self.skipped + self.list_per_page + 1])
        self.result_list, self.multi_page = rows[: self.list_per_page], len(rows) > self.list_per_page

    def pager(self) -> dict[str, Any]:
        return {
            "position": f"{self.skipped + 1:,}–{self.skipped + len(self.result_list):,}",
            "previous_url": self.page_num > 1 and self.get_query_string({PAGE_VAR: self.page_num - 1}),
            "next_url": self.multi_page and self.get_query_string({PAGE_VAR: self.page_num + 1}),
        }

    def headings(self) -> Iterator[dict[str, Any]]:
        columns: Any = self.list_display
        for position, column in enumerate(columns):
            orders = {str(position): "ascending", f"-{position}": "descending"}
            order = orders.get(self.params.get(ORDER_VAR, ""))
            reorder = {ORDER_VAR: f"-{position}" if order == "ascending" else position}
            href = column.admin_order_field and self.get_query_string(reorder)
            yield {"label": column.label, "css": column.css, "href": href, "order": order}

    def filters(self) -> list[dict[str, Any]]:
        return [{"spec": spec, "choices": list(spec.choices(self))} for spec in self.filter_specs]


class Table(admin.ModelAdmin):
    """Its URL names are `admin:<slug>` and `admin:<slug>-detail`."""

    slug: str
    parent = ""  # the path above its own, where it shares another page's place in the sidebar
    title: str
    summary = ""
    empty: tuple[str, str, str]  # an icon, a title and the reason
    add_link: tuple[str, str] | None = None  # a label and a URL name
    list_display: Sequence[Column]  # type: ignore[assignment]
    facts: Sequence[Column] = ()  # what the detail page shows, if not `list_display`
    buttons: Sequence[Button] = ()
    change_list_template = "admin/list.html"
    change_form_template = "admin/detail.html"
    url_field = "pk"  # what names a row in its URLs
    list_per_page = 50
    show_facets = admin.ShowFacets.NEVER
    actions = None

    def get_urls(self) -> list[Any]:
        return [
            page("", self.changelist_view, self.slug),
            page("<str:pk>/", self.detail_view, f"{self.slug}-detail"),
            page("<str:pk>/do/<slug:name>", require_POST(self.button_view), f"{self.slug}-button"),
        ]

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[ChangeList]:
        return UncountedList

    def lookup_allowed(self, lookup: str, value: Any, request: HttpRequest | None = None) -> bool:
        # Django would filter by any column, a credential's included.
        offered = [getattr(choice, "parameter_name", f"{choice}__exact") for choice in self.list_filter]
        return lookup in offered

    def row_url(self, row: Any) -> str:
        return url(f"admin:{self.slug}-detail", getattr(row, self.url_field))

    def back(self, row: Any = None) -> tuple[str, str]:
        """The label and URL of a row's page, or of the list."""
        return (str(row), self.row_url(row)) if row else (self.title, url(f"admin:{self.slug}"))

    def list_context(self, request: OperatorRequest) -> dict[str, Any]:
        """More for a `change_list_template` of one's own."""
        return {}

    def detail_context(self, request: OperatorRequest, row: Any) -> dict[str, Any]:
        """Another `heading`, `links` (label → URL), or more for a `change_form_template` of one's own."""
        return {}

    def get_object(self, request: HttpRequest, object_id: str, from_field: str | None = None) -> Any:
        return super().get_object(request, object_id, None if self.url_field == "pk" else self.url_field)

    def find(self, request: HttpRequest, pk: str) -> Any:
        if (row := self.get_object(request, pk)) is None:
            raise Http404
        return row

    def changelist_view(self, request: Any, extra_context: Any = None) -> HttpResponse:
        try:
            if "\0" in unquote(request.GET.urlencode()):
                raise IncorrectLookupParameters
            found: Any = self.get_changelist_instance(request)
        except IncorrectLookupParameters, DisallowedModelAdminLookup:
            messages.error(
                request, "That address has a filter that this list cannot use, so here is all of it."
            )
            return redirect(request.path)
        rows = [
            {"url": self.row_url(row), "cells": [(column.css, column(row)) for column in self.list_display]}
            for row in found.result_list
        ]
        context = {"table": self, "list": found, "rows": rows, **self.list_context(request)}
        return render(request, self.change_list_template, context)

    def detail_view(self, request: OperatorRequest, pk: str) -> HttpResponse:
        row = self.find(request, pk)
        context = {
            "table": self,
            "row": row,
            "heading": row,
            "facts": [(column.label, column(row)) for column in self.facts or self.list_display],
            "buttons": [
                (button, url(f"admin:{self.slug}-button", pk, button.name))
                for button in self.buttons
                if button.when(row)
            ],
        }
        return render(request, self.change_form_template, context | self.detail_context(request, row))

    def button_view(self, request: OperatorRequest, pk: str, name: str) -> HttpResponse:
        row, button = self.find(request, pk), next((b for b in self.buttons if b.name == name), None)
        if button is None:
            raise Http404
        try:
            button.press(row, actor=request.actor)
        except Refused as refusal:
            messages.error(request, str(refusal))
        except ValidationError as error:
            messages.error(request, " ".join(error.messages))
        else:
            messages.success(request, button.done)
        return redirect(self.back(self.get_object(request, pk))[1])
