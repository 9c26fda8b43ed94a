from hypothesis import settings

pytest_plugins = [
    "tests.support.api",
    "tests.support.database",
    "tests.support.gateway",
    "tests.support.installation",
    "tests.support.pages",
    "tests.support.simulators",
]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
