from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from billing.api.fields import Credits, ModelBody, Moment, TenantSlug
from billing.api.paging import PageQuery
from billing.api.schema import documented, page_of
from billing.api.views import TenantView, View
from billing.jobs import control, shown
from billing.models import Job, JobPoll
from tenants.models import Scope


class JobSerializer(ModelBody):
    tenant = TenantSlug()
    upstream = serializers.CharField()
    hold = Credits()
    credits = Credits(allow_null=True, help_text="The charge, once the job has ended.")
    next_poll_at = Moment(allow_null=True, help_text="Null while a poll is under way, and after the last.")

    class Meta:
        model = Job
        exclude = [
            "kind",
            "handle",
            "quote",
            "manifest",
            "due_at",
            "lease_token",
            "refused_since",
            "output_seen",
        ]


class JobPollSerializer(ModelBody):
    class Meta:
        model = JobPoll
        fields = shown.POLL_FIELDS


class JobWithPolls(JobSerializer):
    polls = JobPollSerializer(many=True)


class TenantJobQuery(PageQuery):
    state = serializers.ChoiceField(Job.State.choices, required=False)
    upstream = serializers.CharField(required=False)
    job_id = serializers.CharField(required=False, help_text="The provider's id.")


class JobQuery(TenantJobQuery):
    tenant = TenantSlug(required=False)


class Jobs(View):
    @documented(page_of(JobSerializer), query=JobQuery)
    def get(self, request: Request) -> Response:
        """List every tenant's jobs, newest first."""
        query = self.query(JobQuery)
        return self.page(shown.jobs(**query), shown.summary, "-req_id", query=query)


class OneJob(View):
    @documented(JobWithPolls)
    def get(self, request: Request, req_id: str) -> Response:
        """Read any tenant's job, with its polls."""
        return Response(shown.with_polls(self.find(shown.jobs(), pk=req_id)))


class PollJob(View):
    @documented(JobSerializer, status=202)
    def post(self, request: Request, req_id: str) -> Response:
        """Poll a pending job now.

        The poller takes it at its next tick, and that uses an attempt. A pause of its upstream is lifted.
        """
        control.poll_now(self.find(shown.jobs(), pk=req_id), self.actor)
        return Response(shown.summary(self.find(shown.jobs(), pk=req_id)), 202)


class TenantJobs(TenantView):
    scopes = {"GET": Scope.READ}

    @documented(page_of(JobSerializer), query=TenantJobQuery)
    def get(self, request: Request, slug: str) -> Response:
        """List a tenant's jobs, newest first."""
        query = self.query(TenantJobQuery)
        return self.page(shown.jobs(tenant=self.tenant, **query), shown.summary, "-req_id", query=query)


class TenantJob(TenantView):
    scopes = {"GET": Scope.READ}

    @documented(JobWithPolls)
    def get(self, request: Request, slug: str, req_id: str) -> Response:
        """Read one of a tenant's jobs, with its polls."""
        return Response(shown.with_polls(self.find(shown.jobs(tenant=self.tenant), pk=req_id)))
