import asyncio

import pytest

from billing.book import batches


def commit_sizes(*waves):
    """The items of the first wave come at once. Those of each later one come apart, after the last answers."""
    sizes = []

    def commit(items):
        sizes.append(len(items))
        return items

    async def run():
        batcher = batches.Batcher(commit, 100)
        for wave, count in enumerate(waves):
            answers = []
            for item in range(count):
                answers.append(batcher.submit(item % 3, item))
                if wave:
                    await asyncio.sleep(0.001)
            assert await asyncio.gather(*answers) == list(range(count))

    asyncio.run(run())
    return sizes


@pytest.fixture
def endless_patience(monkeypatch):
    monkeypatch.setattr(batches, "MAX_GATHER_SECONDS", 3600)


def test_after_a_busy_commit_the_next_waits_for_nearly_as_many(endless_patience):
    assert commit_sizes(20, 18) == [20, 18]


def test_a_quiet_process_commits_at_once(endless_patience):
    assert commit_sizes(5, 1, 1) == [5, 1, 1]


def test_one_item_after_a_burst_is_not_left_waiting():
    assert commit_sizes(20, 1) == [20, 1]
