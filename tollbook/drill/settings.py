"""The usual settings, for the processes of a drill."""

import sys

from tollbook import settings as usual
from tollbook.settings import *  # noqa: F403

INSTALLED_APPS = [*usual.INSTALLED_APPS, "tollbook.drill.patches.Patches"]
TICKS = usual.TICKS | {"billing.tasks.reap_reservations": 0.5}
# By its verb, the link tells the gateway's connections from the others.
usual.DATABASES["default"]["OPTIONS"]["application_name"] = sys.argv[1]
