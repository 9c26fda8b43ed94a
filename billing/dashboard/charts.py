"""Stacked columns as SVG. Widths are percentages, so a chart fills its card and its text keeps its size."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from html import escape
from math import ceil, floor

from django.utils.safestring import SafeString, mark_safe

from billing.dashboard import formats
from billing.money import ZERO

COLOURS = 6  # the last one is grey, and stands for all the rest when there are more series
TIP_WIDTH = 250


@dataclass
class Column:
    label: str
    values: dict[str, Decimal]  # by series; a negative one is drawn below the axis
    href: str = ""  # the rows behind it


@dataclass
class Series:
    name: str
    colour: int
    total: str
    href: str


class Chart:
    """Pass one to `{% chart %}`. Series are ranked by size, unless `order` names them all."""

    def __init__(
        self,
        label: str,
        columns: Sequence[Column],
        *,
        write: Callable[[Decimal], str] = formats.credits,
        series_href: Callable[[str], str] = lambda name: "",
        order: Sequence[str] = (),
        height: int = 200,
        id: str = "chart",
    ) -> None:
        self.label, self.columns, self.write, self.height, self.id = label, columns, write, height, id
        totals: dict[str, Decimal] = defaultdict(Decimal)
        for column in columns:
            for name, value in column.values.items():
                totals[name] += value
        names = list(order) or sorted(filter(totals.get, totals), key=lambda name: -totals[name])
        named = names if len(names) <= COLOURS else names[: COLOURS - 1]
        self.legend = [
            Series(name, colour, write(totals[name]), series_href(name))
            for colour, name in enumerate(named, 1)
        ]
        if rest := names[len(named) :]:
            total = sum((totals[name] for name in rest), ZERO)
            self.legend.append(Series(f"{len(rest)} others", COLOURS, write(total), ""))
        self._stacks = [_stack(column, named, bool(rest)) for column in columns]
        self._ticks = _ticks(
            min((sum((v for v in stack if v < 0), ZERO) for stack in self._stacks), default=ZERO),
            max((sum((v for v in stack if v > 0), ZERO) for stack in self._stacks), default=ZERO),
        )
        self._slot = 100 / max(len(columns), 1)

    @property
    def drawing(self) -> SafeString:
        # The links come last, so that no column is painted over a tip.
        return mark_safe("".join([*self._axes(), *self._bars(), "<g>", *self._links(), "</g>"]))

    def _y(self, value: Decimal) -> float:
        low, high = self._ticks[0], self._ticks[-1]
        return round(float((high - value) / (high - low)) * self.height, 1)

    def _axes(self) -> Iterator[str]:
        for tick in self._ticks:
            y = self._y(tick)
            yield f'<line class="{"grid" if tick else "zero"}" x2="100%" y1="{y}" y2="{y}"/>'
            yield f'<text x="-8" y="{y + 4}" text-anchor="end">{formats.compact(tick)}</text>'
        every = ceil(len(self.columns) / 8) or 1
        for place, index in enumerate(range(every // 2, len(self.columns), every)):
            yield (
                f'<text class="{"minor" if place % 2 else "major"}" x="{(index + 0.5) * self._slot:.2f}%" '
                f'y="{self.height + 18}" text-anchor="middle">{escape(self.columns[index].label)}</text>'
            )

    def _bars(self) -> Iterator[str]:
        width = min(self._slot * 0.68, 6)
        for index, stack in enumerate(self._stacks):
            x = (index + 0.5) * self._slot - width / 2
            reached = {True: ZERO, False: ZERO}  # above the axis, and below it
            for series, value in zip(self.legend, stack, strict=True):
                if value:
                    start = reached[value > 0]
                    reached[value > 0] += value
                    top, bottom = sorted([self._y(start), self._y(start + value)])
                    height = max(bottom - top, 1)  # a tiny charge still shows
                    yield (
                        f'<rect class="series-{series.colour}" x="{x:.2f}%" width="{width:.2f}%" '
                        f'y="{bottom - height:.1f}" height="{height:.1f}"/>'
                    )

    def _links(self) -> Iterator[str]:
        for index, (column, stack) in enumerate(zip(self.columns, self._stacks, strict=True)):
            label, total = escape(column.label), escape(self.write(sum(stack, ZERO)))
            href = f' href="{escape(column.href)}"' if column.href else ""
            yield (
                f'<a class="column" id="{self.id}-{index}"{href} aria-label="{label}: {total}" '
                f'tabindex="{0 if index == len(self.columns) - 1 else -1}">'
                f'<rect class="reach" x="{index * self._slot:.2f}%" width="{self._slot:.2f}%" '
                f'height="{self.height}"/>{"".join(self._tip(index, label, total))}</a>'
            )

    def _tip(self, index: int, label: str, total: str) -> Iterator[str]:
        lines = [(s, value) for s, value in zip(self.legend, self._stacks[index], strict=True) if value]
        edge, shift = (index + 1, 8) if index < len(self.columns) / 2 else (index, -TIP_WIDTH - 8)
        right = f'x="{TIP_WIDTH - 12}" text-anchor="end"'
        yield (
            f'<svg class="tip" x="{edge * self._slot:.2f}%"><g transform="translate({shift} 4)">'
            f'<rect class="plate" width="{TIP_WIDTH}" height="{36 + 20 * len(lines)}" rx="8"/>'
            f'<text class="strong" x="12" y="22">{label}</text><text class="strong" {right} y="22">{total}</text>'
        )
        for line, (series, value) in enumerate(lines):
            y = 43 + 20 * line
            name = series.name if len(series.name) <= 22 else series.name[:21] + "…"
            yield (
                f'<rect class="series-{series.colour}" x="12" y="{y - 8}" width="8" height="8" rx="2"/>'
                f'<text x="26" y="{y}">{escape(name)}</text>'
                f'<text {right} y="{y}">{escape(self.write(value))}</text>'
            )
        yield "</g></svg>"


def _stack(column: Column, named: list[str], with_rest: bool) -> list[Decimal]:
    stack = [column.values.get(name, ZERO) for name in named]
    return [*stack, sum(column.values.values(), ZERO) - sum(stack, ZERO)] if with_rest else stack


def _ticks(low: Decimal, high: Decimal) -> list[Decimal]:
    """About five round values that span both and include zero."""
    if low == high:
        return [ZERO, Decimal(1)]
    rough = (high - low) / 5
    steps = (Decimal(digits).scaleb(rough.adjusted()) for digits in ("1", "2", "2.5", "5", "10"))
    step = next(step for step in steps if step >= rough)
    return [step * n for n in range(floor(low / step), ceil(high / step) + 1)]
