"""Takes the README's picture: the demo's overview, with the drawer open on a job that has just settled.

python scripts/screenshot.py
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

ROOT = Path(__file__).parents[1]
PICTURE = ROOT / "docs/images/dashboard.png"


def photograph(link: str) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-lcd-text"]
        )
        page = browser.new_page(viewport={"width": 1600, "height": 920})
        page.set_default_timeout(120_000)
        page.goto(link)
        page.locator("a[id^=job-]", has_text="gpt-5").first.click()
        page.locator("#settlement-row:not(.awaited)").wait_for()
        page.evaluate("document.activeElement.blur()")
        page.screenshot(path=PICTURE)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "tollbook", "up", "--demo", "--port", "0"]
        # Without another project's DATABASE_URL, so that demo data stays out of real books.
        variables = {"PATH": os.environ["PATH"], "TOLLBOOK_DATA_DIR": folder}
        with subprocess.Popen(command, cwd=ROOT, env=variables, stdout=subprocess.PIPE, text=True) as demo:
            try:
                photograph(next(line.strip() for line in demo.stdout or () if "/sign-in/link/" in line))
            finally:
                demo.terminate()
                demo.communicate()
    print(f"Wrote {PICTURE.relative_to(ROOT)} ({PICTURE.stat().st_size // 1000} KB).")


if __name__ == "__main__":
    main()
