"""The comparison as people and programs read it."""

from collections import defaultdict
from datetime import date
from decimal import Decimal

from msgspec import Struct

from billing.money import ZERO
from billing.reports.reconciliation.cells import Cause, Cell, Explanation, Table
from billing.reports.reconciliation.invoice import Invoice, Options

MAX_FINDINGS = 100


class Difference(Struct):
    day: date
    model: str
    file_usd: Decimal
    our_usd: Decimal
    difference_usd: Decimal
    explanations: list[Explanation]


class Finding(Struct):
    """One cause of one model's differences, over all its days."""

    model: str
    cause: Cause
    usd: Decimal
    count: int
    days: int
    largest_day: date
    text: str  # of that day


class Comparison(Struct):
    format: str
    compared_by: str  # request, day_and_model or day
    first_day: date
    last_day: date
    time_zone: str
    lines: int
    file_usd: Decimal
    our_usd: Decimal
    difference_usd: Decimal
    causes: dict[Cause, Decimal]  # they add up to the difference
    agreeing: int  # pairs of a day and a model with nothing but rounding between the two sides
    findings: list[Finding]  # the largest first
    differences: list[Difference]
    notes: list[str]


def summary(table: Table, invoice: Invoice, options: Options, by_request: bool) -> Comparison:
    cells = [cell for cell in table if cell.file_usd or cell.our_usd or cell.explanations]
    causes: dict[Cause, Decimal] = defaultdict(Decimal)
    differences = []
    for cell in cells:
        found = [cell.explanations[cause] for cause in Cause if cause in cell.explanations]
        for explanation in found:
            causes[explanation.cause] += explanation.usd
        if cell.explanations.keys() - {Cause.ROUNDING}:
            sides = (cell.file_usd, cell.our_usd, cell.file_usd - cell.our_usd)
            differences.append(Difference(cell.day, cell.model, *sides, found))

    notes = []
    if invoice.has_ids and not by_request:
        notes.append("No id in the file belongs to a request of this upstream, so it is compared by day.")
    if table.names_no_model and not by_request:
        notes.append("The file names no model. For more to be explained, export it by model or line item.")
    if not any(cell.our_usd or cell.doubts for cell in cells):
        notes.append("This upstream has no priced request on the file's days. Check that the file is for it.")
    file_usd, our_usd = (
        sum((cell.file_usd for cell in cells), ZERO),
        sum((cell.our_usd for cell in cells), ZERO),
    )
    return Comparison(
        format=invoice.format,
        compared_by="request" if by_request else "day" if table.names_no_model else "day_and_model",
        first_day=table.first,
        last_day=table.last,
        time_zone=options.time_zone,
        lines=table.lines,
        file_usd=file_usd,
        our_usd=our_usd,
        difference_usd=file_usd - our_usd,
        causes={cause: causes[cause] for cause in Cause if cause in causes},
        agreeing=len(cells) - len(differences),
        findings=_findings(cells),
        differences=differences,
        notes=notes,
    )


def _findings(cells: list[Cell]) -> list[Finding]:
    groups: dict[tuple[str, Cause], list[Cell]] = defaultdict(list)
    for cell in cells:
        for cause in cell.explanations:
            if cause is not Cause.ROUNDING:
                groups[cell.key, cause].append(cell)
    findings = []
    for (_, cause), days in groups.items():
        explanations = [cell.explanations[cause] for cell in days]
        why, largest = max(zip(explanations, days, strict=True), key=lambda pair: abs(pair[0].usd))
        usd, count = sum((one.usd for one in explanations), ZERO), sum(one.count for one in explanations)
        findings.append(Finding(largest.model, cause, usd, count, len(days), largest.day, why.text))
    return sorted(findings, key=lambda finding: -abs(finding.usd))[:MAX_FINDINGS]
