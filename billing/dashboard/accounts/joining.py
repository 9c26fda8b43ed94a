"""Opening an invitation."""

from django.contrib import messages
from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache

from billing.dashboard.accounts.forms import NewPasswordForm
from billing.dashboard.accounts.signin import start_session
from billing.dashboard.forms import errors_on
from billing.services import invitations


@never_cache
def invitation(request: HttpRequest, secret: str) -> HttpResponse:
    """The link makes an account, but never opens one that exists: its sender may have seen it."""
    if not (invited := invitations.find(secret)):
        return render(request, "accounts/dead_link.html", status=410)
    known = invitations.account_of(invited)
    form = NewPasswordForm(User(username=invited.email), request.POST if request.method == "POST" else None)
    if known:
        form.fields.clear()
    if form.is_valid() and known in (None, request.user):
        with errors_on(form):
            member = invitations.accept(invited, user=known, password=form.cleaned_data.get("new_password1"))
            if not known:
                start_session(request, member.user)
            messages.success(request, f"You have joined {invited.tenant.name}.")
            return redirect("dashboard:overview", invited.tenant.slug)
    context = {"invitation": invited, "form": form, "must_sign_in": known not in (None, request.user)}
    return render(request, "accounts/invitation.html", context)
