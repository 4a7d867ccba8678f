import shutil

import pytest
from helpers import skip_without
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser():
    program = (
        shutil.which("chromium")
        or shutil.which("chromium-browser")
        or shutil.which("google-chrome")
    )
    if not program:
        skip_without("Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)
