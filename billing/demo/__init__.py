"""Sample tenants, their history and live traffic, for `tollbook up --demo`. All of it is named as demo data."""
