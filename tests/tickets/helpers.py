import asyncio

from bot.sandbox import SUPPORT_CHANNEL_ID, get_visible_text


async def wait_for(condition):
    async with asyncio.timeout(15):
        while not condition():
            await asyncio.sleep(0.02)


def get_comment_texts(ticket):
    return [comment.text for comment in ticket.comments if comment.is_public]


def get_card_notes(harness):
    return "\n".join(map(get_visible_text, harness.slack.get_replies(SUPPORT_CHANNEL_ID, harness.get_cards()[0]["ts"])))


async def wait_for_reply(harness, thread, text):
    await wait_for(lambda: any(text in reply for reply in harness.get_reply_texts(thread)))
    await harness.wait_until_idle()


async def wait_for_polls(harness, fake, count=3):
    def count_polls():
        return sum(operation.endswith(("/issues", "/jql", "/cursor")) for operation in fake.operations)

    expected_count = count_polls() + count
    await wait_for(lambda: count_polls() >= expected_count)
    await harness.wait_until_idle()
