import asyncio
import os
import subprocess
import sys
from decimal import Decimal

import httpx2
import pytest

from billing.models import Budget
from tests.support.books import TenantFactory, account_of, key_for, problems, rows_of
from tollbook.client import AsyncClient, BudgetExceeded, Client, InsufficientCredits, Refused, Unavailable


class Network(httpx2.HTTPTransport):
    """Loses the replies to the next few requests, after the server has acted; or is down altogether."""

    replies_to_lose, down = 0, False

    def handle_request(self, request):
        if self.down:
            raise httpx2.ConnectError("refused")
        response = super().handle_request(request)
        if self.replies_to_lose:
            self.replies_to_lose -= 1
            response.close()
            raise httpx2.ReadError("reset")
        return response


@pytest.fixture
def tenant(server):
    tenant = TenantFactory(slug="acme", credits=100)
    yield tenant
    assert (account_of(tenant).held, problems(tenant)) == (0, [])


@pytest.fixture
def network():
    return Network(verify=False)


@pytest.fixture
def connect(server, tenant, network):
    key = key_for(tenant, scopes=["meter"])
    return lambda kind=Client, **options: kind(
        server.url, key, **{"transport": network if kind is Client else None, "trust_env": False, **options}
    )


def charges(tenant):
    return [(row.status, row.credits) for row in rows_of(tenant)]


def test_usage_is_priced_and_credits_are_held_meanwhile(connect, tenant):
    with connect() as client, client.meter("acme", estimate_usd=0.01, provider="openai", user="ann") as call:
        assert account_of(tenant).held == 1
        call.dispatching()
        call.succeeded(model="gpt-4o-mini", usage={"input_tokens": 1000, "output_tokens": 500})

    assert (call.row["charge"]["credits"], call.row["user"]) == ("0.045", "ann")


@pytest.mark.parametrize(
    ("steps", "status", "credits"),
    [
        ([], "never_dispatched", 0),
        (["dispatching"], "unresolved", 2),
        (["dispatching", "never_dispatched"], "never_dispatched", 0),
        (["dispatching", "provider_error"], "provider_error", 0),
        (["dispatching", "succeeded"], "succeeded", 2),
    ],
)
def test_a_block_that_raises_settles_by_what_it_was_told(connect, tenant, steps, status, credits):
    with connect() as client, pytest.raises(TimeoutError), client.meter("acme", estimate_usd="0.02") as call:
        for step in steps:
            getattr(call, step)()
        raise TimeoutError

    assert charges(tenant) == [(status, credits)]


def test_a_second_dispatch_cannot_hide_the_first(connect, tenant):
    with connect() as client, client.meter("acme", estimate_usd="0.02") as call:
        call.succeeded(usd="0.5")
        with pytest.raises(RuntimeError, match="another meter"):
            call.dispatching()

    assert charges(tenant) == [("succeeded", 50)]


def test_a_shortfall_is_a_typed_error_and_the_block_never_runs(connect, tenant):
    with connect() as client:
        with (
            pytest.raises(InsufficientCredits, match="100 are available"),
            client.meter("acme", estimate_usd=2),
        ):
            pytest.fail("the block ran")
        Budget.objects.create(tenant=tenant, period="day", credits=1)
        with pytest.raises(BudgetExceeded), client.meter("acme", estimate_usd="0.5"):
            pytest.fail("the block ran")

    assert charges(tenant) == []


def test_lost_replies_are_retried_and_book_once(connect, tenant, network):
    network.replies_to_lose = 2
    with connect() as client, client.meter("acme", estimate_usd="0.02") as call:
        call.succeeded(usd=Decimal("0.01"))
        network.replies_to_lose = 2

    assert charges(tenant) == [("succeeded", 1)]


def test_a_reservation_in_doubt_ends_up_costing_nothing(connect, tenant, network):
    network.replies_to_lose = 1
    with connect(retry_seconds=0) as client:
        with pytest.raises(Unavailable), client.meter("acme", estimate_usd="0.02"):
            pytest.fail("the block ran")
        assert account_of(tenant).held == 2

    assert charges(tenant) == [("never_dispatched", 0)]


def test_a_settlement_outlasts_an_outage(connect, tenant, network):
    client = connect(retry_seconds=0)
    with client.meter("acme", estimate_usd="0.02") as call:
        call.succeeded(usd="0.01")
        network.down = True
    network.down = False
    with client.meter("acme", estimate_usd="0.02"):
        pass

    assert call.row["charge"]["credits"] == "1"


def test_closing_in_an_outage_says_what_is_unsettled(connect, network):
    client = connect(retry_seconds=0)
    with client.meter("acme", estimate_usd=0) as call:
        call.succeeded(usd="0.01")
        network.down = True

    with pytest.raises(Unavailable, match=rf"{call.req_id}.*0\.01"):
        client.close()


def test_unreadable_usage_raises_and_pays_the_floor(connect, tenant):
    with connect() as client, pytest.raises(Refused, match="prompt_tokens"):  # noqa: SIM117
        with client.meter("acme", estimate_usd="0.02") as call:
            call.succeeded(usage={"prompt_tokens": 5})

    assert charges(tenant) == [("unresolved", 2)]


def test_async_calls_settle_and_a_canceled_one_pays_the_floor(connect, tenant):
    async def ask(client, answer):
        async with client.meter("acme", estimate_usd="0.02") as call:
            call.dispatching()
            left.set()
            call.succeeded(usd=await answer)

    async def main():
        async with connect(AsyncClient, verify=False) as client:
            stuck = asyncio.create_task(ask(client, asyncio.Future()))
            await left.wait()
            await asyncio.gather(*(ask(client, asyncio.sleep(0, "0.01")) for _ in range(3)))
            stuck.cancel()
            with pytest.raises(asyncio.CancelledError):
                await stuck

    left = asyncio.Event()
    asyncio.run(main())

    assert charges(tenant) == [("succeeded", 1)] * 3 + [("unresolved", 2)]


def test_it_imports_without_django_or_a_data_folder(tmp_path):
    code = "import sys, tollbook.client; assert not {'django', 'billing'} & set(sys.modules)"
    environment = os.environ | {"TOLLBOOK_DATA_DIR": str(tmp_path / "data")}

    subprocess.run([sys.executable, "-c", code], check=True, env=environment)

    assert list(tmp_path.iterdir()) == []
