"""Load from wrk."""

import json
import subprocess
import tempfile
import urllib.request
from dataclasses import dataclass, field
from pathlib import Path

SCRIPT = """
local requests, turn = {}, 0
function init()
    local body = io.open("%(folder)s/body"):read("*a")
    for key in io.lines("%(folder)s/keys") do
        wrk.headers["Authorization"] = "Bearer " .. key
        table.insert(requests, wrk.format("POST", nil, nil, body))
    end
end
function request()
    turn = turn %% #requests + 1
    return requests[turn]
end
function done(summary, latency)
    local e = summary.errors
    print(summary.requests, summary.duration, e.connect + e.read + e.write + e.status + e.timeout,
          latency:percentile(50), latency:percentile(99))
end
"""


@dataclass
class Door:
    """Where and how to call a gateway for one kind of work."""

    urls: list[str]  # one for each listening port
    keys: list[str] = field(default_factory=lambda: ["mock"])
    model: str = "gpt-4o-mini"
    headers: dict[str, str] = field(default_factory=dict)
    prompt: str = "Say hello."
    stream: bool = False

    @property
    def body(self) -> bytes:
        turns = [self.prompt[start : start + 2000] for start in range(0, len(self.prompt), 2000)]
        body = {"model": self.model, "messages": [{"role": "user", "content": turn} for turn in turns]}
        streaming = {"stream": True, "stream_options": {"include_usage": True}} if self.stream else {}
        return json.dumps(body | streaming).encode()

    def read_one(self) -> bytes:
        """A whole answer, since wrk counts a broken one as a success."""
        headers = {
            "Authorization": f"Bearer {self.keys[0]}",
            "Content-Type": "application/json",
            **self.headers,
        }
        with urllib.request.urlopen(
            urllib.request.Request(self.urls[0], self.body, headers), timeout=120
        ) as reply:
            answer = reply.read()
        if b"completion_tokens" not in answer or (self.stream and b"[DONE]" not in answer):
            raise SystemExit(f"{self.urls[0]} gave an incomplete answer: {answer[-300:]!r}")
        return answer


@dataclass
class Result:
    requests: int
    per_second: float
    errors: int
    median_ms: float
    p99_ms: float


def load(door: Door, connections: int, seconds: int) -> Result:
    urls = door.urls[:connections]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "body").write_bytes(door.body)
        Path(folder, "keys").write_text("\n".join(door.keys))
        Path(folder, "script.lua").write_text(SCRIPT % {"folder": folder})
        headers = {"Content-Type": "application/json", **door.headers}
        command = ["wrk", "-t1", f"-c{connections // len(urls)}", f"-d{seconds}s", "--timeout=60s"]
        command += [
            f"--script={folder}/script.lua",
            *(f"--header={name}: {text}" for name, text in headers.items()),
        ]
        runs = [subprocess.Popen([*command, url], stdout=subprocess.PIPE, text=True) for url in urls]
        lines = [[float(word) for word in run.communicate()[0].splitlines()[-1].split()] for run in runs]
    requests, microseconds, errors, medians, p99s = zip(*lines, strict=True)
    per_second = sum(requests) / max(microseconds) * 1e6
    return Result(int(sum(requests)), per_second, int(sum(errors)), max(medians) / 1000, max(p99s) / 1000)
