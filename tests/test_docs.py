"""The README and docs/ are true: their blocks run, their commands exist and their links lead somewhere.

A page's `sh`, `console` and `python` blocks run in order, in an empty folder, and keep their variables. All pages
share one demo, which stands at http://127.0.0.1:8000 and has the tenant `acme`, an upstream named after each
provider, and keys in OPERATOR_KEY, TENANT_KEY and METER_KEY. A `json` block must parse.

For a block that cannot run, put `<!-- not run: the reason -->` on the line before it.
"""

import argparse
import json
import os
import re
import shlex
import socket
import subprocess
import sys
from importlib.util import find_spec
from urllib.parse import urlsplit

import pytest
from django.core.management import get_commands, load_command_class

from providers.models import Upstream
from tests.support.books import TenantFactory, key_for
from tests.support.installation import PATIENCE_SECONDS, ROOT, Installation, chat
from tests.support.markdown import PAGES, anchors, blocks, links, prose

ADDRESS = "127.0.0.1:8000"
# Whatever host a page names, curl reaches only the demo.
SHELL = """
set -aeuo pipefail
python() {{ {python} "$@"; }}
tollbook() {{ python -m tollbook "$@"; }}
curl() {{ command curl -sS --fail-with-body --noproxy '*' --connect-to ::{address} "$@"; }}
{code}
env -0 > {variables}
"""

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def demo(tmp_path_factory, django_db_blocker):
    folder = tmp_path_factory.mktemp("docs")
    demo = Installation(folder / "data", folder / "log", no_proxy="*")
    try:
        demo.url = demo.listen("up", "--demo").url
        with django_db_blocker.unblock(), demo.entered():
            for simulated in {upstream.provider: upstream for upstream in Upstream.objects.all()}.values():
                simulated.pk, simulated.name = None, simulated.provider
                simulated.save()
            acme = TenantFactory(slug="acme", credits=10_000)
            demo.given = {
                "TOLLBOOK_URL": demo.url,
                "OPERATOR_KEY": key_for(None, scopes=["operator"]),
                "TENANT_KEY": key_for(acme),
                "METER_KEY": key_for(acme, scopes=["meter"]),
            }
        chat(demo.url, demo.given["TENANT_KEY"]).raise_for_status()
        yield demo
    finally:
        demo.close()


@pytest.fixture
def only_loopback(monkeypatch):
    resolve = socket.getaddrinfo

    def guarded(host, *arguments, **options):
        assert host in ("127.0.0.1", b"127.0.0.1"), f"A snippet would dial {host}."
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)


def run_shell(code, address, variables, file):
    """Returns the variables and functions that it leaves."""
    script = SHELL.format(python=shlex.quote(sys.executable), address=address, code=code, variables=file)
    done = subprocess.run(
        ["bash", "-c", script],
        env=variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=PATIENCE_SECONDS,
    )
    assert done.returncode == 0, f"{code}\n{done.stdout[-2000:]}\n{done.stderr[-2000:]}"
    return dict(entry.split("=", 1) for entry in file.read_text().split("\0") if entry)


@every_page
@pytest.mark.timeout(300)
def test_its_blocks_run(page, demo, only_loopback, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    variables, namespace = demo.variables | demo.given, {"__name__": "__main__", **demo.given}
    address = urlsplit(demo.url).netloc

    for language, code, runs in blocks(page):
        code = code.replace(ADDRESS, address)
        if runs and language == "sh":
            variables = run_shell(code, address, variables, tmp_path / ".variables")
        elif runs and language == "python":
            with monkeypatch.context() as patch:
                patch.setattr(os, "environ", variables)
                exec(compile(code, page.name, "exec"), namespace)
        elif runs and language == "json":
            json.loads(code)

    assert '"level": "error"' not in demo.log.read_text()


def options_of(parser):
    for action in parser._actions:
        yield from action.option_strings
        if isinstance(action, argparse._SubParsersAction):
            for subparser in action.choices.values():
                yield from options_of(subparser)


@every_page
def test_the_commands_that_it_names_exist(page):
    shell = [block.code.replace("\\\n", " ") for block in blocks(page) if block.language == "sh"]
    text = "\n".join([*shell, *re.findall(r"`([^`]+)`", prose(page))])

    for verb, rest in re.findall(r"\btollbook ([a-z][a-z-]*)([^\n|;)#]*)", text):
        name = verb.replace("-", "_")
        assert name in get_commands(), f"tollbook {verb}"
        parser = load_command_class(get_commands()[name], name).create_parser("tollbook", name)
        assert set(re.findall(r" (--?[a-z][\w-]*)", rest)) <= set(options_of(parser)), f"{verb}{rest}"
    for module in re.findall(r"python -m ([\w.]+\w)", text):
        assert find_spec(module), module
    for script in re.findall(r"(?<![\w/])scripts/[\w.-]+", text):
        assert (ROOT / script).exists()


@every_page
def test_its_links_lead_somewhere(page):
    def leads_somewhere(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in links(page) if not leads_somewhere(link)] == []
