"""Time each feature through Slack, the CLI and the library, at a usual size and at ten times it."""

import argparse
from pathlib import Path

import uvloop

from bench.width.cli import time_commands
from bench.width.desk import start_desk
from bench.width.library import time_library
from bench.width.slack import time_slack_features
from bench.width.timings import SCALES, Timings


async def time_features(data_directory):
    timings = Timings()
    for timings.scale in SCALES:
        await time_library(timings)
        async with start_desk(data_directory, timings) as desk:
            run_id = await time_slack_features(desk, timings)
            await time_commands(desk, run_id, data_directory, timings)
    print(f"\n{timings.format_table()}")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="The directory of public data.")
uvloop.run(time_features(parser.parse_args().data))
