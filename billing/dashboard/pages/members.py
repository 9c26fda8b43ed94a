from django.contrib import messages
from django.core.exceptions import ValidationError
from django.core.paginator import Paginator
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone
from django.views.decorators.http import require_POST

from billing.dashboard.access import TenantRequest, owner_page
from billing.dashboard.accounts import links, throttle
from billing.dashboard.forms import InvitationForm, errors_on
from billing.services import invitations
from billing.services import members as service
from tenants.models import Tenant

MAILS_PER_WINDOW = (
    30  # past this the link is shown instead, so that nobody can send spam in the operator's name
)


@owner_page
def members(request: TenantRequest, tenant: Tenant) -> HttpResponse:
    form, link = InvitationForm(request.POST or None), ""
    if form.is_valid():
        with errors_on(form):
            invitation, secret = invitations.invite(tenant, **form.cleaned_data, **request.access.authority)
            link = links.public_url("invitation", secret)
            subject, context = f"Join {tenant.name} on Tollbook", {"invitation": invitation, "link": link}
            may_mail = throttle.admit(request, "invitation", tenant.slug, MAILS_PER_WINDOW)
            if may_mail and links.mail(invitation.email, subject, "accounts/invitation.txt", **context):
                invitations.vouch_for(invitation)
                messages.success(request, f"An invitation is on its way to {invitation.email}.")
                return redirect(request.path)
    people = tenant.memberships.select_related("user").order_by("role", "user__username")
    page = {
        "form": InvitationForm() if link else form,
        "link": link,
        "invited": link and form.cleaned_data["email"],
        "page": Paginator(people, 50).get_page(request.GET.get("page")),
        "invitations": tenant.invitations.all(),
        "now": timezone.now(),
    }
    return render(request, "dashboard/members.html", page)


@owner_page
@require_POST
def change_member(request: TenantRequest, tenant: Tenant, member_id: int) -> HttpResponse:
    member = get_object_or_404(tenant.memberships, pk=member_id)
    try:
        if "remove" in request.POST:
            service.remove_member(member, **request.access.authority)
            messages.success(request, f"{member.user.username} is no longer a member.")
        else:
            member = service.change_role(
                member, role=request.POST.get("role", ""), **request.access.authority
            )
            messages.success(request, f"The role of {member.user.username} is now {member.role}.")
    except ValidationError as error:
        messages.error(request, " ".join(error.messages))
    else:
        if member.user == request.user:
            return redirect("home")  # this page may no longer be theirs
    return redirect("dashboard:members", tenant.slug)


@owner_page
@require_POST
def withdraw_invitation(request: TenantRequest, tenant: Tenant, invitation_id: int) -> HttpResponse:
    invitation = get_object_or_404(tenant.invitations, pk=invitation_id)
    invitations.withdraw(invitation, actor=request.access.actor)
    messages.success(request, f"The link for {invitation.email} no longer works.")
    return redirect("dashboard:members", tenant.slug)
