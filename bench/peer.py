"""The baseline: async Bolt, the Agents SDK and its RedisSession, used as their documentation shows.

It serves the same desk.yml, with the same arguments: python bench/peer.py serve --desk DIRECTORY
"""

import os
import runpy
import sys
from functools import partial
from pathlib import Path

import yaml
from agents import Agent, HandoffOutputItem, Runner, function_tool, set_default_openai_api, set_tracing_disabled
from agents.extensions.handoff_prompt import prompt_with_handoff_instructions
from agents.extensions.memory import RedisSession
from aiohttp import web
from redis.asyncio import Redis
from slack_bolt.async_app import AsyncApp
from slack_sdk.web.async_client import AsyncWebClient

set_tracing_disabled(True)
set_default_openai_api("chat_completions")

directory = Path(sys.argv[-1])
desk = yaml.safe_load((directory / "desk.yml").read_text())
look_up = function_tool(runpy.run_path(str(directory / "tools.py"))["look_up"].function)
agents = {
    name: Agent(
        name=name,
        model=desk["model"],
        instructions=(prompt_with_handoff_instructions if "handoffs" in agent else str)(agent["instructions"]),
        handoff_description=agent.get("description"),
        tools=[look_up] if "tools" in agent else [],
    )
    for name, agent in desk["agents"].items()
}
for name, agent in desk["agents"].items():
    agents[name].handoffs = [agents[target] for target in agent.get("handoffs", ())]

redis = Redis.from_url(os.environ["REDIS_URL"], max_connections=10_000)
app = AsyncApp(client=AsyncWebClient(os.environ["SLACK_BOT_TOKEN"], os.environ["SLACK_API_URL"]))


@app.event("message")
async def handle_message(event, client):
    thread = event.get("thread_ts", event["ts"])
    key = f"{event['channel']}:{thread}"
    # Bolt's `say` would make one more Slack call in a DM thread.
    say = partial(client.chat_postMessage, channel=event["channel"], thread_ts=thread)
    speaker = await redis.get(f"speaker:{key}")
    agent = agents[speaker.decode() if speaker else desk["start"]]
    result = await Runner.run(agent, event["text"], session=RedisSession(key, redis_client=redis), max_turns=50)
    for item in result.new_items:
        if isinstance(item, HandoffOutputItem):
            await redis.set(f"speaker:{key}", item.target_agent.name)
            await say(text=f"{item.target_agent.name} team now")
    await say(text=result.final_output)


async def handle_health_check(request):
    return web.Response(text="ok")


site = app.web_app(path="/slack/events")
site.router.add_get("/healthz", handle_health_check)
web.run_app(site, host=os.environ["HOST"], port=int(os.environ["PORT"]), access_log=None)
