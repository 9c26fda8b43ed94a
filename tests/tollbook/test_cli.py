import subprocess
import sys

from tests.support.gateway import free_port


def test_help_lists_our_verbs_and_writes_nothing(installation):
    listed = {line.split()[0] for line in installation.run("--help").stdout.splitlines() if line[:1] == " "}

    assert listed >= {"up", "serve", "verify", "operator-key", "backup", "restore", "doctor"}
    assert not listed & {"runserver", "simulate"}
    options = installation.run("up", "--help").stdout
    assert "--demo" in options and "--pythonpath" not in options
    assert not installation.folder.exists()


def test_a_mistyped_data_folder_is_not_taken_for_empty_books(installation):
    done = installation.run("verify")

    assert done.returncode == 1
    assert f"There is no installation in {installation.folder}" in done.stderr


def test_a_database_that_is_down_gets_a_sentence_without_its_password(installation):
    done = installation.run("verify", DATABASE_URL=f"postgresql://ana:hunter2@127.0.0.1:{free_port()}/books")

    assert done.returncode == 1
    assert done.stderr.startswith("The database is not available") and done.stderr.count("\n") == 1
    assert "hunter2" not in done.stderr


def test_a_bad_setting_gets_a_sentence(installation):
    done = installation.run("up", TOLLBOOK_DRAIN_SECONDS="soon")

    assert done.returncode == 1
    assert done.stderr.startswith("TOLLBOOK_DRAIN_SECONDS is 'soon'.")


def test_the_deployment_checks_pass_under_an_https_address(installation):
    done = installation.run(
        "check", "--deploy", "--fail-level", "WARNING", TOLLBOOK_PUBLIC_URL="https://books.example.com"
    )

    assert done.returncode == 0, done.stderr


def test_the_server_never_loads_celery(installation):
    script = (
        "import sys, tollbook.asgi, tollbook.urls, billing.gateway.app;"
        "print({'celery', 'kombu'} & sys.modules.keys())"
    )

    loaded = subprocess.check_output([sys.executable, "-c", script], env=installation.variables, text=True)

    assert loaded == "set()\n"
