import pytest

from providers.simulators import SIMULATORS


@pytest.fixture
def simulate():
    """Start a simulator by provider name, for the length of the test."""
    started = []

    def start(provider):
        started.append(SIMULATORS[provider]().start())
        return started[-1]

    yield start
    for simulator in started:
        simulator.stop()
