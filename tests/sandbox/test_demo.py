"""`switchboard demo`, end to end."""

import asyncio
import os
import re
import sys
from contextlib import asynccontextmanager
from datetime import datetime, timedelta

from playwright.async_api import expect

from bot.sandbox import FakeOpenAI
from tests.browser import get_pane, page, send_from_pane  # noqa: F401
from tests.harness import build_tool_call_reply, write_desk

# ruff: noqa: F811  (a fixture's name is both imported and an argument)

expect.set_options(timeout=30_000)


@asynccontextmanager
async def run_demo_process(page, directory, *arguments):
    command = [sys.executable, "-m", "bot", "demo", "--no-browser", "--port", "0", *arguments]
    process = await asyncio.create_subprocess_exec(*command, cwd=directory, stdout=asyncio.subprocess.PIPE)
    try:
        await page.goto(re.search(r"http://127\S+", (await process.stdout.readuntil(b"Ctrl-C")).decode())[0])
        yield
    finally:
        process.terminate()
        await process.communicate()
    assert process.returncode == 0


async def test_demo_suggestions_cover_transfer_page_reply_hand_back_and_resolution(page, tmp_path):
    help_pane, dm, support, routing = (
        get_pane(page, name) for name in ("#help", "Switchboard", "#support", "#routing")
    )

    async def click_button(name, container=support):
        await container.get_by_role("button", name=name, exact=container is not page).click()

    async with run_demo_process(page, tmp_path):
        await expect(page.get_by_text("No language model is in use")).to_be_visible()
        await click_button("See a transfer", page)
        await expect(help_pane).to_contain_text(re.compile("Billing team now.*double charge.*AI answer", re.DOTALL))
        await expect(routing).to_contain_text("charged twice for INV-1190")
        await click_button("Ask in a DM", page)
        await expect(dm).to_contain_text("Sources: Error codes")
        await click_button("Page a person", page)
        await expect(dm).to_contain_text("I've called a person")

        await click_button("Take over")
        await expect(support).to_contain_text("With @Staff A")
        await send_from_pane(page, "Switchboard", "It began on Monday.", in_thread=True)
        await expect(support).to_contain_text("It began on Monday.")
        await click_button("Reply")
        await page.get_by_role("dialog").get_by_role("textbox").fill("I have reconnected your source.")
        await click_button("Send", page.get_by_role("dialog"))
        await expect(dm).to_contain_text("Staff A · support staff")

        await click_button("Hand back")
        await expect(support).to_contain_text("With the AI assistant")
        await send_from_pane(page, "Switchboard", "What is the API's rate limit?", in_thread=True)
        await expect(dm.get_by_text("AI answer")).to_have_count(2)
        await click_button("Resolve")
        await expect(support).to_contain_text("Resolved")
        await expect(routing).not_to_contain_text("E42")
        await expect(support).not_to_contain_text(re.compile(r"\*\*|\[source"))


async def test_complaint_and_access_request_complete_while_it_staff_see_nothing_of_the_complaint(page, tmp_path):
    help_pane, dm, support, people, routing = (
        get_pane(page, name) for name in ("#help", "Switchboard", "#support", "#people", "#routing")
    )
    tour, dialog, complaint = (
        page.locator("#tour"),
        page.get_by_role("dialog"),
        re.compile("complaint|Friday|Colleague"),
    )

    async with run_demo_process(page, tmp_path):
        await tour.get_by_role("button", name="Private queue").click()
        await support.get_by_role("button", name="people").click()
        await expect(people).to_contain_text("complaint about my manager")
        await people.get_by_role("button", name="Reply", exact=True).click()
        await dialog.get_by_role("textbox").fill("Can we meet on Friday?")
        await dialog.get_by_label("Files").set_input_files({"name": "form.txt", "mimeType": "", "buffer": b"Form"})
        await dialog.get_by_role("button", name="Send").click()
        await expect(dm).to_contain_text(re.compile("Can we meet on Friday.*form.txt", re.DOTALL))
        await people.get_by_label("More").select_option(label="Snooze")
        await dialog.get_by_label("Until").fill(f"{datetime.now() + timedelta(days=2):%Y-%m-%dT%H:%M}")
        await dialog.get_by_role("button", name="Confirm").click()
        await expect(people).to_contain_text("Snoozed")

        await people.get_by_role("button", name="support").click()
        await dm.get_by_label("Typing as").select_option(label="Staff A")
        await dm.get_by_role("button", name="Home").click()
        await expect(dm.get_by_role("heading", name="Unassigned")).to_be_visible()
        await routing.get_by_label("Typing as").select_option(label="Staff A")
        await routing.get_by_role("button", name="Why?").click()
        await expect(dialog).to_be_visible()
        for surface in (dialog, dm.locator(".home"), support.get_by_role("log"), routing.get_by_role("log")):
            await expect(surface).not_to_contain_text(complaint)
        await page.keyboard.press("Escape")

        await support.get_by_role("button", name="people").click()
        await people.get_by_role("button", name="Resolve").click()
        await expect(people).to_contain_text("Resolved")

        await tour.get_by_role("button", name="Request access").click()
        await tour.get_by_role("button", name="Approve").click()
        await dm.get_by_role("button", name="Approve").click()
        await expect(help_pane).to_contain_text("Colleague now has access to Salesforce.")
        await expect(dm.get_by_role("button", name="Approve")).to_have_count(0)


async def test_custom_desk_uses_its_model_and_reloads_on_save(page, tmp_path):
    def respond(request):
        return (
            request.messages[-1]["content"]
            if request.messages[-1]["role"] == "tool"
            else build_tool_call_reply("version")
        )

    def save_desk(version):
        source = f"\n@tool\ndef version() -> str:\n    'Give the version.'\n    return 'Version {version}'\n"
        write_desk(tmp_path, {"agents": {"triage": {"tools": ["tools.version"]}}}, source)

    save_desk(1)
    async with FakeOpenAI(respond) as model:
        os.environ["OPENAI_BASE_URL"] = model.url
        async with run_demo_process(page, tmp_path, "--desk", "."):
            (tmp_path / "desk.yml").write_text("agnets: {}")
            await expect(page.locator("#error")).to_contain_text(re.compile("The desk was not reloaded.*agents", re.S))
            await send_from_pane(page, "#help", "Which version?")
            await expect(get_pane(page, "#help")).to_contain_text("Version 1")

            save_desk(2)
            await expect(page.locator("#error")).to_be_hidden()
            await send_from_pane(page, "Switchboard", "Which version?")
            await expect(get_pane(page, "Switchboard")).to_contain_text("Version 2")
