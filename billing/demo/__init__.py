"""Sample tenants and traffic for `tollbook up --demo`. All of it is named as demo data."""

from billing.demo.cast import HoldsRealData, check_is_demo, first_call, seed
from billing.demo.traffic import run_traffic

__all__ = ["HoldsRealData", "check_is_demo", "first_call", "run_traffic", "seed"]
