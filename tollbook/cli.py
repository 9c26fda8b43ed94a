"""The `tollbook` command. Its verbs are management commands, spelled with hyphens."""

import contextlib
import gc
import os
import signal
import sys
import textwrap
from collections.abc import Iterator

import django
from django.conf import settings
from django.core import management
from django.core.exceptions import ImproperlyConfigured
from django.core.management import CommandError
from django.db import DatabaseError, InterfaceError, connections

lazy from tollbook import __version__
lazy from tollbook.database import explain
lazy from tollbook.local.postgres import Cluster

OUR_APPS = {"tollbook", "billing", "tenants", "providers"}
HELP = {"help", "--help", "-h"}
# These verbs need no data folder and no database.
STATELESS = {*HELP, "drill", "runner", "--version", "version"}
# These reach the database in their own way, or not at all. Every other verb borrows the private cluster.
SELF_SUFFICIENT = {"up", "serve", "worker", "beat", "simulate"}
SELF_SUFFICIENT |= {"check", "makemigrations", "spectacular", "collectstatic", "findstatic", "diffsettings"}
# These may be the first thing that is run in a new data folder.
FOUNDING = {"migrate", "restore", "operator_key"}
# How `--help` groups the verbs. Any other works on the books.
GROUPS = {
    "Run it": ["up", "serve", "worker", "beat", "migrate", "runner"],
    "Get in": ["operator_link", "operator_key", "password_link"],
    "Look after it": ["doctor", "verify", "backup", "restore", "rotate_key", "drill"],
}
UNLISTED = {"simulate"}  # only `up --demo` runs it
# Every verb takes these, but in its help they would bury its own.
DJANGOS_OPTIONS = {"--version", "--verbosity", "--settings", "--pythonpath", "--no-color", "--force-color"}


def main() -> None:
    verb, *arguments = sys.argv[1:] or ["help"]
    if verb in HELP and arguments:
        verb, arguments = arguments[0], ["--help"]
    verb = verb if verb.startswith("-") else verb.replace("-", "_")
    try:
        _run(verb, arguments)
    except (CommandError, ImproperlyConfigured) as error:
        sys.exit(str(error))
    except (DatabaseError, InterfaceError) as error:
        if not (explanation := explain(error)) or "--traceback" in arguments:
            raise
        sys.exit(explanation)
    except BrokenPipeError:  # as under `| head`
        os._exit(128 + signal.SIGPIPE)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def _run(verb: str, arguments: list[str]) -> None:
    stateless = verb in STATELESS or bool({"--help", "-h"} & set(arguments))
    _set_up(stateless)
    if verb in HELP:
        print(_overview())
    elif verb in ("--version", "version"):
        print(__version__)
    elif verb not in management.get_commands():
        raise CommandError(f"There is no verb {verb.replace('_', '-')!r}. `tollbook --help` lists them.")
    else:
        management.BaseCommand.suppressed_base_arguments = DJANGOS_OPTIONS
        borrows = settings.LOCAL_DATABASE and not stateless and verb not in SELF_SUFFICIENT
        with _private_cluster(may_create=verb in FOUNDING) if borrows else contextlib.nullcontext():
            management.execute_from_command_line(["tollbook", verb, *arguments])


def _set_up(stateless: bool) -> None:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "tollbook.settings")
    os.environ["_TOLLBOOK_STATELESS"] = "1" if stateless else ""
    gc.disable()  # what start-up loads lives for ever, so searching it for garbage only delays the verb
    try:
        django.setup()
    except OSError as error:
        raise CommandError(
            f"The data folder cannot be used: {error}. Set TOLLBOOK_DATA_DIR to a folder that you own."
        ) from error
    gc.freeze()
    gc.enable()
    del os.environ["_TOLLBOOK_STATELESS"]


@contextlib.contextmanager
def _private_cluster(may_create: bool) -> Iterator[None]:
    cluster = Cluster(settings.CLUSTER_DIR)
    if not may_create and not cluster.exists():
        raise CommandError(
            f"There is no installation in {settings.DATA_DIR}. "
            "Start one with `tollbook up`, or set TOLLBOOK_DATA_DIR or DATABASE_URL to reach yours."
        )
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # so that it is handed back
    cluster.create()
    with cluster.borrowed():
        try:
            yield
        finally:
            connections.close_all()


def _overview() -> str:
    ours = {name: app for name, app in management.get_commands().items() if app in OUR_APPS}
    others = sorted(ours.keys() - UNLISTED.union(*GROUPS.values()))
    lines = ["usage: tollbook VERB [OPTIONS]"]
    for title, names in {**GROUPS, "Work on the books": others}.items():
        lines += ["", f"{title}:"]
        for name in filter(ours.__contains__, names):
            summary = management.load_command_class(ours[name], name).help.strip().partition("\n")[0]
            verb, summary = f"  {name.replace('_', '-'):<16}", summary.partition(". ")[0].removesuffix(".")
            lines += textwrap.wrap(summary, 100, initial_indent=verb, subsequent_indent=" " * len(verb))
    lines += [
        "",
        "New here? `tollbook up --demo`, with TOLLBOOK_DATA_DIR set to a new folder, runs on simulated providers.",
        "`tollbook VERB --help` says more. Django's own commands work too, such as `check --deploy`.",
    ]
    return "\n".join(lines)
