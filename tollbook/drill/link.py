"""A proxy in front of PostgreSQL that can go silent, refuse, or cut one connection at a chosen commit."""

import asyncio
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import quote

SOCKET = ".s.PGSQL.5432"
CHUNK_BYTES = 2**18
OVERLAP_BYTES = 32  # so that a word which two chunks share is still found


@dataclass
class Cut:
    """At the commit of a transaction that mentions `mark`."""

    mark: bytes
    spared: int  # so many such commits pass first
    committed: bool  # whether the server gets the commit. The client never hears.
    made: bool = False


class Link:
    def __init__(self, folder: Path, cluster_folder: Path) -> None:
        folder.mkdir(mode=0o700)  # the server trusts whoever reaches it
        # By way of an open folder, a socket's path is short enough wherever the drill runs.
        self._folders = [os.open(path, os.O_RDONLY) for path in (folder, cluster_folder)]
        self._here, self._there = (f"/proc/{os.getpid()}/fd/{number}" for number in self._folders)
        self.url = f"postgresql://tollbook@{quote(self._here, safe='')}:5432/postgres"
        self.passes_gateway, self.passes_others = asyncio.Event(), asyncio.Event()
        self.passes_gateway.set()
        self.passes_others.set()
        self.refusing = False
        self.cut: Cut | None = None
        self._clients: set[asyncio.StreamWriter] = set()

    async def __aenter__(self) -> Self:
        self._server = await asyncio.start_unix_server(self._serve, f"{self._here}/{SOCKET}")
        return self

    async def __aexit__(self, *_: object) -> None:
        self._server.close()
        self.sever()
        for number in self._folders:
            os.close(number)

    def sever(self) -> None:
        for client in self._clients:
            client.close()

    async def _serve(self, client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        self._clients.add(to_client)
        try:
            with suppress(OSError):
                if (greeting := await client.read(CHUNK_BYTES)) and not self.refusing:
                    await self._relay(greeting, client, to_client)
        finally:
            self._clients.discard(to_client)
            to_client.close()

    async def _relay(
        self, data: bytes, client: asyncio.StreamReader, to_client: asyncio.StreamWriter
    ) -> None:
        is_gateway = b"application_name\0serve\0" in data
        passes = self.passes_gateway if is_gateway else self.passes_others
        server, to_server = await asyncio.open_unix_connection(f"{self._there}/{SOCKET}")
        answers = asyncio.create_task(_pass_on(server, to_client, passes))
        mentioned, recent = None, b""
        try:
            while data:
                await passes.wait()
                if (cut := self.cut) and not cut.made:
                    recent = recent[-OVERLAP_BYTES:] + data
                    mentioned = cut if cut.mark in recent else mentioned
                    if mentioned is cut and b"COMMIT" in recent:
                        mentioned, recent, cut.spared = None, b"", cut.spared - 1
                        if cut.spared < 0:
                            cut.made = True
                            answers.cancel()
                            to_server.write(data if cut.committed else b"")
                            return
                to_server.write(data)
                await to_server.drain()
                data = await client.read(CHUNK_BYTES)
        finally:
            answers.cancel()
            to_server.close()


async def _pass_on(source: asyncio.StreamReader, sink: asyncio.StreamWriter, passes: asyncio.Event) -> None:
    with suppress(OSError):
        while data := await source.read(CHUNK_BYTES):
            await passes.wait()
            if sink.is_closing():
                break
            sink.write(data)
            await sink.drain()
    sink.close()
