"""Provider credentials and signing secrets at rest."""

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from django.conf import settings


def _cipher() -> MultiFernet:
    return MultiFernet([Fernet(key) for key in settings.ENCRYPTION_KEYS])


def encrypt(credential: str) -> str:
    return _cipher().encrypt(credential.encode()).decode()


def decrypt(token: str) -> str:
    return _cipher().decrypt(token.encode()).decode()


def readable(token: str) -> bool:
    try:
        decrypt(token)
    except InvalidToken:
        return False
    return True
