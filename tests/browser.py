"""A Chromium fixture for browser tests: `from tests.browser import page`."""

import shutil

import pytest
from playwright.async_api import async_playwright

CHROMIUM_EXECUTABLES = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)


@pytest.fixture
async def page():
    """A 1600x900 tab. The test fails on an uncaught script error or a Content Security Policy violation."""
    executable = next(filter(None, map(shutil.which, CHROMIUM_EXECUTABLES)), None)
    if not executable:
        pytest.skip("Chromium is not installed")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=executable)
        tab = await browser.new_page(viewport={"width": 1600, "height": 900}, locale="en-US")
        tab.set_default_timeout(10_000)
        problems = []
        tab.on("pageerror", problems.append)
        tab.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
        yield tab
        await browser.close()
    assert problems == []


def get_pane(page, name):
    """Locate the sandbox pane called `name`: "#help", "Switchboard" (the DM), "#support" or "#routing"."""
    return page.get_by_role("region", name=name, exact=True)


async def send_from_pane(page, name, text, in_thread=False):
    """Send `text` from the pane's message box or, with `in_thread`, from its last reply box."""
    box = get_pane(page, name).get_by_role("textbox", name="Reply as" if in_thread else "Message").last
    await box.fill(text)
    await box.press("Enter")
