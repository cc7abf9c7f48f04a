"""Saves docs/report.png, the top of the report that the run `audit_360m` of reproduce.py writes. It needs Chromium."""

import shutil
from pathlib import Path

from playwright.sync_api import sync_playwright
from reproduce import RUNS_DIRECTORY

IMAGE_PATH = Path(__file__).parents[1] / "docs" / "report.png"

if __name__ == "__main__":
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 900, "height": 540})
        page.goto((RUNS_DIRECTORY / "audit_360m" / "report.html").resolve().as_uri())
        page.screenshot(path=IMAGE_PATH)
