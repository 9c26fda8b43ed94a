"""Meter spend that does not pass through the gateway. This needs no Django and no data folder.

with Client(url, key) as client, client.meter("acme", estimate_usd="0.02") as call:
    call.dispatching()
    reply = ask_the_provider()
    call.succeeded(usd=reply.cost)
"""

from tollbook.client.call import Call
from tollbook.client.clients import AsyncClient, Client
from tollbook.client.errors import BudgetExceeded, InsufficientCredits, Refused, TollbookError, Unavailable

__all__ = [
    "AsyncClient",
    "BudgetExceeded",
    "Call",
    "Client",
    "InsufficientCredits",
    "Refused",
    "TollbookError",
    "Unavailable",
]
