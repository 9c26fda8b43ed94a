"""The other gateways, each with two workers, no database and no metering, on loopback only."""

import json
import os
import secrets
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import platformdirs

from benchmarks.harness import answers, free_port, running, wait_until
from benchmarks.load import Door

KINDS = ("plain", "stream", "agent")
INSTALLED = Path(os.environ.get("TOLLBOOK_PEERS_DIR") or platformdirs.user_cache_path("tollbook") / "peers")

Peer = Callable[[str], Door]  # from a kind of reply

# Portkey has no option for the address that it listens on.
LOOPBACK = """
const server = require("net").Server.prototype, original = server.listen;
server.listen = function (port, _, ready) { return original.call(this, port, "127.0.0.1", ready); };
"""

TENSORZERO = """
import signal, tensorzero
gateway = tensorzero._start_http_gateway(
    config_file="tensorzero.toml", clickhouse_url=None, postgres_url=None, valkey_url=None, async_setup=False
)
print("URL", gateway.base_url, flush=True)
signal.pause()
"""


def portkey(stack: ExitStack, folder: Path, provider: str) -> Peer:
    home = INSTALLED / "portkey"
    if not (home / "node_modules").exists():
        home.mkdir(parents=True, exist_ok=True)
        package = {
            "dependencies": {"@portkey-ai/gateway": "1.15.2"},
            "overrides": {"@hono/node-server": "1.13.8"},
        }
        (home / "package.json").write_text(json.dumps(package))
        subprocess.run(["npm", "install", "--ignore-scripts", "--silent"], cwd=home, check=True)
    (folder / "loopback.cjs").write_text(LOOPBACK)
    server = home / "node_modules/@portkey-ai/gateway/build/start-server.js"
    urls = []
    for port in free_port(), free_port():
        command = ["node", "-r", "./loopback.cjs", server, "--headless", f"--port={port}"]
        _start(stack, folder, f"portkey-{port}", command, NODE_ENV="production")
        urls.append(f"http://127.0.0.1:{port}")
    wait_until(lambda: all(map(answers, urls)), "Portkey")
    return lambda kind: Door(
        [f"{url}/v1/chat/completions" for url in urls],
        headers={"x-portkey-provider": "openai", "x-portkey-custom-host": f"{provider}/{kind}/v1"},
    )


def litellm(stack: ExitStack, folder: Path, provider: str) -> Peer:
    programs = _python_with("litellm", "litellm[proxy]==1.108.22", "python3.14")  # it refuses 3.15
    models = [
        {
            "model_name": kind,
            "litellm_params": {"model": "openai/gpt-4o-mini", "api_base": f"{provider}/{kind}/v1"},
        }
        for kind in KINDS
    ]
    config = {"model_list": models, "litellm_settings": {"disable_hf_tokenizer_download": True}}
    (folder / "litellm.yaml").write_text(json.dumps(config))
    port, key = free_port(), f"sk-{secrets.token_hex(24)}"
    local = (
        "MODEL_COST_MAP",
        "ANTHROPIC_BETA_HEADERS",
        "AUTOROUTER_PRESETS",
        "BLOG_POSTS",
        "POLICY_TEMPLATES",
    )
    options = ["--config=litellm.yaml", "--host=127.0.0.1", f"--port={port}", "--num_workers=2"]
    log = _start(
        stack,
        folder,
        "litellm",
        [programs / "litellm", *options, "--timeout_worker_healthcheck=120"],
        LITELLM_MASTER_KEY=key,
        LITELLM_MODE="PRODUCTION",
        LITELLM_TELEMETRY_DISABLED="true",
        OPENAI_API_KEY="mock",
        **{f"LITELLM_LOCAL_{name}": "True" for name in local},
    )
    wait_until(lambda: log.read_text().count("startup complete") >= 2, "LiteLLM")
    return lambda kind: Door([f"http://127.0.0.1:{port}/v1/chat/completions"], [key], model=kind)


def tensorzero(stack: ExitStack, folder: Path, provider: str) -> Peer:
    programs = _python_with("tensorzero", "tensorzero==2026.6.0")
    config = "gateway = { disable_pseudonymous_usage_analytics = true, observability.enabled = false }\n"
    for kind in KINDS:
        config += (
            f'[models.{kind}]\nrouting = ["mock"]\nproviders.mock = {{ type = "openai", model_name = "gpt-4o-mini", '
            f'api_base = "{provider}/{kind}/v1", api_key_location = "none" }}\n'
        )
    (folder / "tensorzero.toml").write_text(config)
    settings = {"TENSORZERO_DISABLE_PSEUDONYMOUS_USAGE_ANALYTICS": "1", "TOKIO_WORKER_THREADS": "1"}
    logs = [
        _start(stack, folder, f"tensorzero-{n}", [programs / "python", "-c", TENSORZERO], **settings)
        for n in "12"
    ]
    wait_until(lambda: all("URL " in log.read_text() for log in logs), "TensorZero")
    urls = [log.read_text().partition("URL ")[2].split()[0].rstrip("/") + "/chat/completions" for log in logs]
    return lambda kind: Door(urls, model=f"tensorzero::model_name::{kind}")


PEERS = {"Portkey": portkey, "LiteLLM": litellm, "TensorZero": tensorzero}


def _python_with(name: str, requirement: str, python: str = sys.executable) -> Path:
    home = INSTALLED / name
    if not home.exists():
        subprocess.run([python, "-m", "venv", home], check=True)
        subprocess.run([home / "bin/pip", "install", "--quiet", requirement], check=True)
    return home / "bin"


def _start(stack: ExitStack, folder: Path, name: str, command: list[object], **settings: str) -> Path:
    # A bare environment, so that a peer finds no real key and no proxy.
    log, environment = folder / f"{name}.log", {"PATH": os.environ["PATH"], "HOME": str(folder), **settings}
    stack.enter_context(running(command, log, cwd=folder, env=environment))
    return log
