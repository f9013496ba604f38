"""Measure the router's learning curve and cost on CLINC150: python -m bench.router DATA_DIRECTORY"""

import argparse
import csv
import random
import time
from collections import defaultdict
from functools import cache
from pathlib import Path
from statistics import mean

import psutil

from bot.embeddings.local import LocalEmbedder
from bot.routing.classifier import Classifier
from bot.routing.example_index import Example

LabelledTexts = list[tuple[str, str | None]]

SEEDS = range(5)
HIGH_OUT_OF_SCOPE_RATIO = 0.2  # the validation file's own ratio is 3%
METRIC_HEADERS = f"Coverage | Precision | Precision, {HIGH_OUT_OF_SCOPE_RATIO:.0%} out of scope"


class MemoizedEmbedder(LocalEmbedder):
    """The samples share most of their texts, so each is embedded once."""

    def __init__(self):
        self._embed_tuple = cache(super().embed_texts)

    def embed_texts(self, texts):
        return self._embed_tuple(tuple(texts))


EMBEDDER = MemoizedEmbedder()


def read_dataset(path: Path) -> LabelledTexts:
    with path.open(encoding="utf-8", newline="") as file:
        return [(row["text"], row["team"] or None) for row in csv.DictReader(file)]


def sample_examples(
    train: LabelledTexts, teams: int, examples_per_team: int, triage_example_count: int, seed: int
) -> LabelledTexts:
    by_team = defaultdict(list)
    for text, team in train:
        by_team[team].append((text, team))
    rng = random.Random(seed)
    selected_teams = rng.sample(sorted(filter(None, by_team)), teams)
    team_examples = [example for team in selected_teams for example in rng.sample(by_team[team], examples_per_team)]
    return team_examples + by_team[None][:triage_example_count]


def score_classifier(classifier: Classifier, messages: LabelledTexts) -> tuple[float, float, float]:
    """Return coverage, precision, and precision when HIGH_OUT_OF_SCOPE_RATIO of the traffic is out of scope."""
    routed, correct, out_of_scope = [], [], []
    for text, team in messages:
        prediction = classifier.predict_if_confident(text)
        if team in classifier.teams:
            routed.append(prediction is not None)
            correct.append(prediction is not None and prediction.team == team)
        else:
            out_of_scope.append(prediction is not None)

    def compute_precision(share: float) -> float:
        all_routed = (1 - share) * mean(routed) + share * mean(out_of_scope)
        return (1 - share) * mean(correct) / all_routed if all_routed else 1.0

    own_share = sum(team is None for _, team in messages) / len(messages)
    return mean(routed), compute_precision(own_share), compute_precision(HIGH_OUT_OF_SCOPE_RATIO)


def print_costs(train: LabelledTexts, messages: LabelledTexts) -> None:
    embedder = LocalEmbedder()
    embedder.embed_texts(["Load the model before any clock starts."])
    print("| Examples | CPU to embed | CPU a fit | CPU a pick | Process memory |\n|--:|--:|--:|--:|--:|")
    for size in (100, 2_000, 10_000):
        start = time.process_time()
        examples = [
            Example.from_text(text, team, embedder=embedder) for text, team in random.Random(0).sample(train, size)
        ]
        embedded = time.process_time()
        classifier = Classifier(examples, embedder)
        fitted = time.process_time()
        for text, _ in messages[:1000]:
            classifier.predict_nearest_team(text)
        pick_ms, memory = time.process_time() - fitted, psutil.Process().memory_info().rss / 1e6
        times = f"{embedded - start:.2f} s | {fitted - embedded:.2f} s | {pick_ms:.2f} ms"
        print(f"| {size:,} | {times} | {memory:.0f} MB |")


def print_row(heading: str, classifiers: list[Classifier], messages: LabelledTexts) -> None:
    coverage, *precisions = zip(*(score_classifier(classifier, messages) for classifier in classifiers), strict=True)
    cells = [f"{mean(values):.1%} ({min(values):.1%})" for values in (coverage, *precisions)]
    print(f"| {heading} |", " | ".join(cells if any(coverage) else ["0%", "-", "-"]), "|", flush=True)


def print_curve(train: LabelledTexts, messages: LabelledTexts) -> None:
    print(f"| Teams | Examples a team | For triage | {METRIC_HEADERS} |\n|--:|--:|--:|--:|--:|--:|")
    curve = [(10, count, min(count // 2, 100)) for count in (10, 25, 50, 100, 200, 1_000)]
    for teams, examples_per_team, triage_example_count in [*curve, (10, 200, 0), (7, 200, 0), (3, 200, 0)]:
        classifiers = [
            Classifier.fit(sample_examples(train, teams, examples_per_team, triage_example_count, seed), EMBEDDER)
            for seed in SEEDS
        ]
        print_row(f"{teams} | {examples_per_team:,} | {triage_example_count}", classifiers, messages)


def train_from_traffic(train: LabelledTexts, teams: int, label_error_rate: float, seed: int) -> Classifier:
    """Train without configured examples, on 200 triage labels per team plus out-of-scope requests."""
    rng, in_scope = random.Random(seed), sample_examples(train, teams, 200, 0, seed)
    names = sorted({team for _, team in in_scope if team})
    out_of_scope: LabelledTexts = [(text, None) for text, team in train if team not in names]
    count = min(len(out_of_scope), round(len(in_scope) * HIGH_OUT_OF_SCOPE_RATIO / (1 - HIGH_OUT_OF_SCOPE_RATIO)))
    examples = []
    for text, team in [*in_scope, *rng.sample(out_of_scope, count)]:
        user_id = f"U{rng.randrange(300)}"
        label = rng.choice([name for name in names if name != team]) if rng.random() < label_error_rate else team
        examples.append(Example.from_text(text, label, user_id, EMBEDDER))
    return Classifier(examples, EMBEDDER)


def print_learning(train: LabelledTexts, messages: LabelledTexts) -> None:
    print(f"| Teams | Triage's labels wrong | {METRIC_HEADERS} |\n|--:|--:|--:|--:|--:|")
    for teams, label_error_rate in [(10, 0), (10, 0.03), (10, 0.08), (10, 0.15), (7, 0.03), (3, 0.03)]:
        print_row(
            f"{teams} | {label_error_rate:.0%}",
            [train_from_traffic(train, teams, label_error_rate, seed) for seed in SEEDS],
            messages,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that holds clinc150-train.csv and clinc150-val.csv")
    data = parser.parse_args().data
    train, messages = read_dataset(data / "clinc150-train.csv"), read_dataset(data / "clinc150-val.csv")
    print_costs(train, messages)
    for print_table in (print_curve, print_learning):
        print()
        print_table(train, messages)
    print(f"\nMean of {len(SEEDS)} draws of examples, with the worst in parentheses.")


if __name__ == "__main__":
    main()
