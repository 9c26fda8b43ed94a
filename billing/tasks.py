"""Celery tasks. Each takes ids and survives running twice: the database says what is due."""

from celery import shared_task

from billing.book import parking, reaper


@shared_task
def reap_reservations() -> None:
    reaper.reap()


@shared_task
def retry_parked_operations() -> None:
    parking.retry_parked()
