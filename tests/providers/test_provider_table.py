from collections import defaultdict

import pytest

from providers.adapters import ADAPTERS
from scripts.provider_table import PAGE, RECORDED, rewritten
from tests.support.recordings import RECORDINGS


def test_the_provider_table_is_current():
    page = PAGE.read_text(encoding="utf-8")

    assert all(f"### `{name}`" in page for name in ADAPTERS), "Run: python -m scripts.provider_table"
    assert page == rewritten(page), "Run: python -m scripts.provider_table"


@pytest.mark.skipif(not RECORDINGS, reason="TOLLBOOK_RECORDINGS is not set")
def test_the_table_claims_recordings_for_just_the_metered_endpoints_that_have_them():
    recorded = defaultdict(set)
    for recording in RECORDINGS.values():
        adapter = ADAPTERS.get(recording["provider"])
        found = adapter and adapter.match(recording["method"], recording["path"].partition("?")[0])
        if found:
            # A poll, such as `batches.get`, carries the usage of the endpoint that it is named after.
            names = {found[0].endpoint, found[0].endpoint.partition(".")[0]}
            recorded[adapter.name] |= names & {route.endpoint for route in adapter.routes if route.metered}

    assert recorded == {provider: set(endpoints.split()) for provider, endpoints in RECORDED.items()}
