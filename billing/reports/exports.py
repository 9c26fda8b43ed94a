"""Tables as CSV or JSON Lines, a batch at a time, so that any number of rows takes the same memory."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from typing import Any

import msgspec

from billing.ledger import store
from billing.ledger.rows import Kind, Row
from billing.reports.filters import Filters
from billing.reports.pages import BATCH_ROWS, ledger_batches
from billing.reports.rows import jsonable, row_json
from billing.reports.totals import Usage
from tenants.models import Tenant

CONTENT_TYPES = {"csv": "text/csv; charset=utf-8", "jsonl": "application/jsonl"}

# A spreadsheet runs a cell that starts with one of these signs, even after spaces. A number is safe.
_SIGNS = "=+-@＝＋－＠"
_SUSPECT_STARTS = frozenset(_SIGNS + " \t\r\n")
_FORMULA = re.compile(rf"[\t\r\n]|(?!-\d+(\.\d+)?\Z)\s*[{re.escape(_SIGNS)}]").match
_PARTS = ("usage", "charge", "cost")  # of a row: in CSV, each of their fields has a column

_encoder = msgspec.json.Encoder()


def ledger(
    tenant: Tenant | None,
    filters: Filters,
    format: str,
    sees_cost: bool,
    progress: Callable[[int], object] = lambda rows: None,
) -> Iterator[bytes]:
    """The matching rows, oldest first. With no tenant, everyone's in turn, each row with its tenant's slug."""
    if format == "csv":
        yield _heading(sees_cost, with_tenant=not tenant)
    for owner in [tenant] if tenant else Tenant.objects.all():
        reached = 0
        write = partial(_write_rows, format, sees_cost, "" if tenant else owner.slug)
        for chunk, seq in ledger_batches(owner, filters, write):
            yield chunk
            progress(seq - reached)
            reached = seq


def stretch(
    tenant: Tenant, first: int, last: int, format: str, sees_cost: bool, progress: Callable[[int], object]
) -> Iterator[bytes]:
    """The rows from one seq to another."""
    if format == "csv":
        yield _heading(sees_cost, with_tenant=False)
    write = partial(_write_rows, format, sees_cost, "")
    for chunk, seq in store.stream(tenant.pk, f"seq BETWEEN {first:d} AND {last:d}", BATCH_ROWS, write):
        yield chunk
        progress(seq + 1 - first)
        first = seq + 1


def usage(report: Usage, format: str, sees_cost: bool) -> Iterator[bytes]:
    """The groups, without their total, so that a column adds up."""
    names = [*report.by, "label", *report.total.json(sees_cost)]
    return table(report.json(sees_cost)["results"], format, names)


def table(records: Iterable[Mapping[str, Any]], format: str, names: Sequence[str] = ()) -> Iterator[bytes]:
    """Any records with the same fields. Give their names to get a heading even when there is no record."""
    records = iter(records)
    batch = list(islice(records, BATCH_ROWS))
    if format == "csv" and (names := names or list(batch[0] if batch else ())):
        yield _csv([names])
    while batch := jsonable(batch):
        lines = ([record[name] for name in names] for record in batch)
        yield _csv(lines) if format == "csv" else _encoder.encode_lines(batch)
        batch = list(islice(records, BATCH_ROWS))


def _heading(sees_cost: bool, with_tenant: bool) -> bytes:
    blank = Row(kind=Kind.CALL, req_id="", ts=datetime.now(UTC), started_at=datetime.now(UTC))
    shown = row_json(blank, sees_cost) | ({"tenant": ""} if with_tenant else {})
    parts = [_column(part, name) for part in _PARTS for name in shown.pop(part, ())]
    return _csv([[*shown, *parts]])


def _write_rows(format: str, sees_cost: bool, slug: str, rows: list[Row]) -> tuple[bytes, int]:
    # One record at a time: a batch of them would keep the garbage collector busy.
    records = (row_json(row, sees_cost) for row in rows)
    if slug:
        records = (record | {"tenant": slug} for record in records)
    return _csv(map(_flat, records)) if format == "csv" else _encoder.encode_lines(records), rows[-1].seq


def _column(part: str, name: str) -> str:
    return name if name.endswith("_tokens") or name.startswith("credits") else f"{part}_{name}"


def _flat(record: dict[str, Any]) -> list[Any]:
    cells: list[Any] = []
    for part in _PARTS:
        if part in record:
            cells += record.pop(part).values()
    return [*record.values(), *cells]


def _csv(lines: Iterable[Sequence[Any]]) -> bytes:
    text = io.StringIO()
    # Text is always quoted, because some spreadsheets also split a line at semicolons.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(
        [
            _safe(cell)
            if cell and (cell[0] in _SUSPECT_STARTS if type(cell) is str else type(cell) is not int)
            else cell
            for cell in line
        ]
        for line in lines
    )
    return text.getvalue().encode()


def _safe(cell: Any) -> Any:
    if isinstance(cell, str):
        return f"'{cell}" if _FORMULA(cell) else cell
    return _encoder.encode(cell).decode() if isinstance(cell, (dict, list)) else cell
