"""The `tollbook` command. Its verbs are management commands, spelled with hyphens."""

import os
import sys


def main() -> None:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "tollbook.settings")
    from django.core.management import execute_from_command_line

    verb = [word if word.startswith("-") else word.replace("-", "_") for word in sys.argv[1:2]]
    execute_from_command_line(["tollbook", *verb, *sys.argv[2:]])
