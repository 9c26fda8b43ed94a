import json
import logging
import re
import runpy

import pytest
from django.core.exceptions import ImproperlyConfigured

from providers.adapters import ADAPTERS
from tests.support.installation import ROOT
from tollbook import environment as env
from tollbook.logs import JsonFormatter, request_id


@pytest.fixture
def settings_under(monkeypatch):
    def load(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return runpy.run_path(ROOT / "tollbook/settings.py")

    return load


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("TOLLBOOK_PUBLIC_URL", "books.example.com"),
        ("TOLLBOOK_PUBLIC_URL", "https://example.com/books"),
        ("TOLLBOOK_PUBLIC_URL", "https://example.com:port"),
        ("TOLLBOOK_MAX_REQUEST_BYTES", "-1"),
        ("TOLLBOOK_REQUEST_READ_SECONDS", "nan"),
        ("TOLLBOOK_JOBS", "maybe"),
        ("TOLLBOOK_ENCRYPTION_KEYS", "hunter2"),
        ("TOLLBOOK_EMAIL_URL", "smtp://ana:hunter2@mail.example.com"),
        ("DATABASE_URL", "mysql://ana:hunter2@db/books"),
        ("DATABASE_URL", "postgresql://ana:hunter2/x@db/books"),
        ("CELERY_BROKER_URL", "hunter2"),
    ],
)
def test_a_bad_value_is_refused_by_name_without_showing_a_secret(settings_under, name, value):
    with pytest.raises(ImproperlyConfigured, match=name) as refusal:
        settings_under(**{name: value})

    assert "hunter2" not in str(refusal.value)


def test_hosts_and_origins_follow_the_public_url(settings_under):
    found = settings_under(TOLLBOOK_PUBLIC_URL="https://Books.Example.com:443/")

    assert found["CSRF_TRUSTED_ORIGINS"] == [found["PUBLIC_URL"]] == ["https://books.example.com"]
    assert found["ALLOWED_HOSTS"] == ["books.example.com", "localhost", "127.0.0.1", "[::1]"]


def test_a_mail_password_is_decoded_and_sent_only_over_tls(settings_under):
    found = settings_under(TOLLBOOK_EMAIL_URL="smtp://ana%40example.com:p%2Fss@mail.example.com:2525")

    options = found["MAILERS"]["default"]["OPTIONS"]
    assert [options[name] for name in ("port", "password", "use_tls")] == [2525, "p/ss", True]
    assert found["DEFAULT_FROM_EMAIL"] == "ana@example.com"


def test_the_variables_that_are_read_are_those_documented_with_their_defaults(settings_under, monkeypatch):
    read, defaults = set(), {}
    monkeypatch.setattr(env, "text", lambda name, text=env.text: read.add(name) or text(name))
    monkeypatch.setattr(env, "number", lambda name, default, **_: defaults.setdefault(name, default))
    monkeypatch.setattr(env, "choice", lambda name, default, *_: defaults.setdefault(name, default))
    settings_under(TOLLBOOK_PUBLIC_URL="https://books.example.com")
    page = (ROOT / "docs/configuration.md").read_text()
    documented = dict(re.findall(r"^\| `([A-Z_]+)` \| `?(.*?)`? \|", page, re.MULTILINE))

    assert documented.keys() == {*read, *defaults} - {"_TOLLBOOK_STATELESS"}
    assert {name: type(default)(documented[name]) for name, default in defaults.items()} == defaults
    adopted = {adapter.credential_variable for adapter in ADAPTERS.values() if adapter.base_url} - {""}
    assert set(re.findall(r"`([A-Z_]+)`", page.partition("## Provider keys")[2])) == adopted


def test_pages_allow_no_inline_code_and_carry_a_request_id(database, client):
    reply = client.get("/nowhere")

    assert "default-src 'self'" in reply["content-security-policy"]
    assert "unsafe" not in reply["content-security-policy"]
    assert reply["x-tollbook-request-id"] != client.get("/nowhere")["x-tollbook-request-id"]


def test_a_log_line_is_one_json_object_with_the_request_id():
    record = logging.makeLogRecord({"msg": "two\nlines %s", "args": ("\ud800",), "adopted": 3})
    token = request_id.set("web_1")

    line = JsonFormatter().format(record)

    request_id.reset(token)
    assert line.isascii() and "\n" not in line
    assert (
        json.loads(line).items() >= {"req_id": "web_1", "message": "two\nlines \ud800", "adopted": 3}.items()
    )
