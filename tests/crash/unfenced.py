"""`switchboard` with one fence removed from its commit script: `python -m tests.crash.unfenced FENCE serve ...`."""

import sys

from redis.asyncio import Redis

from bot.cli.app import main

FENCES = {"lease": "stored_token ~= token", "inbox": 'require_empty_inbox == "1"'}
fence, register_script = sys.argv.pop(1), Redis.register_script


def register_without_fence(redis, source):
    if fence == "lease":  # also disable the commit sequence check, which would reject the stale worker
        source = source.replace("tonumber(commit_number) - tonumber(stored_commit_number)", "1")
    return register_script(redis, source.replace(FENCES[fence], "false"))


Redis.register_script = register_without_fence
main()
