"""The two clients. They differ only in how they send and wait."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from typing import Any, Self

import httpx2

from tollbook.client.call import Amount, Call
from tollbook.client.flows import Flow, Flows


class _Connection[Http: (httpx2.Client, httpx2.AsyncClient)]:
    _http_class: type[Http]

    def __init__(
        self,
        url: str = "",
        key: str = "",
        *,
        timeout_seconds: float = 15,
        retry_seconds: float = 30,
        **http: Any,
    ) -> None:
        """`key` is a meter key or an operator's. Other options, such as `verify`, go to the HTTP client."""
        url = (url or os.environ.get("TOLLBOOK_URL", "")).strip().rstrip("/").removesuffix("/api/v1")
        key = (key or os.environ.get("TOLLBOOK_KEY", "")).strip()
        if not url.startswith(("http://", "https://")):
            raise ValueError(
                "Give Tollbook's URL, such as https://tollbook.example.com, or set TOLLBOOK_URL."
            )
        if not (key and key.isascii() and key.isprintable()):
            raise ValueError("Give a Tollbook key with the scope meter, or set TOLLBOOK_KEY.")
        self._http: Http = self._http_class(
            base_url=url, headers={"authorization": f"Bearer {key}"}, timeout=timeout_seconds, **http
        )
        self._flows = Flows(self._http, retry_seconds)


class Client(_Connection[httpx2.Client]):
    """Share one between threads."""

    _http_class = httpx2.Client

    @contextmanager
    def meter(self, tenant: str, *, estimate_usd: Amount, **intent: Any) -> Iterator[Call]:
        """Reserve on entry, and settle however the block ends. `intent` is the rest of the reservation."""
        call = Call(tenant, {"estimate_usd": estimate_usd, **intent})
        self._run(self._flows.begin(call))
        try:
            yield call
        finally:
            self._run(self._flows.end(call))

    def close(self) -> None:
        """Send the settlements that an outage left owed. Raises `Unavailable` if some remain."""
        try:
            self._run(self._flows.close())
        finally:
            self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _run(self, flow: Flow) -> None:
        answer: Any = None
        with closing(flow), suppress(StopIteration):
            while True:
                step = flow.send(answer)
                try:
                    answer = time.sleep(step) if isinstance(step, float) else self._http.send(step)  # type: ignore[func-returns-value]
                except httpx2.RequestError as error:
                    answer = error


class AsyncClient(_Connection[httpx2.AsyncClient]):
    """`Client`, for asyncio."""

    _http_class = httpx2.AsyncClient

    @asynccontextmanager
    async def meter(self, tenant: str, *, estimate_usd: Amount, **intent: Any) -> AsyncIterator[Call]:
        call = Call(tenant, {"estimate_usd": estimate_usd, **intent})
        await self._run(self._flows.begin(call))
        try:
            yield call
        finally:
            await self._run(self._flows.end(call))

    async def aclose(self) -> None:
        try:
            await self._run(self._flows.close())
        finally:
            await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.aclose()

    async def _run(self, flow: Flow) -> None:
        answer: Any = None
        with closing(flow), suppress(StopIteration):
            while True:
                step = flow.send(answer)
                try:
                    answer = await (asyncio.sleep(step) if isinstance(step, float) else self._http.send(step))
                except httpx2.RequestError as error:
                    answer = error
