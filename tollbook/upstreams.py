"""Upstreams from the environment variables in which providers' own SDKs look for a key."""

from collections.abc import Iterator

from providers.adapters import ADAPTERS
from providers.models import Upstream
from tollbook import environment as env


def adopt_provider_keys() -> Iterator[str]:
    """Add an upstream, named after its provider, for each key that is set. Yields what was done.

    An upstream that exists or was retired is the operator's own decision, and is left as it is.
    """
    for name, adapter in ADAPTERS.items():
        variable = adapter.credential_variable
        credential = env.text(variable) if variable else ""
        # A shell that is set up to call Tollbook has one of our keys there.
        if not credential or credential.startswith("tb_") or not adapter.base_url:
            continue
        known = Upstream.objects.filter(name=name).order_by("-id").first()
        if not known:
            upstream = Upstream(name=name, provider=name)
            upstream.credential = credential
            upstream.save()
            yield f"Added the upstream `{name}` with the key in {variable}."
        elif not known.retired_at and known.credential != credential:
            yield f"{variable} is not used: the upstream `{name}` has another key. Change it in /admin/."
