"""The one metered call: reserve, send, settle."""

import time
from collections.abc import AsyncIterator
from datetime import UTC, datetime

from billing import tallies
from billing.book import Caller, Reason, Refused, Reserve, Settle
from billing.book.operations import DEFAULT_DEADLINE_SECONDS
from billing.book.writer import Writer
from billing.catalog import Catalog
from billing.ledger.rows import Row
from billing.models import Tally
from providers import endings
from providers.adapters import ADAPTERS
from providers.adapters.base import Fault, Plan, Request
from providers.client import Client, Exchange, Relay
from providers.outcomes import Outcome, Status
from providers.upstreams import Target

# A call is cut off in time to settle by itself, before the reaper would.
MAX_CALL_SECONDS = DEFAULT_DEADLINE_SECONDS - 60


class Call:
    """A request to a provider. Its outcome starts as "never dispatched" and follows the exchange."""

    def __init__(
        self,
        req_id: str,
        tenant_id: int,
        caller: Caller,
        target: Target,
        endpoint: str,
        request: Request,
        plan: Plan,
    ) -> None:
        self.req_id, self.tenant_id, self.caller = req_id, tenant_id, caller
        self.target, self.endpoint, self.request, self.plan = target, endpoint, request, plan
        self.adapter = ADAPTERS[target.provider]
        self.address: tuple[str, dict[str, str]] | None = None  # a URL and headers, if not the adapter's
        self.body: bytes | AsyncIterator[bytes] = plan.body
        self.exchange = Exchange()
        self.fault: Fault | None = None
        self.duration_ms = 0

    async def run(
        self, reserve: Reserve, writer: Writer, client: Client, relay: Relay | None = None
    ) -> Row | None:
        """Returns the row, or None if it waits in the spool. Raises `Refused` if nothing may be sent."""
        await writer.ask(reserve)
        try:
            await self.send(client, relay)
        finally:
            row = await writer.record(self.settlement())
        return row

    def reservation(
        self,
        catalog: Catalog,
        *,
        process_id: str = "",
        passed_tokens: int = 0,
        deadline_seconds: float = DEFAULT_DEADLINE_SECONDS,
    ) -> Reserve:
        """Quote the call, capturing the prices that it will settle at."""
        self.prices = catalog.pricing.prices.current(datetime.now(UTC))
        self.quote = self.prices.quote(self.target, self.endpoint, self.plan.demands, passed_tokens)
        return Reserve(
            tenant_id=self.tenant_id,
            req_id=self.req_id,
            caller=self.caller,
            quote=self.quote,
            upstream=self.target.name,
            provider=self.target.provider,
            endpoint=self.endpoint,
            pricing_version=catalog.version.pricing,
            deadline_seconds=deadline_seconds,
            process_id=process_id,
        )

    async def send(
        self, client: Client, relay: Relay | None = None, seconds: float = MAX_CALL_SECONDS
    ) -> None:
        exchange, started = self.exchange, time.monotonic()
        url, headers = self.address or self.adapter.outbound(self.request, self.target)
        try:
            await client.send(
                exchange,
                self.request.method,
                url,
                headers,
                self.body,
                self.plan.reader,
                silence_seconds=self.target.timeout_seconds,
                total_seconds=seconds,
                relay=relay,
            )
        finally:
            self.duration_ms = int((time.monotonic() - started) * 1000)
        reading = exchange.reader and exchange.reader.reading
        refused_in_body = reading and reading.error and not reading.content_seen
        if exchange.status and (refused_in_body or not exchange.accepted):
            self.fault = self.adapter.fault(exchange.status, exchange.rest)
            if self.rejected:
                tallies.count(Tally.Kind.UPSTREAM_FAULT, str(self.fault), self.target.name)

    @property
    def rejected(self) -> bool:
        """Whether the provider turned down our credential or our balance. Its words are not for the tenant."""
        return self.fault in (Fault.CREDENTIAL, Fault.BALANCE)

    def settlement(self) -> Settle:
        return Settle(
            tenant_id=self.tenant_id, req_id=self.req_id, outcome=self.outcome(), duration_ms=self.duration_ms
        )

    def outcome(self) -> Outcome:
        exchange = self.exchange
        if not exchange.dispatched:
            return Outcome(status=Status.NEVER_DISPATCHED, detail=exchange.failure)
        if exchange.reader is None:
            return Outcome(status=Status.UNRESOLVED, detail=exchange.failure)

        reading = exchange.reader.reading
        if not exchange.accepted:
            # An error reply is free unless it reports a cost, and it creates nothing.
            reading.content_seen, reading.created, reading.seen = False, [], None
            if reading.reported_usd is None:
                reading.usage = []
        status = endings.call_status(reading) if exchange.accepted else Status.PROVIDER_ERROR
        outcome = endings.outcome_of(status, reading, self.quote, self.prices, self.target)
        outcome.http_status = exchange.status
        if self.rejected:
            outcome.detail = "The provider turned down the operator's account."
        elif exchange.failure:
            outcome.detail = f"{exchange.failure} {outcome.detail}".strip()
        tallies.count_unknown_usage(self.target.provider, outcome)
        return outcome


def failure_of(call: Call) -> Refused | None:
    """What to tell the caller in place of a reply that did not come, or that is not for its eyes."""
    exchange = call.exchange
    if call.rejected:
        message = (
            f"The upstream {call.target.name} is unavailable, and nothing is charged. Tell the operator."
        )
        return Refused(Reason.UPSTREAM_UNAVAILABLE, message)
    if not exchange.dispatched:
        return Refused(
            Reason.PROVIDER_UNREACHABLE, f"{exchange.failure} Nothing was sent or charged. Try again."
        )
    if exchange.status is None or (exchange.accepted and broke_off(exchange)):
        reason = Reason.PROVIDER_TIMEOUT if exchange.timed_out else Reason.NO_ANSWER
        charged = " It may have done the work, so an estimate is charged." if call.plan.demands else ""
        return Refused(reason, f"{exchange.failure}{charged}")
    return None


def broke_off(exchange: Exchange) -> bool:
    return bool(exchange.failure) and not (exchange.reader and exchange.reader.reading.complete)
