"""Runs the false-promise guard on recorded support replies: python bench/promises.py DATA_DIRECTORY

Prints each reply that it rejects, and each sentence that mentions a person and passes, for labelling.
"""

import json
import re
import sys
from pathlib import Path

from bot.desk.promises import contains_promise

MENTIONS_PERSON = re.compile(
    r"human|escalat|supervisor|specialist|colleague|representative|\bteam\b|(transfer\w*|connect\w*) you\b"
    r"|will (contact|call|reach|get back|be in touch)|someone (will|from)",
    re.IGNORECASE,
)


def load_records(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def main(data_directory: Path) -> None:
    airline = load_records(data_directory / "airline-conversations.jsonl")
    doc2dial = load_records(data_directory / "doc2dial-conversations.jsonl")
    datasets = {
        "airline": [
            message["content"]
            for call in airline
            for message in call["messages"]
            if message["role"] == "assistant" and message["content"]
        ],
        "doc2dial": [turn["agent"] for conversation in doc2dial for turn in conversation["turns"]],
    }
    for name, replies in datasets.items():
        tripped = [reply for reply in replies if contains_promise(reply)]
        sentences = [s for reply in replies if reply not in tripped for s in re.split(r"(?<=[.!?])\s+|\n", reply)]
        for reply in tripped:
            print("tripped:", reply)
        for sentence in dict.fromkeys(filter(MENTIONS_PERSON.search, sentences)):
            print("passed:", sentence)
        print(f"{name}: {len(tripped)} of {len(replies)} replies trip the guard")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
