from billing.dashboard.navigation import Link

ADMIN_LINKS = [
    Link("", "Home", "admin:index", "overview"),
    # Section "Money"
    # Section "Work"
    # Section "Settings"
    Link("Settings", "Audit log", "admin:audit", "shield"),
]
