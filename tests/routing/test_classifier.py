import csv
import random
from functools import cache
from pathlib import Path

import pytest

import bot.desk
from bot.errors import SetupError
from bot.routing.classifier import Classifier
from bot.routing.example_index import Example, normalize_text
from bot.text.files import read_examples
from tests.embedding_cache import cache_embeddings

DATA_DIRECTORY = Path(__file__).parents[3] / "shared" / "data"
STARTER_EXAMPLES = [
    (text, None if path.stem == "triage" else path.stem)
    for path in sorted(Path(bot.desk.__file__).parent.glob("starter/examples/*.txt"))
    for text in read_examples(path)
]
STARTER_TEXTS = [text for text, _ in STARTER_EXAMPLES]


@cache
def load_clinc_split(part):
    if not DATA_DIRECTORY.is_dir():
        pytest.skip("CLINC150 is not in ../shared/data")
    with (DATA_DIRECTORY / f"clinc150-{part}.csv").open(encoding="utf-8") as file:
        return [(row["text"], row["team"] or None) for row in csv.DictReader(file)]


def sample_examples(teams, examples_per_team, seed=0):
    train, rng = load_clinc_split("train"), random.Random(seed)
    return [example for team in teams for example in rng.sample([e for e in train if e[1] == team], examples_per_team)]


@pytest.fixture(autouse=True)
def cached_embeddings(monkeypatch):
    cache_embeddings(monkeypatch)


@pytest.fixture(scope="module")
def three_team_examples():
    return sample_examples(["banking", "travel", "work"], 150)


def test_200_examples_per_team_give_high_coverage_and_precision():
    messages = load_clinc_split("val")[::3]  # bench/router.py uses the full set
    classifier = Classifier.fit(sample_examples(sorted({team for _, team in messages if team}), 200))
    routed = [
        (prediction.team, team) for text, team in messages if (prediction := classifier.predict_if_confident(text))
    ]
    assert sum(team is not None for _, team in routed) >= 0.79 * sum(team is not None for _, team in messages)
    assert sum(predicted_team == team for predicted_team, team in routed) >= 0.98 * len(routed)


def test_25_examples_per_team_keep_the_target_precision():
    messages = load_clinc_split("val")[::3]
    teams = sorted({team for _, team in messages if team})
    classifiers = [Classifier.fit(sample_examples(teams, 25, seed)) for seed in range(3)]
    outcomes = [
        prediction.team == team
        for classifier in classifiers
        for text, team in messages
        if (prediction := classifier.predict_if_confident(text))
    ]
    assert len(outcomes) >= 100 and sum(outcomes) >= 0.98 * len(outcomes)


def test_one_confident_error_among_25_examples_per_team_does_not_disable_routing():
    teams = sorted({team for _, team in load_clinc_split("val") if team})
    assert Classifier.fit(sample_examples(teams, 25, seed=7)).can_route  # this sample has one


def test_out_of_scope_messages_are_left_to_triage(three_team_examples):
    classifier = Classifier.fit(three_team_examples)
    out_of_scope = [
        text for text, team in load_clinc_split("val") if team in (None, "kitchen_and_dining", "small_talk")
    ]
    assert len(out_of_scope) == 700
    assert sum(classifier.predict_if_confident(text) is not None for text in out_of_scope) <= 0.03 * len(out_of_scope)


def test_triage_example_or_conflicting_label_prevents_routing_of_that_message(three_team_examples):
    text = "what is the balance of my checking account"
    assert Classifier.fit(three_team_examples).predict_if_confident(text).team == "banking"
    assert Classifier.fit([*three_team_examples, (text, None)]).predict_if_confident(text) is None
    assert Classifier.fit([*three_team_examples, (text, "banking"), (text, "work")]).predict_if_confident(text) is None


def test_single_example_in_another_script_does_not_match_all_text_in_that_script(three_team_examples):
    classifier = Classifier.fit([*three_team_examples, ("ขอคืนเงิน", "banking"), ("💰", "banking")])
    assert [classifier.predict_if_confident(text) for text in ("ลืมรหัสผ่าน", "😡", "")] == [None, None, None]


