"""Celery tasks. Each takes ids and survives running twice: the database says what is due."""

from celery import shared_task

from billing.book import parking, reaper, upkeep


@shared_task
def reap_reservations() -> None:
    reaper.reap()


@shared_task
def retry_parked_operations() -> None:
    parking.retry_parked()


@shared_task
def tend_accounts() -> None:
    upkeep.tend_due_accounts()


@shared_task
def draw_lots() -> None:
    upkeep.catch_up_draws()
