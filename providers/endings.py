"""From what was read of a reply to the facts of its ending, in US dollars."""

from providers.outcomes import Cost, Outcome, Quote, Status
from providers.prices import PriceList
from providers.upstreams import Target
from providers.usage import Reading, total

MAX_ERROR_TEXT = 300


def outcome_of(status: Status, reading: Reading, quote: Quote, prices: PriceList, target: Target) -> Outcome:
    """Price whatever the reply reported. Where it reported too little, work out the floor."""
    error = redact(reading.error, target)[:MAX_ERROR_TEXT] if reading.error else ""
    outcome = Outcome(
        status=status,
        work_began=reading.content_seen,
        model=reading.model,
        service_tier=reading.service_tier,
        provider_request_id=reading.provider_request_id,
        detail=" ".join([error, *reading.notes]).strip(),
        created=reading.created,
        unknown_fields=reading.unknown_fields,
    )
    if reading.usage:
        outcome.usage = total(reading.usage)
        outcome.usage_source = "request" if reading.usage_from_request else "provider"
    elif reading.seen:
        outcome.usage, outcome.usage_source = reading.seen, "seen"

    if reading.usage or reading.reported_usd is not None:
        cost = prices.cost(target.provider, reading, quote.demands[0])
        if isinstance(cost, Cost):
            outcome.cost = cost
            return outcome
        outcome.missing, outcome.work_began = cost, True
    if outcome.usage or status is Status.PROVIDER_ERROR:
        only_seen = status is Status.PROVIDER_ERROR
        outcome.floor = prices.floor(target.provider, quote, outcome.usage, only_seen=only_seen)
    return outcome


def call_status(reading: Reading) -> Status:
    """How a call ended, given a 2xx reply."""
    if reading.error:
        return Status.PROVIDER_ERROR
    reported = reading.usage or reading.reported_usd is not None
    return Status.SUCCEEDED if reported or reading.complete else Status.UNRESOLVED


def redact(text: str, target: Target) -> str:
    return text.replace(target.credential, "[redacted]") if target.credential else text
