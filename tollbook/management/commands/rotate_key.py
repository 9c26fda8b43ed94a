import getpass
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandError

from billing.models import AuditEvent
from tollbook import encryption
from tollbook.local.secrets import KeyFile, new_secret


class Command(BaseCommand):
    help = (
        "Encrypt the stored credentials under a new key. It makes one in the data folder or, "
        "where TOLLBOOK_ENCRYPTION_KEYS is set, takes the first one there."
    )
    requires_system_checks = []

    def handle(self, **options: Any) -> None:
        if lost := encryption.unreadable():
            raise CommandError(
                f"No key here decrypts: {', '.join(lost)}. Nothing was changed. "
                "Put the old key back, or enter those secrets again."
            )
        if isinstance(settings.ENCRYPTION_KEYS, KeyFile):
            settings.ENCRYPTION_KEYS.put_first([new_secret()])
        count = encryption.encrypt_again()
        AuditEvent.record(f"cli:{getpass.getuser()}", "encryption_key.rotate", "installation", secrets=count)
        self.stdout.write(f"Secrets now under the newest key: {count:,}. The older keys open none of them.")
