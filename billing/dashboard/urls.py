from django.urls import include, path

from billing.dashboard import home
from billing.dashboard.access import owner_page
from billing.dashboard.accounts import joining, passwords, signin
from billing.dashboard.pages import (
    activity,
    alerts,
    budgets,
    credits,
    first_call,
    keys,
    members,
    overview,
    prices,
    record,
    statements,
    tasks,
)

tenant_patterns = [
    path("", overview.overview, name="overview"),
    path("activity", activity.activity, name="activity"),
    path("activity/export", activity.export, name="export"),
    path("records/<str:req_id>", record.record, name="record"),
    path("holds", credits.holds, name="holds"),
    path("tasks", tasks.tasks, name="tasks"),
    path("tasks/new", tasks.new_task, name="new-task"),
    path("tasks/<slug:task_id>", tasks.task, name="task"),
    path("tasks/<slug:task_id>/download", tasks.download, name="task-download"),
    path("tasks/<slug:task_id>/cancel", tasks.cancel_task, name="cancel-task"),
    path("credits", credits.credits, name="credits"),
    path("statements", statements.months_listed, name="statements"),
    path("statements/<slug:month>", statements.statement, name="statement"),
    path("statements/<slug:month>/rows", statements.rows, name="statement-rows"),
    path("budgets", budgets.budgets, name="budgets"),
    path("budgets/<int:budget_id>", budgets.edit_budget, name="budget"),
    path("budgets/<int:budget_id>/delete", budgets.delete_budget, name="delete-budget"),
    path("prices", prices.prices, name="prices"),
    path("first-call", first_call.first_call, name="first-call"),
    path("keys", keys.keys, name="keys"),
    path("keys/new", keys.new_key, name="new-key"),
    path("keys/<slug:key_id>", keys.edit_key, name="key"),
    path("keys/<slug:key_id>/revoke", keys.revoke_key, name="revoke-key"),
    *(path(route, owner_page(view), name=name) for route, view, name in alerts.PAGES),
    path("members", members.members, name="members"),
    path("members/<int:member_id>", members.change_member, name="member"),
    path("members/invitations/<int:invitation_id>/withdraw", members.withdraw_invitation, name="withdraw"),
]

urlpatterns = [
    path("", home.home, name="home"),
    path("t/", home.tenants, name="tenants"),
    path("t/<slug:slug>/", include((tenant_patterns, "dashboard"))),
    path("sign-in", signin.sign_in, name="sign-in"),
    path("sign-in/code", signin.sign_in_code, name="sign-in-code"),
    path("sign-in/link/<slug:secret>", signin.open_operator_link, name="operator-link"),
    path("sign-out", signin.sign_out, name="sign-out"),
    path("password", passwords.ask_for_reset, name="password-reset"),
    path("password/<slug:uidb64>/<slug:token>", passwords.SetPassword.as_view(), name="password-set"),
    path("join/<slug:secret>", joining.invitation, name="invitation"),
    path("account", passwords.account, name="account"),
    path("account/authenticator", signin.set_up_authenticator, name="authenticator"),
]
