"""Skips triage for a message that the classifier is confident about, and samples some to compare with triage."""

import asyncio
import random
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple, TypeVar

from cachetools import LRUCache

from bot.desk.desk import Desk
from bot.desk.users import User
from bot.embeddings.disk_cache import embed_with_disk_cache
from bot.embeddings.embedder import EmbeddingError
from bot.embeddings.local import MODEL_NAME as LOCAL_MODEL_NAME
from bot.embeddings.local import run_in_embedding_thread
from bot.logs import log
from bot.routing.classifier import MAX_EXAMPLES, Classifier, validate_example_count
from bot.routing.example_index import Example, get_embedding_input, normalize_text
from bot.routing.guesser import TeamGuesser
from bot.store.routing import PredictionOutcome
from handoff import Context, Handoff, State

OUTCOME_WINDOW_SIZE = 40
SUSPENSION_MISS_COUNT = 5  # Above the target error rate, because triage, the reference, makes errors too.
SAMPLE_CACHE_SIZE = 4_000  # Exceeds the number of concurrent turns in one worker.
RECALIBRATION_RATIO = 0.05  # Cross-validation runs again once this share of the examples has changed.
MAX_EXPLANATION_EXAMPLES = 3
SUBJECT_SEPARATOR_PATTERN = re.compile(r"[,:;.]\s|\band\b")

T = TypeVar("T")


class Explanation(NamedTuple):
    confidence: float
    nearest_examples: list[str]