INSUFFICIENT_TRAINING_SETS = {
    "nothing": [],
    "one each": [("I was charged twice", "billing"), ("I forgot my password", "accounts")],
    "few": STARTER_EXAMPLES[::6],
    "few, repeated": STARTER_EXAMPLES[::6] * 50,
    "few, reworded": [(f"{text} (ticket {n})", team) for text, team in STARTER_EXAMPLES[::20] for n in range(20)],
    "one team": [(text, "billing") for text in STARTER_TEXTS],
    "only for triage": [(text, None) for text in STARTER_TEXTS],
    "contradictory": [(text, team) for text in STARTER_TEXTS for team in ("billing", "accounts")],
    "arbitrary": [(text, random.Random(text).choice(["billing", "accounts"])) for text in STARTER_TEXTS],
}


@pytest.mark.parametrize("examples", INSUFFICIENT_TRAINING_SETS.values(), ids=INSUFFICIENT_TRAINING_SETS)
def test_insufficient_training_data_routes_nothing(examples):
    classifier = Classifier.fit(examples)
    assert not any(
        classifier.predict_if_confident(text) for text in [*STARTER_TEXTS, *(text for text, _ in examples[:50])]
    )


@pytest.mark.parametrize(
    ("text", "team"),
    [
        ("I was charged twice for INV-1190.", "billing"),
        ("Sync stops with error E42", "technical"),
        ("I can't remember my password", "accounts"),
    ],
)
def test_starter_desk_routes_unambiguous_requests(text, team):
    assert Classifier.fit(STARTER_EXAMPLES).predict_if_confident(text).team == team


def test_one_wrong_correction_does_not_disable_starter_desk_router():
    classifier = Classifier.fit([*STARTER_EXAMPLES, ("I was charged twice, please refund one", "technical")])
    assert classifier.predict_if_confident("I can't remember my password").team == "accounts"


def test_nearest_team_prediction_requires_at_least_one_example():
    assert Classifier.fit([("I was charged twice", "billing")]).predict_nearest_team("hello").team == "billing"
    with pytest.raises(ValueError, match="No team"):
        Classifier.fit([("hello", None)]).predict_nearest_team("hello")


def test_label_noise_reduces_coverage_slightly_and_preserves_precision(three_team_examples):
    rng, teams = random.Random(0), ["banking", "travel", "work"]
    noisy_examples = [(text, rng.choice(teams) if rng.random() < 0.1 else team) for text, team in three_team_examples]
    classifier = Classifier(Example.from_text(text, team, f"U{rng.randrange(100)}") for text, team in noisy_examples)

    messages = [(text, team) for text, team in load_clinc_split("val")[::3] if team in teams]
    routed = [
        prediction.team == team for text, team in messages if (prediction := classifier.predict_if_confident(text))
    ]
    assert len(routed) >= 0.6 * len(messages)
    assert sum(routed) >= 0.98 * len(routed)
    assert not Classifier.fit(noisy_examples).can_route  # human labels show that these teams overlap


def test_labels_from_single_requester_are_insufficient_for_routing(three_team_examples):
    configured_examples = [Example.from_text(*example) for example in three_team_examples]
    recipes = [text for text, team in load_clinc_split("train") if team == "kitchen_and_dining" and "recipe" in text][
        :32
    ]

    def count_routed_recipes(requester_count):
        learned_examples = [
            Example.from_text(text, "work", f"U{number % requester_count}") for number, text in enumerate(recipes)
        ]
        classifier = Classifier([*configured_examples, *learned_examples])
        return sum(classifier.predict_if_confident(text) is not None for text in recipes)

    assert count_routed_recipes(requester_count=1) == 0
    assert count_routed_recipes(requester_count=32) >= 16


def test_message_over_embedding_length_limit_is_left_to_triage(three_team_examples):
    classifier, text = Classifier.fit(three_team_examples), "what is the balance of my checking account"
    assert classifier.predict_if_confident(text)
    assert classifier.predict_if_confident(text + " " * 1_200 + "and my flight is cancelled") is None


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Hi team! Hope you're well. I was charged twice. Thanks, Sam", "i was charged twice."),
        ("Dear billing team,\nmy card fails.\n\nKind regards,\nSam Lee", "my card fails."),
        ("hey, sorry to bother you but quick question: where is my invoice?", "where is my invoice?"),
        ("hello support portal is down", "support portal is down"),
        ("History is gone. Thanks to the update it crashes", "history is gone. thanks to the update it crashes"),
        ("Good morning team", "good morning team"),
        ("Thanks!", "thanks!"),
    ],
)
def test_normalization_removes_only_greetings_and_thanks(text, expected):
    assert normalize_text(text) == expected


def test_example_count_over_limit_is_rejected():
    with pytest.raises(SetupError, match="limit is 20,000"):
        Classifier.fit([(f"message {n}", "billing") for n in range(20_001)])
