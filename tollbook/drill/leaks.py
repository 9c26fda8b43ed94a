"""Looks for the drill's keys and credentials wherever they must not be."""

import re
import subprocess
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import IO

import aiohttp
from django.core.management import CommandError

from tollbook.local.postgres import Cluster, program

CHUNK_BYTES = 2**22
OVERLAP_BYTES = 512
_LINK = re.compile(r'href="(/(?!static/)[^"?#]*)"')
_ID = re.compile(r"[^/]*\d[^/]*")


class Secrets:
    def __init__(self) -> None:
        self._names: dict[bytes, str] = {}
        self.found: list[str] = []

    def add(self, name: str, secret: str) -> None:
        self._names[secret.encode()] = name
        self._names[secret.encode().hex().encode()] = name  # as PostgreSQL writes bytes

    def look(self, place: str, text: bytes) -> None:
        self.found += [f"{name} is in {place}" for secret, name in self._names.items() if secret in text]

    def look_in_files(self, paths: Iterable[Path]) -> None:
        for path in paths:
            try:
                with path.open("rb") as file:
                    self._look_through(path.name, file)
            except FileNotFoundError, IsADirectoryError:  # the broker's messages come and go
                continue

    def look_in_database(self, cluster: Cluster) -> None:
        with subprocess.Popen([program("pg_dump"), cluster.url], stdout=subprocess.PIPE) as dump:
            assert dump.stdout
            self._look_through("the database", dump.stdout)
        if dump.returncode:
            raise CommandError("pg_dump could not read the drill's database. The lines above say why.")

    async def look_in_pages(self, url: str, sign_in_link: str, paths: list[str]) -> dict[str, int]:
        """Open these as an operator, and one of each kind of page that they lead to. Returns each status."""
        statuses, kinds = {}, {_ID.sub("", path) for path in paths}
        async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as browser:
            (await browser.get(sign_in_link, raise_for_status=True)).release()
            for path in paths:
                async with browser.get(url + path, allow_redirects=False) as reply:
                    self.look(f"the page {path}", page := await reply.read())
                    statuses[path] = reply.status
                for link in _LINK.findall(page.decode(errors="replace")):
                    if (
                        kind := _ID.sub("", re.sub("^/t/[^/]+", "/t", link))
                    ) not in kinds and "export" not in link:
                        kinds.add(kind)
                        paths.append(link)
        return statuses

    def _look_through(self, place: str, stream: IO[bytes]) -> None:
        text = b""
        for chunk in iter(partial(stream.read, CHUNK_BYTES), b""):
            self.look(place, text := text[-OVERLAP_BYTES:] + chunk)
