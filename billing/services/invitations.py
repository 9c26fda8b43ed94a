"""Invitations: a link that lets its holder join a tenant under one address."""

import secrets
from datetime import timedelta

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from billing.models import AuditEvent, Invitation, UnprovenAddress
from billing.services.editing import assign, invalid, locked
from tenants.models import Membership, Tenant, digest

LIFE = timedelta(days=7)
MAX_OPEN = 200


@transaction.atomic
def invite(tenant: Tenant, *, email: str, role: str, actor: str, by_operator: bool) -> tuple[Invitation, str]:
    """The invitation and its secret, which is kept nowhere. It replaces an earlier one to the same address."""
    locked(tenant)
    secret = secrets.token_urlsafe(32)
    invitation = Invitation(
        tenant=tenant, digest=digest(secret), expires_at=timezone.now() + LIFE, vouched=by_operator
    )
    assign(invitation, {"email": email.strip().lower(), "role": role}, ["email", "role"])
    if tenant.memberships.filter(user__email__iexact=invitation.email).exists():
        raise invalid("email", "This person is a member already. Change their role instead.", "unique")
    tenant.invitations.filter(email=invitation.email).delete()
    if tenant.invitations.count() >= MAX_OPEN:
        raise invalid("email", f"There are {MAX_OPEN} open invitations. Withdraw some first.")
    invitation.save()
    AuditEvent.record(actor, "invitation.create", invitation.email, tenant.pk, role=role)
    return invitation, secret


def vouch_for(invitation: Invitation) -> None:
    """Its link was mailed and shown to nobody, so whoever opens it reads that address's mail."""
    Invitation.objects.filter(pk=invitation.pk).update(vouched=True)


@transaction.atomic
def withdraw(invitation: Invitation, *, actor: str) -> None:
    if Invitation.objects.filter(pk=invitation.pk).delete()[0]:
        AuditEvent.record(actor, "invitation.withdraw", invitation.email, invitation.tenant_id)


def find(secret: str) -> Invitation | None:
    unexpired = Invitation.objects.filter(digest=digest(secret), expires_at__gt=timezone.now())
    return unexpired.exclude(tenant__state=Tenant.State.CLOSED).select_related("tenant").first()


def account_of(invitation: Invitation) -> User | None:
    address = invitation.email
    return User.objects.filter(Q(email__iexact=address) | Q(username__iexact=address)).order_by("pk").first()


@transaction.atomic
def accept(invitation: Invitation, *, user: User | None, password: str | None) -> Membership:
    """Join as a person who has signed in, or else as a new one with this password."""
    if not Invitation.objects.filter(pk=invitation.pk).delete()[0] or account_of(invitation) != user:
        raise invalid("id", "This invitation has just been used or withdrawn. Reload the page.")
    if user is None:
        user = User.objects.create_user(invitation.email, invitation.email, password)
        if not invitation.vouched:
            UnprovenAddress.objects.create(user=user)
    member, _ = Membership.objects.get_or_create(
        tenant=invitation.tenant, user=user, defaults={"role": invitation.role}
    )
    AuditEvent.record(
        f"user:{user.username}", "member.add", invitation.email, invitation.tenant_id, role=member.role
    )
    return member
