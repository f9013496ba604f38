"""`switchboard` with a sampling CPU profiler on its event loop. SIGUSR1 starts it, and SIGUSR2 writes the result."""

import json
import signal
import sys
import time
import traceback
from collections import Counter
from pathlib import Path

from bot.cli.app import main

COMPONENTS = {
    "openai": "the `openai` client",
    "slack_sdk": "Slack's client",
    "slack_bolt": "Bolt",
    "redis": "Redis's client",
    "bot": "Switchboard's own code",
    "handoff": "Switchboard's own code",
}
OTHER_COMPONENT = "the event loop, and HTTP below the clients"


class Sampler:
    def start(self, *_):
        self.seconds, self.last = Counter(), time.thread_time()
        signal.signal(signal.SIGPROF, self.record_sample)
        signal.setitimer(signal.ITIMER_PROF, 0.001, 0.001)

    def record_sample(self, _, frame):
        self.seconds[get_component(frame)] += time.thread_time() - self.last
        self.last = time.thread_time()

    def stop(self, *_):
        signal.setitimer(signal.ITIMER_PROF, 0)
        (Path(sys.argv[-1]) / "samples.json").write_text(json.dumps(self.seconds))


def get_component(innermost):
    """Attribute a frame to the innermost component on its stack, so that a component includes its library calls."""
    for frame, _ in traceback.walk_stack(innermost):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package == "uvloop":
            break
        if package in COMPONENTS:
            return COMPONENTS[package]
    return OTHER_COMPONENT


sampler = Sampler()
signal.signal(signal.SIGUSR1, sampler.start)
signal.signal(signal.SIGUSR2, sampler.stop)
main()
