from billing.dashboard.navigation import Link

ADMIN_LINKS = [
    Link("", "Home", "admin:index", "overview"),
    Link("", "Needs attention", "admin:attention", "warning"),
    Link("", "Tenants", "admin:tenants", "people"),
    Link("", "Upstreams", "admin:upstreams", "server"),
    Link("Money", "Usage", "admin:usage", "activity"),
    Link("Money", "Rates", "admin:rates", "gauge"),
    Link("Money", "Prices", "admin:prices", "tag"),
    Link("Money", "Lots", "admin:lots", "coins"),
    Link("Money", "Allowances", "admin:allowances", "clock"),
    Link("Money", "Outage refunds", "admin:outages", "warning"),
    Link("Money", "Close", "admin:close", "document"),
    Link("Money", "Reconciliation", "admin:reconciliations", "check"),
    Link("Work", "Jobs", "admin:jobs", "list"),
    Link("Work", "Engines", "admin:engines", "queue"),
    Link("Work", "Runners", "admin:runners", "server"),
    Link("Work", "Reservations", "admin:reservations", "clock"),
    Link("Work", "Parked", "admin:parked", "blocked"),
    Link("Settings", "Keys", "admin:keys", "key"),
    Link("Settings", "Alerts", "admin:alerts", "bell"),
    Link("Settings", "Audit log", "admin:audit", "shield"),
]
