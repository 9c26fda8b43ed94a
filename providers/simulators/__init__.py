"""Stand-in providers for the demo, the drill and the tests, by provider name."""

from providers.simulators.base import Simulator

SIMULATORS: dict[str, type[Simulator]] = {}
