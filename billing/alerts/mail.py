"""Alerts by email, through the server in TOLLBOOK_EMAIL_URL."""

import logging
from smtplib import SMTPRecipientsRefused
from urllib.parse import urlsplit

from django.conf import settings
from django.core.mail import EmailMessage
from django.template.loader import render_to_string
from django.urls import reverse

from billing.alerts import messages
from billing.alerts.queue import Result
from billing.models import Delivery

NO_SERVER = "No mail server is set up, so no email is sent. The operator sets one with TOLLBOOK_EMAIL_URL."

logger = logging.getLogger(__name__)


def send(delivery: Delivery) -> Result:
    if not settings.MAIL_HOST:
        return Result(NO_SERVER, final=True)
    try:
        _message(delivery).send()
    except SMTPRecipientsRefused as error:
        [(code, _)] = error.recipients.values()
        return Result(f"The mail server refused this address ({code}).", final=code >= 500)
    except OSError as error:
        # Its words are about the operator's account, so they go only to the operator's log.
        logger.warning("Mail was not sent. Check TOLLBOOK_EMAIL_URL: %s", error)
        return Result("The mail server did not take the message. The worker's log says why.", rest=True)
    return Result()


def _message(delivery: Delivery) -> EmailMessage:
    alert, to = delivery.alert, delivery.subscription
    page = reverse("dashboard:alerts", args=[alert.tenant.slug]) if to.tenant_id else reverse("admin:alerts")
    subject = " ".join(f"{alert.tenant or 'Tollbook'}: {alert}".split())
    context = {"alert": alert, "sentence": messages.sentence(alert), "link": settings.PUBLIC_URL + page}
    headers = {
        "Message-ID": f"<{alert.pk}.{to.pk}@{urlsplit(settings.PUBLIC_URL).hostname}>",
        "Auto-Submitted": "auto-generated",
    }
    return EmailMessage(
        subject, render_to_string("alerts/mail.txt", context), to=[to.address], headers=headers
    )
