"""Ledger rows as the pages show them, and the links between a total and its rows."""

from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal
from typing import Any
from urllib.parse import urlencode

from django.db.models import F, QuerySet
from django.urls import reverse

from billing import reports
from billing.dashboard.access import Access
from billing.dashboard.charts import Chart, Column
from billing.ledger.rows import REQUEST_KINDS, Kind, Row
from billing.models import Reservation
from tenants.models import ApiKey, Tenant

Line = dict[str, Any]

NO_MODEL = "No model"


def lines(access: Access, rows: list[Row]) -> list[Line]:
    """Each is the row's JSON, so a page can show no cost that the API would hide."""
    submitted = [row.req_id for row in rows if row.kind is Kind.SUBMIT]
    pending = set(Reservation.objects.filter(pk__in=submitted).values_list("pk", flat=True))
    names = key_names(row.key_id for row in rows)
    return [
        reports.row_json(row, access.sees_cost)
        | {
            "booked": row.ts,
            "started": row.started_at,
            "state": "pending" if row.kind is Kind.SUBMIT and row.req_id in pending else _state(row),
            "is_request": row.kind in REQUEST_KINDS,
            "key_name": names.get(row.key_id, row.key_id),
            "tokens_in": row.input_tokens + row.cache_read_tokens + row.cache_write_tokens,
        }
        for row in rows
    ]


def live_first(tenant: Tenant) -> QuerySet[ApiKey]:
    return tenant.keys.order_by(F("revoked_at").desc(nulls_first=True), "-created_at", "id")


def key_names(key_ids: Iterable[str]) -> dict[str, str]:
    return dict(ApiKey.objects.filter(pk__in=set(key_ids)).order_by().values_list("pk", "name"))


def activity_url(tenant: Tenant, **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value})
    return reverse("dashboard:activity", args=[tenant.slug]) + (f"?{given}" if given else "")


def narrowed(query: dict[str, str], by: str, value: str) -> dict[str, str]:
    """The filters that give the rows of one group."""
    if by == "day":
        # Where the filter begins or ends inside that day, it still does.
        return query | {
            bound: query[bound] if query.get(bound, "").startswith(value) else value
            for bound in ("since", "until")
        }
    if by == "tag" and (tags := query.get("tag")):
        value = tags if value in tags.split(",") else f"{tags},{value}"
    return query | {by: value}


def spend_chart(
    tenant: Tenant, filters: reports.Filters, report: reports.Usage, query: dict[str, str]
) -> Chart:
    """Draw a report by day and model. `query` is the same filters, as a URL spells them."""
    values: dict[str, dict[str, Decimal]] = defaultdict(dict)
    for group in report.groups:
        day, model = group.key
        values[day][model or NO_MODEL] = group.totals.credits
    columns = [
        Column(
            f"{day:%b} {day.day}", values[str(day)], activity_url(tenant, **narrowed(query, "day", str(day)))
        )
        for day in filters.days()
    ]
    return Chart(
        "Credits charged each day, by model",
        columns,
        series_href=lambda model: (
            "" if model == NO_MODEL else activity_url(tenant, **query | {"model": model})
        ),
    )


def _state(row: Row) -> str:
    return row.status if row.kind in (Kind.CALL, Kind.SUBMIT, Kind.SETTLEMENT) else row.kind
