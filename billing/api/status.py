"""The installation as a whole. Each area adds its own block to the two replies."""

from urllib.parse import urlsplit

from django.conf import settings
from django.db.models import Count, Min, Sum
from drf_spectacular.types import OpenApiTypes
from rest_framework.request import Request
from rest_framework.response import Response

from billing import reports
from billing.alerts import status as alerts
from billing.api.schema import documented
from billing.api.views import View
from billing.engines import health
from billing.jobs import control, store
from billing.models import Reservation
from billing.money import ZERO
from providers.adapters import ADAPTERS


class Status(View):
    @documented(OpenApiTypes.OBJECT)
    def get(self, request: Request) -> Response:
        """See what is pending or stuck."""
        holds = Reservation.objects.aggregate(
            open=Count("pk"), held=Sum("hold", default=ZERO), oldest_started_at=Min("started_at")
        )
        return Response(
            {
                "reservations": holds,
                **({"jobs": control.status()} if settings.JOBS_ENABLED else {}),
                "alerts": alerts.status(),
                "tasks": health.status(),
                **reports.attention().json(),
            }
        )


class Capabilities(View):
    @documented(OpenApiTypes.OBJECT)
    def get(self, request: Request) -> Response:
        """See what is turned on, and every host that Tollbook dials."""
        pricing = self.bearer.catalog.pricing
        hosts = {
            name: urlsplit(target.base_url or ADAPTERS[target.provider].base_url).netloc
            for name, target in pricing.upstreams.items()
        }
        return Response(
            {
                "public_url": settings.PUBLIC_URL,
                "price_snapshot": pricing.prices.snapshot.name,
                "max_request_bytes": settings.MAX_REQUEST_BYTES,
                "providers": {
                    name: sorted({route.endpoint for route in adapter.routes if route.metered})
                    for name, adapter in ADAPTERS.items()
                },
                "gateway": {"upstreams": hosts, "dials_out": sorted(set(hosts.values()))},
                "jobs": {
                    "enabled": settings.JOBS_ENABLED,
                    "poller": settings.JOBS_ENABLED,
                    "dials_out": store.dialled_hosts() if settings.JOBS_ENABLED else [],
                },
                "alerts": alerts.capabilities(),
                "email": {"enabled": bool(settings.MAIL_HOST), "dials_out": settings.MAIL_HOST.split()},
            }
        )
