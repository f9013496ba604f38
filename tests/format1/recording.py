"""Loads `recording.json.gz`, which a running 079e47b wrote. It is never regenerated.

It holds that desk's files, every Redis key, its Slack messages and forms, each inbox item that it accepted, and the
starter desk. `extra_entries` are the kinds that the traffic did not produce, serialized by the same release.
"""

import gzip
import json
from pathlib import Path

RECORDING = json.loads(gzip.decompress(Path(__file__).with_name("recording.json.gz").read_bytes()))
