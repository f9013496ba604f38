import argparse
import asyncio
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import uvloop

from bot.tasks import run_in_background
from tests.crash.runner import CrashTestConfig, CrashTestRun
from tests.processes import ProcessExitedError
from tests.tickets.sites import FAKE_NAMES

MAX_DISPLAYED_VIOLATIONS = 5


def parse_positive_integer(text):
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def parse_config():
    parser = argparse.ArgumentParser(
        prog="python -m tests.crash",
        description="Run conversations on three real workers while injecting worker, Redis and Slack faults.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("--seed", type=int, default=CrashTestConfig.seed, help="picks the conversations and the faults")
    parser.add_argument(
        "--conversations",
        type=parse_positive_integer,
        default=CrashTestConfig.conversations,
        metavar="N",
        help="conversation count",
    )
    parser.add_argument("--server", default=CrashTestConfig.server, metavar="PROGRAM", help="such as valkey-server")
    topology = parser.add_mutually_exclusive_group()
    topology.add_argument("--cluster", action="store_true", help="run three nodes as a Cluster")
    topology.add_argument("--failover", action="store_true", help="run a replica and Sentinel, and kill the primary")
    parser.add_argument("--tracker", choices=FAKE_NAMES, default="", help="sync tickets with this fake tracker")
    parser.add_argument("--private-queue", action="store_true", help="continue each request in a DM")
    parser.add_argument("--socket", action="store_true", help="use Socket Mode")
    parser.add_argument(
        "--slack-speed",
        type=parse_positive_integer,
        default=CrashTestConfig.slack_speed,
        metavar="N",
        help="enforce Slack's rate limits and three retries, at N times real time",
    )
    parser.add_argument(
        "--conversations-per-fault",
        type=parse_positive_integer,
        default=CrashTestConfig.conversations_per_fault,
        metavar="N",
        help="conversations started between faults",
    )
    parser.add_argument(
        "--lease-seconds",
        type=parse_positive_integer,
        default=CrashTestConfig.lease_seconds,
        metavar="N",
        help="LEASE_SECONDS for serve",
    )
    config = CrashTestConfig(**vars(parser.parse_args()))
    if config.slack_speed:  # Rate limits delay the posts, and Slack's last retry comes after six minutes.
        config = replace(config, timeout_seconds=config.timeout_seconds + 600 / config.slack_speed)
    if not shutil.which(config.server):
        parser.error(f"{config.server} is not installed. Install it, or give its path with --server.")
    return config


async def run_with_progress(crash_test):
    async def show_progress():
        while True:
            await asyncio.sleep(15)
            finished = sum(conversation.finished for conversation in crash_test.conversations)
            print(f"  {len(crash_test.conversations):,} begun, {finished:,} finished", flush=True)

    async with run_in_background(show_progress()):
        return await crash_test.run()


def print_counts(heading, counts):
    print(f"\n{heading}")
    for label, count in counts.items():
        print(f"{count:>8,}  {label}")


def print_report(report):
    audit_result = report.audit_result
    max_delay_text = (
        f" (the latest by {max(audit_result.in_flight_delays) * 1000:.0f} ms)" if audit_result.in_flight_delays else ""
    )
    print_counts("Traffic", report.traffic)
    print_counts("Faults", report.faults)
    edge_cases = {
        "threads paged for an interrupted tool or repeated crashes, then handed back": report.crash_page_count,
        "posts that were delivered twice, of which the bot deleted one": len(audit_result.deleted_duplicates),
        f"posts that were in flight at a claim, and arrived after it{max_delay_text}": len(
            audit_result.in_flight_delays
        ),
    }
    print_counts("Edges (docs/guarantees.md)", edge_cases)
    print_counts(
        "The promise, counted from Slack's side", {name: len(cases) for name, cases in audit_result.violations.items()}
    )
    print()
    for name, cases in {**audit_result.violations, "also": report.problems}.items():
        for case in cases[:MAX_DISPLAYED_VIOLATIONS]:
            print(f"{name}: {case}")


def main():
    config, directory = parse_config(), Path(tempfile.mkdtemp(prefix="switchboard-crash-"))
    store_name = (
        f"{'a three-node Cluster of ' * config.cluster}{Path(config.server).name}{' with Sentinel' * config.failover}"
    )
    print(
        f"{config.conversations:,} conversations on {config.workers} workers and {store_name}, seed {config.seed}",
        flush=True,
    )
    try:
        report = uvloop.run(run_with_progress(CrashTestRun(config, directory)))
    except KeyboardInterrupt:
        sys.exit(f"Stopped. The workers' logs are in {directory}")
    except ProcessExitedError as error:
        sys.exit(f"A worker could not start. Its log ends:\n{error}")
    print_report(report)
    if not report.passed:
        sys.exit(f"FAILED after {report.seconds:.0f} s. The workers' logs and Redis's data are in {directory}")
    shutil.rmtree(directory)
    print(f"PASSED in {report.seconds:.0f} s.")


main()
