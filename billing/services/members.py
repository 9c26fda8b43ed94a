"""The people who may sign in to a tenant's pages."""

from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.core.validators import validate_email
from django.db import transaction

from billing.models import AuditEvent, UnprovenAddress
from billing.services.editing import assign, edit, invalid, locked
from tenants.models import Membership, Tenant

MAX_EMAIL = 150  # it is the user's name too


@transaction.atomic
def add_member(tenant: Tenant, *, email: str, role: str, actor: str) -> Membership:
    """A person who is new here gets an account with no password yet."""
    locked(tenant)
    member = Membership(tenant=tenant, user=_person(email.strip().lower()))
    assign(member, {"role": role}, ["role"])
    if tenant.memberships.filter(user=member.user).exists():
        raise invalid("email", "This person is a member already. Change their role instead.", "unique")
    if UnprovenAddress.objects.filter(user=member.user).exists():
        raise invalid(
            "email",
            "Nobody has shown that this account belongs to this address. "
            "Send an invitation, or have them reset their password first.",
        )
    member.save()
    AuditEvent.record(actor, "member.add", member.user.email, tenant.pk, role=role)
    return member


@transaction.atomic
def change_role(member: Membership, *, role: str, actor: str, by_operator: bool) -> Membership:
    locked(member.tenant)
    member = locked(member)
    if changes := edit(member, {"role": role}, ["role"]):
        member.save()
        _check_an_owner_remains(member.tenant, by_operator)
        AuditEvent.record(actor, "member.update", member.user.email, member.tenant_id, **changes)
    return member


@transaction.atomic
def remove_member(member: Membership, *, actor: str, by_operator: bool) -> None:
    locked(member.tenant)
    if Membership.objects.filter(pk=member.pk).delete()[0]:
        _check_an_owner_remains(member.tenant, by_operator)
        AuditEvent.record(actor, "member.remove", member.user.email, member.tenant_id, role=member.role)


def _person(email: str) -> User:
    try:
        validate_email(email if len(email) <= MAX_EMAIL and email.isprintable() else "")
    except ValidationError:
        raise invalid("email", f"Give an email address of at most {MAX_EMAIL} characters.") from None
    known = User.objects.filter(email__iexact=email).order_by("id").first()
    return known or User.objects.get_or_create(username=email, defaults={"email": email, "password": "!"})[0]


def _check_an_owner_remains(tenant: Tenant, by_operator: bool) -> None:
    if not by_operator and not tenant.memberships.filter(role=Membership.Role.OWNER).exists():
        raise invalid("role", "This would leave no owner. Make someone else an owner first.")
