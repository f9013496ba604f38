"""Compare Switchboard with async Bolt + the Agents SDK + RedisSession: python -m bench [PART ...]"""

import argparse
import time
from pathlib import Path

import uvloop

from bench.cpu_profile import measure_cpu_profile
from bench.harness import Traffic
from bench.home import measure_home
from bench.library import measure_library
from bench.load import measure_load
from bench.report import Report
from bench.scale import measure_full_store, measure_long_thread
from bench.tokens import measure_tokens
from bench.turns import measure_cpu, measure_first_answer

PARTS = {
    "first_answer": measure_first_answer,
    "cpu": measure_cpu,
    "shares": measure_cpu_profile,
    "tokens": measure_tokens,
    "library": measure_library,
    "load": measure_load,
    "full_store": measure_full_store,
    "home": measure_home,
    "long_thread": measure_long_thread,
}
DEFAULT_PARTS = list(PARTS)[:5]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"Any of {', '.join(PARTS)}. Default: the first five.")
parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="The directory of public data.")
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--chart", type=Path, help="Write a PNG here.")
arguments = parser.parse_args()
if unknown := set(arguments.parts) - PARTS.keys():
    parser.error(f"There is no part {unknown.pop()}. Choose from {', '.join(PARTS)}.")
if not (arguments.data / "clinc150-val.csv").is_file():
    parser.error(f"{arguments.data} lacks clinc150-val.csv. See --data in docs/speed.md.")

traffic, report = Traffic(arguments.data), Report()
for name in arguments.parts or DEFAULT_PARTS:
    print(name, flush=True)
    started_at = time.monotonic()
    uvloop.run(PARTS[name](traffic, report, arguments.rounds))
    print(f"  {name} took {time.monotonic() - started_at:.0f} s")
print(f"\n{report.format_table()}")
if arguments.chart:
    report.render_chart(arguments.chart)
