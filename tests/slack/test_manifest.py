from bot.sandbox import (
    BOT_USER_ID,
    COLLEAGUE_USER_ID,
    DASHBOARD_CHANNEL_ID,
    REQUESTER_USER_ID,
    STAFF_USER_ID,
    SUPPORT_CHANNEL_ID,
)
from bot.slack.manifest import OPTIONAL_SCOPES, load_manifest


async def test_manifest_lists_exactly_the_scopes_and_events_used(harness):
    """The fake Slack grants only what the manifest lists, and records the scopes and events used."""
    slack = harness.slack
    slack.app.scopes -= OPTIONAL_SCOPES.keys()  # test_named_approvers.py uses these.
    harness.model.respond = lambda request: "An answer."
    group_dm = slack.add_channel("three of us", [REQUESTER_USER_ID, COLLEAGUE_USER_ID, BOT_USER_ID])
    slack.channels[group_dm].kind = "mpim"
    private = slack.add_channel("private", [REQUESTER_USER_ID, BOT_USER_ID], private=True)
    for channel in (group_dm, private):
        assert harness.get_bot_messages(await harness.start_thread("@Switchboard hello", channel_id=channel))
    await harness.click_button(
        REQUESTER_USER_ID, harness.get_bot_messages(await harness.start_thread())[0], "This helped"
    )
    dm = await harness.start_thread(channel_id=slack.open_dm(REQUESTER_USER_ID))
    await harness.click_button(REQUESTER_USER_ID, harness.get_bot_messages(dm)[0], "Talk to a person")
    await harness.send_reply(dm, "", files={"receipt.pdf": b"%PDF"})
    await harness.reply_from_card(STAFF_USER_ID, "Hello.")
    await slack.join_channel(COLLEAGUE_USER_ID, SUPPORT_CHANNEL_ID)
    await slack.leave_channel(COLLEAGUE_USER_ID, SUPPORT_CHANNEL_ID)
    await slack.open_home(STAFF_USER_ID)
    await slack.run_command(STAFF_USER_ID, SUPPORT_CHANNEL_ID, "/switchboard status")
    await harness.stop()
    await harness.advance_clock(60)
    await harness.start()  # triggers a backfill
    await slack.wait_until(lambda: any("mpim" in str(call.args.get("types")) for call in slack.calls))
    await slack.wait_until(
        lambda: any(message.get("pinned_to") for message in slack.get_top_level_messages(DASHBOARD_CHANNEL_ID))
    )

    assert slack.scopes_used | OPTIONAL_SCOPES.keys() == set(load_manifest()["oauth_config"]["scopes"]["bot"])
    assert slack.events_used == set(load_manifest()["settings"]["event_subscriptions"]["bot_events"])
