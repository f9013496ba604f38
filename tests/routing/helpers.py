"""Shared helpers for the tests of the router, `eval` and `forget`."""

import asyncio
from itertools import count

from bot.sandbox import DASHBOARD_CHANNEL_ID, HELP_CHANNEL_ID, OPERATOR_USER_ID
from tests.harness import build_tool_call_reply

BALANCE_QUESTION = "what is the balance of my checking account"
RECIPE_QUESTION = "how long should I bake a lasagna"
_user_numbers = count()


def stub_triage(harness, choose):
    """Make triage transfer to `choose(text)`, or ask a question if that is None. Specialists always answer."""

    def respond(request):
        if "You are triage." not in request.instructions:
            return "Done."
        team = choose(next(message["content"] for message in reversed(request.messages) if message["role"] == "user"))
        return build_tool_call_reply(f"transfer_to_{team}", reason="fits") if team else "What do you need?"

    harness.model.respond = respond


def create_requester(harness):
    return harness.slack.add_user(f"Person {next(_user_numbers)}")


async def start_threads(harness, texts):
    texts, threads = list(texts), []
    for index in range(0, len(texts), 10):  # batches small enough to finish before the idle timeout under load
        threads += await asyncio.gather(
            *(
                harness.slack.send_message(create_requester(harness), HELP_CHANNEL_ID, text)
                for text in texts[index : index + 10]
            )
        )
        await harness.wait_until_idle()
    return threads


async def route_request(harness, text):
    """Send `text` as a new requester. Return (target agent, decided by) for each transfer."""
    run = await harness.load_run(await harness.start_thread(text, create_requester(harness)))
    return [
        (transfer.to_agent, transfer.by) for transfer in run.routing.transfer_attempts if transfer.kind == "transferred"
    ]


async def correct_route(harness, thread, team):
    """Select `team` in the Wrong team menu on the thread's feed row."""

    def find_rows():
        blocks = [
            (candidate, block)
            for candidate in harness.slack.get_top_level_messages(DASHBOARD_CHANNEL_ID)
            for block in candidate.get("blocks", ())
        ]
        return [(candidate, block) for candidate, block in blocks if thread["ts"] in block.get("block_id", "")]

    await wait_until(find_rows)
    message, block = find_rows()[0]
    await harness.slack.activate_control(OPERATOR_USER_ID, message, block, block["accessory"], team)
    await harness.wait_until_idle()


async def wait_until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.01)


def get_routers(harness):
    return [service.desk.team.router for service in harness.services]


def get_training_examples(harness):
    """Return, for each worker, its classifier's examples as a mapping from text to team."""
    return [{example.text: example.team for example in router.classifier.examples} for router in get_routers(harness)]


async def dump_redis(redis):
    """Return all keys and values as one string."""
    commands = {b"string": ["GET"], b"hash": ["HGETALL"], b"set": ["SMEMBERS"], b"stream": ["XRANGE", "-", "+"]}
    commands |= {b"list": ["LRANGE", 0, -1], b"zset": ["ZRANGE", 0, -1], b"none": ["EXISTS"]}
    entries = []
    for key in await redis.keys():
        name, *arguments = commands[await redis.type(key)]
        entries.append((key, await redis.execute_command(name, key, *arguments)))
    return repr(entries)
