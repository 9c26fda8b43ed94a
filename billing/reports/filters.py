"""Which rows a report is about, and the one parser that REST, pages and commands share."""

from datetime import UTC, date, datetime, time, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from django import forms
from django.utils import timezone
from msgspec import Struct

from billing.ledger.rows import Basis, Kind
from billing.text import clean
from providers.outcomes import Status, Unpriced
from tenants.models import validate_time_zone

NO_PRICE = (Unpriced.UNIT_MISSING, Unpriced.MODEL_UNKNOWN)
UNPRICED_CHOICES: dict[str, tuple[Unpriced, ...]] = {
    "true": tuple(Unpriced),
    "no_price": NO_PRICE,
    "pending": (Unpriced.SETTLEMENT_PENDING,),
    **{reason.value: (reason,) for reason in Unpriced},
}
YEARS = range(1970, 3000)
MAX_TAGS = 20
MAX_CHART_DAYS = 1000


class Filters(Struct, frozen=True, kw_only=True):
    """An empty field does not filter. Dates go by when a request started."""

    since: datetime | None = None
    until: datetime | None = None  # the first moment that is left out
    time_zone: str = "UTC"  # where days begin
    model: str = ""
    upstream: str = ""
    provider: str = ""
    key: str = ""
    user: str = ""
    tags: tuple[str, ...] = ()  # each is name=value, and a row must have them all
    status: str = ""
    kind: str = ""
    basis: str = ""
    venue: str = ""
    unpriced: tuple[Unpriced, ...] = ()  # rows that are still unpriced for one of these reasons
    q: str = ""  # a request's or a job's id

    @classmethod
    def last_days(cls, days: int, time_zone: str = "UTC") -> Filters:
        """Today and the days before it."""
        today = timezone.localdate(timezone=ZoneInfo(time_zone))
        return cls(since=midnight(today - timedelta(days=days - 1), time_zone), time_zone=time_zone)

    def days(self) -> list[date]:
        """The days of the range up to today, for a chart that shows the quiet ones too. At most the last 1,000."""
        zone, now = ZoneInfo(self.time_zone), timezone.now()
        last = min(self.until - timedelta.resolution, now) if self.until else now
        first_day = (self.since or last).astimezone(zone).date()
        last_day = max(last.astimezone(zone).date(), first_day)
        count = min((last_day - first_day).days + 1, MAX_CHART_DAYS)
        return [last_day - timedelta(days=n) for n in reversed(range(count))]


def midnight(day: date, time_zone: str) -> datetime:
    return datetime.combine(day, time(), ZoneInfo(time_zone)).astimezone(UTC)


class _TextField(forms.CharField):
    def __init__(self, max_length: int = 200, **options: Any) -> None:
        super().__init__(required=False, max_length=max_length, **options)

    def to_python(self, value: Any) -> str:
        # The book cleaned what it stored in the same way, so the two still match.
        text = super().to_python(value) or ""
        return clean(text, len(text))


class _RepeatableInput(forms.TextInput):
    def value_from_datadict(self, data: Any, files: Any, name: str) -> str:
        given = data.getlist(name) if hasattr(data, "getlist") else data.get(name) or ""
        return given if isinstance(given, str) else ",".join(given)


def _choice(values: Any) -> forms.ChoiceField:
    names = [str(value) for value in values]
    return forms.ChoiceField(
        required=False,
        choices=[("", "Any"), *((name, name.replace("_", " ")) for name in names)],
        error_messages={"invalid_choice": f"Choose one of: {', '.join(names)}."},
    )


class FilterForm(forms.Form):
    time_zone = _TextField(validators=[validate_time_zone], help_text="Where days begin.")
    since = _TextField(help_text="The first day, as 2027-01-31, or the first moment, in ISO 8601.")
    until = _TextField(help_text="The last day, or the first moment to leave out.")
    model = _TextField()
    upstream = _TextField()
    provider = _TextField()
    key = _TextField(help_text="A key's id.")
    user = _TextField(help_text="An end user.")
    tag = _TextField(
        max_length=4000, widget=_RepeatableInput, help_text="name=value, or several with commas between them."
    )
    status = _choice([*Status, "submitted"])
    kind = _choice(Kind)
    basis = _choice(Basis)
    venue = _choice(["gateway", "cloud", "runner", "external"])
    unpriced = _choice(UNPRICED_CHOICES)
    pending = forms.BooleanField(required=False, help_text="Only jobs that await settlement.")
    q = _TextField(label="Search", help_text="A request's or a job's id.")

    def __init__(self, data: Any, *, time_zone: str = "UTC", **options: Any) -> None:
        super().__init__(data, **options)
        self._usual_time_zone = time_zone

    @property
    def filters(self) -> Filters:
        """Call `is_valid()` first. A field with an error does not filter."""
        given = {name: value for name, value in self.cleaned_data.items() if name in FilterForm.base_fields}
        unpriced = "pending" if given.pop("pending", False) else given.get("unpriced", "")
        given["tags"] = given.pop("tag", ())
        given |= {"unpriced": UNPRICED_CHOICES.get(unpriced, ()), "time_zone": self._zone()}
        return Filters(**given)

    def clean_since(self) -> datetime | None:
        return self._moment(self.cleaned_data["since"], timedelta())

    def clean_until(self) -> datetime | None:
        since, until = self.cleaned_data.get("since"), self._moment(self.cleaned_data["until"], timedelta(1))
        if since and until and until <= since:
            raise forms.ValidationError("The end is before the start. Give a later one.")
        return until

    def clean_tag(self) -> tuple[str, ...]:
        pairs = [tag.partition("=") for tag in self.cleaned_data["tag"].split(",") if tag.strip()]
        if len(pairs) > MAX_TAGS or not all(name.strip() and sign for name, sign, _ in pairs):
            raise forms.ValidationError(f"Write up to {MAX_TAGS} tags as name=value, such as team=search.")
        return tuple(f"{name.strip()}={value.strip()}" for name, _, value in pairs)

    def _zone(self) -> str:
        return self.cleaned_data.get("time_zone") or self._usual_time_zone

    def _moment(self, text: str, after_a_date: timedelta) -> datetime | None:
        if not text:
            return None
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            raise forms.ValidationError(
                "Write a date as 2027-01-31, or a moment as 2027-01-31T09:30:00Z."
            ) from None
        if moment.year not in YEARS:
            raise forms.ValidationError(f"Give a year from {YEARS[0]} to {YEARS[-1]}.")
        if len(text) <= len("2027-01-31"):
            return midnight(moment.date() + after_a_date, self._zone())
        return moment.replace(tzinfo=moment.tzinfo or ZoneInfo(self._zone())).astimezone(UTC)
