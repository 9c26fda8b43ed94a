"""Ids for money operations. Each is minted before the first try, so that a repeat can be recognised."""

import hashlib
import os
import time


def new_id(prefix: str = "req") -> str:
    # Time comes first, so that new ids land together at the end of an index.
    return f"{prefix}_{time.time_ns() // 1_000_000:011x}{os.urandom(9).hex()}"


def keyed_id(prefix: str, tenant_id: int, idempotency_key: str) -> str:
    """The same id for every repeat of a tenant's Idempotency-Key."""
    return f"{prefix}_{fingerprint(f'{tenant_id}:{idempotency_key}'.encode(errors='backslashreplace'))}"


def fingerprint(body: bytes) -> str:
    return hashlib.sha256(body).hexdigest()[:32]