class Router:
    """A `Team.router`. It only names a target: the loop makes the transfer, with all its rules and callbacks."""

    def __init__(self, desk: Desk) -> None:
        self.desk, self.embedder = desk, desk.embedder
        self.classifier = Classifier([], self.embedder)
        self.is_suspended = False
        # The start agent's handoffs that need no argument from a model. The first one to each target is used.
        self.handoffs_by_team = {
            edge.targets[0].name: edge
            for edge in reversed(desk.team.start.edges)
            if len(edge.targets) == 1 and not edge.input_type
        }
        self._guesser = TeamGuesser([], [], self.embedder)
        self._calibration_examples: set[Example] = set()
        self._sampled_teams: LRUCache[tuple[str, int], str] = LRUCache(SAMPLE_CACHE_SIZE)

    @property
    def disabled_reason(self) -> str:
        """Why every message of this desk goes through triage, or an empty string."""
        config = self.desk.config
        start = config.agents[config.start]
        if not config.router.enabled:
            return "desk.yml switches it off"
        if start.tools or start.mcp or start.delegates or start.knowledge or start.input_guards or start.procedure:
            return f"{config.start} has tools or checks of its own to run"
        return "" if self.handoffs_by_team else f"{config.start} has no handoff that needs nothing from a model"

    def get_team_label(self, agent_name: str) -> str | None:
        """The start agent's label is None, which leaves a message to triage."""
        return None if agent_name == self.desk.config.start else agent_name

    # Training

    def fit(self, learned_examples: Sequence[Example] = ()) -> None:
        """Train on the desk's examples and `learned_examples`, which are in order of precedence. This blocks."""
        if self.disabled_reason:
            return
        # The newest correction of a message overrides every other label for the same text.
        corrected_teams = {item.text: item.team for item in reversed(learned_examples) if not item.source_user_id}
        examples = [
            example
            for example in (*self._configured_examples, *learned_examples)
            if corrected_teams.get(example.text, example.team) == example.team
        ][:MAX_EXAMPLES]
        changes = self._calibration_examples.symmetric_difference(examples)
        is_calibrated = (
            len(changes) < RECALIBRATION_RATIO * len(examples)
            and all(example.source_user_id for example in changes)
            and {example.team for example in examples} - {None} == set(self.classifier.teams)
        )
        self.classifier = Classifier(examples, self.embedder, self.classifier.threshold if is_calibrated else None)
        # The intersection releases removed examples, whose text may have been erased.
        self._calibration_examples = self._calibration_examples & set(examples) if is_calibrated else set(examples)
        if self.desk.config.router.speculate:
            self._guesser = TeamGuesser(examples, self._description_examples, self.embedder)

    @cached_property
    def _configured_examples(self) -> list[Example]:
        validate_example_count(sum(map(len, self.desk.examples.values())))
        return self._embed_desk_texts([(text, agent) for agent, texts in self.desk.examples.items() for text in texts])

    @cached_property
    def _description_examples(self) -> list[Example]:
        """Each team's description, and each subject that it lists."""
        descriptions = [(team.description, team.name) for edge in self.desk.team.start.edges for team in edge.targets]
        subjects = [
            (subject.strip(), agent)
            for text, agent in descriptions
            for subject in SUBJECT_SEPARATOR_PATTERN.split(text)
        ]
        return self._embed_desk_texts(descriptions + subjects)

    def _embed_desk_texts(self, pairs: list[tuple[str, str]]) -> list[Example]:
        pairs = [(text, agent) for text, agent in pairs if self.embedder.is_supported_text(text)]
        vectors = embed_with_disk_cache(self.embedder, [get_embedding_input(text) for text, _ in pairs])
        return [
            Example(normalize_text(text), self.get_team_label(agent), "", vector)
            for (text, agent), vector in zip(pairs, vectors, strict=True)
        ]

    # Prediction

    def predict_handoff(self, text: str, exclude_near_duplicates: bool = False) -> Handoff | None:
        """Return the handoff for a confident prediction. Blocks while it embeds `text`."""
        prediction = self.classifier.predict_if_confident(text, exclude_near_duplicates)
        return self.handoffs_by_team.get(prediction.team) if prediction else None

    async def __call__(self, ctx: Context[User]) -> str | None:
        state = ctx.state
        # A thread that returns to the start agent after a transfer needs the model's decision.
        if state.past_agents or not self.classifier.can_route:
            return None
        handoff = await self._run_prediction(self.predict_handoff, state.turn.question)
        if handoff is None:
            return None
        if not self.is_suspended and random.Random(state.run_id).random() >= self.desk.config.router.sample:
            return handoff.targets[0].name
        if handoff.tool_name in self.desk.team.get_available_tools(ctx):  # Otherwise triage could not agree.
            self._sampled_teams[_get_turn_key(state)] = handoff.targets[0].name
        return None

    def get_sampled_team(self, state: State) -> str | None:
        """Return the router's prediction for this turn, if it was sent through triage as a sample."""
        return self._sampled_teams.get(_get_turn_key(state))

    async def guess_teams(self, text: str) -> list[str]:
        return await self._run_prediction(self._guesser.guess_teams, text) or []

    async def explain_prediction(self, text: str, team: str) -> Explanation | None:
        """Return the current confidence in `team`, and its configured examples that are nearest to `text`.

        Learned examples are never returned: they may come from a DM or a private queue.
        """
        index = self.classifier.index

        def build_explanation(text: str) -> Explanation:
            similarities = index.compare_text(text)
            _, (confidence,) = index.score_teams(similarities, index.teams.index(team))
            configured_texts = {example.text for example in self._configured_examples if example.team == team}
            ranked_texts = dict.fromkeys(index.examples[row].text for row in (-similarities[0]).argsort())
            nearest_texts = [candidate for candidate in ranked_texts if candidate in configured_texts]
            return Explanation(float(confidence), nearest_texts[:MAX_EXPLANATION_EXAMPLES])

        return await self._run_prediction(build_explanation, text) if team in index.teams else None

    async def _run_prediction(self, function: Callable[[str], T], text: str) -> T | None:
        """Call `function` in a thread. Return None if the embeddings endpoint fails."""
        try:
            if self.embedder.model_id != LOCAL_MODEL_NAME:
                return await asyncio.to_thread(function, text)
            return await run_in_embedding_thread(function, text)
        except EmbeddingError as error:
            log.warning("router_embedding_failed", error=str(error))
            return None


def should_suspend_router(outcomes: Sequence[PredictionOutcome]) -> bool:
    """Samples are also checked separately, because a wrong prediction that nobody reports counts as correct."""
    all_outcomes = sorted(outcomes)
    samples = [outcome for outcome in all_outcomes if outcome.is_sampled]
    return any(
        sum(not outcome.is_correct for outcome in group[-OUTCOME_WINDOW_SIZE:]) >= SUSPENSION_MISS_COUNT
        for group in (all_outcomes, samples)
    )


def _get_turn_key(state: State) -> tuple[str, int]:
    return state.run_id, hash(state.turn.question)
