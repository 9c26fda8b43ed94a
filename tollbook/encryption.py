"""Everything that is stored encrypted, which is every column named `encrypted_*`."""

from collections.abc import Iterator

from cryptography.fernet import InvalidToken
from django.apps import apps
from django.db.models import Model

from providers import credentials


def _secrets() -> Iterator[tuple[Model, str, str | None]]:
    """Each row and column, with its text if a key opens it."""
    for model in apps.get_models():
        for column in [field.name for field in model._meta.fields if field.name.startswith("encrypted_")]:
            for row in model._base_manager.filter(**{f"{column}__gt": ""}):
                try:
                    yield row, column, credentials.decrypt(getattr(row, column))
                except InvalidToken:
                    yield row, column, None


def unreadable() -> list[str]:
    """What none of this process's keys opens, leaving out what is retired."""
    return [
        f"{row._meta.verbose_name} {row}"
        for row, _, text in _secrets()
        if text is None and not getattr(row, "retired_at", None)
    ]


def encrypt_again() -> int:
    """Put all that can be read under the first key. Returns how many secrets that was."""
    count = 0
    for row, column, text in _secrets():
        if text is not None:
            # A secret that someone has changed meanwhile is under the first key already.
            unchanged = type(row)._base_manager.filter(pk=row.pk, **{column: getattr(row, column)})
            count += unchanged.update(**{column: credentials.encrypt(text)})
    return count
