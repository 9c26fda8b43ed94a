from typing import Any

from django import forms
from django.contrib.auth import authenticate
from django.contrib.auth.forms import SetPasswordForm
from django.contrib.auth.models import User
from django.http import HttpRequest
from django.utils import timezone

from billing.dashboard.access import is_operator, open_memberships
from billing.dashboard.accounts import throttle
from billing.dashboard.accounts.links import find_user
from billing.models import Invitation

TOO_MANY_TRIES = "There have been too many tries. Wait 15 minutes, or reset the password."


class SignInForm(forms.Form):
    username = forms.CharField(
        label="Email or user name",
        max_length=254,
        widget=forms.TextInput({"autofocus": True, "autocomplete": "username", "autocapitalize": "none"}),
    )
    password = forms.CharField(strip=False, widget=forms.PasswordInput({"autocomplete": "current-password"}))

    user: User

    def __init__(self, request: HttpRequest) -> None:
        super().__init__(request.POST if request.method == "POST" else None)
        self.request = request

    def clean(self) -> None:
        if self.errors:
            return
        known = find_user(self.cleaned_data["username"])
        name = known.username if known else self.cleaned_data["username"]
        if not throttle.admit(self.request, "password", name):
            raise forms.ValidationError(TOO_MANY_TRIES)
        user = authenticate(self.request, username=name, password=self.cleaned_data["password"])
        if not isinstance(user, User):
            raise forms.ValidationError("That name and password do not match. Check both and try again.")
        throttle.forgive(self.request, "password", name)
        invitations = Invitation.objects.filter(email__iexact=user.email, expires_at__gt=timezone.now())
        if not (is_operator(user) or open_memberships(user).exists() or invitations.exists()):
            raise forms.ValidationError("This account is a member of no open tenant. Ask for an invitation.")
        self.user = user


class CodeForm(forms.Form):
    code = forms.RegexField(
        r"^[0-9]{3} ?[0-9]{3}$",
        label="Code",
        error_messages={"invalid": "Enter the six digits that the app shows."},
        widget=forms.TextInput({"autofocus": True, "autocomplete": "one-time-code", "inputmode": "numeric"}),
    )


class ResetForm(forms.Form):
    email = forms.EmailField(widget=forms.EmailInput({"autofocus": True, "autocomplete": "email"}))


class NewPasswordForm(SetPasswordForm):
    def __init__(self, user: User, *arguments: Any, **options: Any) -> None:
        super().__init__(user, *arguments, **options)
        self.fields["new_password1"].help_text = "At least 10 characters, and not a common password."
        self.fields["new_password2"].label = "New password, again"
        self.fields["new_password2"].help_text = ""


class ChangePasswordForm(NewPasswordForm):
    old_password = forms.CharField(
        label="Current password",
        strip=False,
        widget=forms.PasswordInput({"autocomplete": "current-password"}),
    )
    field_order = ["old_password"]

    def __init__(self, request: Any) -> None:
        super().__init__(request.user, request.POST if request.method == "POST" else None)
        self.request = request

    def clean_old_password(self) -> None:
        name = self.user.get_username()
        if not throttle.admit(self.request, "password", name):
            raise forms.ValidationError(TOO_MANY_TRIES)
        if not self.user.check_password(self.cleaned_data["old_password"]):
            raise forms.ValidationError("That is not the current password.")
        throttle.forgive(self.request, "password", name)
