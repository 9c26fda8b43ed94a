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
        adapter = ADAPTERS[recording["provider"]]
        path = recording["path"].partition("?")[0]
        # A job's usage comes in its poll, whose path is that of its submit and an id.
        found = adapter.match("POST", path if recording["method"] == "POST" else path.rpartition("/")[0])
        if found and found[0].metered:
            recorded[adapter.name].add(found[0].endpoint)

    assert recorded == {provider: set(endpoints.split()) for provider, endpoints in RECORDED.items()}
