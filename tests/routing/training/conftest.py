"""Router training data: CLINC150's banking domain is the billing team, and its travel domain is technical."""

import csv
import random

import pytest

from bot.routing import trainer
from tests.embedding_cache import cache_embeddings
from tests.harness import merge_config

CLINC_DOMAIN_BY_TEAM = {"billing": "banking", "technical": "travel"}


@pytest.fixture(autouse=True)
def fast_router_training(monkeypatch):
    monkeypatch.setattr(trainer, "REFRESH_DELAY_RANGE_SECONDS", (0.03, 0.03))
    cache_embeddings(monkeypatch)


@pytest.fixture
def examples(shared_data_directory):
    with (shared_data_directory / "clinc150-train.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    texts = {
        team: [row["text"] for row in rows if row["team"] == domain] for team, domain in CLINC_DOMAIN_BY_TEAM.items()
    }
    return {team: random.Random(0).sample(team_texts, 70) for team, team_texts in texts.items()}


@pytest.fixture
def build_desk_overrides(examples):
    """A function that returns desk overrides with the training examples, merged with its argument."""
    changes = {
        "agents": {team: {"examples": texts} for team, texts in examples.items()},
        "router": {"sample": 0, "speculate": False},
    }
    return lambda overrides=None: merge_config(changes, overrides or {})
