"""A private PostgreSQL cluster, reached only through a socket in a folder of its own."""

import os
import shutil
import subprocess
from pathlib import Path
from typing import Any
from urllib.parse import quote


class Cluster:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.url = f"postgresql://tollbook@{quote(str(folder), safe='')}/postgres"

    def create(self) -> None:
        self.folder.mkdir(parents=True, mode=0o700)
        if os.geteuid() == 0:
            shutil.chown(self.folder, "postgres")
        self._run("initdb", "--username=tollbook", "--auth=trust", "--encoding=UTF8", "--locale=C")

    def start(self) -> None:
        options = f"-c listen_addresses= -k {self.folder} -c autovacuum_naptime=5s -c jit=off"
        self._run("pg_ctl", "start", "--wait", "--log", str(self.folder / "log"), "--options", options)

    def stop(self) -> None:
        self._run("pg_ctl", "stop", "--mode=fast")

    def _run(self, program: str, *arguments: str) -> None:
        binary = max(Path("/usr/lib/postgresql").glob(f"*/bin/{program}"))
        user: dict[str, Any] = {"user": "postgres"} if os.geteuid() == 0 else {}
        subprocess.run(
            [binary, *arguments, "-D", self.folder], check=True, stdout=subprocess.DEVNULL, cwd="/", **user
        )
