class TollbookError(Exception):
    pass


class Unavailable(TollbookError):
    """Tollbook gave no usable answer in time."""

    def __init__(self, message: str, *, in_doubt: bool = False) -> None:
        super().__init__(message)
        self.in_doubt = in_doubt  # a request may have arrived all the same


class Refused(TollbookError):
    """Tollbook said no, and changed nothing. `code` is the API's."""

    def __init__(self, message: str, code: str = "", retry_after_seconds: int | None = None) -> None:
        super().__init__(message)
        self.code, self.retry_after_seconds = code, retry_after_seconds


class InsufficientCredits(Refused):
    """The hold is not covered. `retry_after_seconds` is set if only the tenant's own calls are in the way."""


class BudgetExceeded(InsufficientCredits):
    """There may be credits, but a budget does not cover the hold."""


BY_CODE = {
    "insufficient_credits": InsufficientCredits,
    "credits_held": InsufficientCredits,
    "budget_exceeded": BudgetExceeded,
}
