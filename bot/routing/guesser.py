"""Guesses a message's team for speculation, where a wrong guess costs a model call and changes no result."""

from collections import Counter
from collections.abc import Sequence

from bot.embeddings.embedder import Embedder
from bot.routing.example_index import Example, ExampleIndex

MIN_EXAMPLES_FOR_GUESS = 10  # For a team without a description.
MIN_GUESS_SIMILARITY = 0.15
NEAR_TIE_VOTE_RATIO = 0.6
# With fewer examples, near ties are frequent and the router saves too few triage calls to pay for a second guess.
MIN_EXAMPLES_FOR_SECOND_GUESS = 100


class TeamGuesser:
    def __init__(self, examples: Sequence[Example], descriptions: Sequence[Example], embedder: Embedder) -> None:
        self._embedder = embedder
        self._example_counts = Counter(example.team for example in examples)
        frequent_examples = [item for item in examples if self._example_counts[item.team] >= MIN_EXAMPLES_FOR_GUESS]
        self._index = ExampleIndex([*frequent_examples, *descriptions], embedder)

    def guess_teams(self, text: str) -> list[str]:
        """Return the most likely team, two that are nearly tied, or none. Blocks while it embeds `text`."""
        index = self._index
        if not (index.teams and self._embedder.is_supported_text(text)):
            return []
        similarities = index.compare_text(text)
        *team_votes, triage_vote = index.compute_votes(similarities)[0]
        best_vote = max(team_votes)
        is_for_triage = triage_vote >= best_vote and index.examples[similarities.argmax()].team is None
        if is_for_triage or similarities.max() < MIN_GUESS_SIMILARITY:
            return []
        ranking = sorted(zip(team_votes, index.teams, strict=True), reverse=True)
        teams = [team for vote, team in ranking[:2] if vote >= NEAR_TIE_VOTE_RATIO * best_vote]
        can_guess_twice = all(self._example_counts[team] >= MIN_EXAMPLES_FOR_SECOND_GUESS for team in teams)
        return teams if can_guess_twice else teams[:1]
