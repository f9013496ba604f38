"""The demo's model when no language model is configured. It routes by examples, and quotes knowledge and tools."""

import asyncio
import re
from collections.abc import Sequence
from functools import cached_property

from bot.desk.desk import Desk
from bot.desk.reply_policy import is_closing_remark
from bot.knowledge.results import Coverage
from bot.routing.classifier import Classifier, Prediction
from bot.routing.example_index import normalize_text
from bot.routing.router import Router
from bot.sandbox.offline_tools import build_tool_reply
from handoff import Message, Reply, Request
from handoff.reducer.calls import DENIED_OUTPUT
from handoff.testing import call, say

MIN_ROUTING_CONFIDENCE, MIN_REROUTING_CONFIDENCE = 0.2, 0.35
MIN_INTENT_SIMILARITY = 0.62
PERSON_EXAMPLES = ["I want to talk to a person", "get me a human", "can I speak to someone from support"]
# These are transferred to a team first, so that its queue is paged.
ESCALATION_PATTERNS_BY_PRIORITY = {
    "urgent": re.compile(r"\b(hacked|compromised|stolen|ransomware|phishing|breach)\b|someone else signed in", re.I),
    "normal": re.compile(r"\b(complain\w*|grievance|harass\w*|bull(y|ied|ying)|discriminat\w*)\b", re.I),
}
PERSON_REQUEST_PATTERN = re.compile(r"\b((talk|speak) (to|with)|need|want) (a (real )?(person|human)|someone)\b", re.I)
QUESTION_BOUNDARY_PATTERN = re.compile(r"(?<=\?)\s+(?=[^?]*\?)|[,.;]? (?:and )?also,? ", re.I)
SPEAKER_PATTERN = re.compile(r"^[^:\n]{1,80}: ")
ATTACHMENT_PATTERN = re.compile(r"^\[Attached file: [^\n]*\]\n(\S.{0,400})", re.M | re.S)
SOFT_LINE_BREAK_PATTERN = re.compile(r"(?<=[\w,.;])\n(?=[^\W\d])")  # Within a paragraph. Slack would keep it.


class OfflineModel:
    def __init__(self) -> None:
        self.desk: Desk | None = None  # Set after construction, because building the desk requires the model.

    async def step(self, request: Request) -> Reply:
        while self.desk is None:
            await asyncio.sleep(0.05)
        return await asyncio.to_thread(self._build_reply, self.desk, request)

    def _build_reply(self, desk: Desk, request: Request) -> Reply:
        messages, tool_names = request.messages, {spec.name for spec in request.tools}
        user_index = max((index for index, message in enumerate(messages) if message.role == "user"), default=0)
        text, turn_messages = messages[user_index].text, messages[user_index:]
        if "escalate_to_human" not in tool_names:  # A draft, a subtask or a review.
            quote = _quote_prompt_passage(desk, request.agent, text)
            return say(quote or "No language model is in use, so nothing can be written here.")
        tool_names -= {tool_call.name for message in turn_messages for tool_call in message.calls}

        if "no_reply" in tool_names and is_closing_remark(text):
            return call("no_reply")
        vectors = desk.embedder.embed_texts([text, *PERSON_EXAMPLES])
        if (vectors[1:] @ vectors[0]).max() >= MIN_INTENT_SIMILARITY:
            return call("escalate_to_human", reason="The requester asks for a person.")
        if transfer_call := self._build_transfer_call(desk, request, text, tool_names):
            return transfer_call
        for priority, pattern in ESCALATION_PATTERNS_BY_PRIORITY.items():
            if pattern.search(text):
                return call("escalate_to_human", reason="This needs a person.", priority=priority)
        if PERSON_REQUEST_PATTERN.search(text):  # With a subject, the request is not similar to PERSON_EXAMPLES.
            return call("escalate_to_human", reason="The requester asks for a person.")
        tools = [tool for tool in desk.team.agents[request.agent].tools if tool.spec.name in tool_names]
        if tool_reply := build_tool_reply(tools, messages):
            return tool_reply
        if quotes := _collect_quotes(desk, request.agent, text, turn_messages):
            return say("\n\n".join(quotes))
        if attachment := ATTACHMENT_PATTERN.search(text):
            excerpt = " ".join(attachment[1].split())
            return say(f"No language model is in use, so I can only quote the start of the file:\n\n> {excerpt}")
        return call("escalate_to_human", reason="No language model is in use, and no page answers all of this.")

    def _build_transfer_call(self, desk: Desk, request: Request, text: str, tool_names: set[str]) -> Reply | None:
        """A specialist transfers only after it has answered once, so that it never overrules a correction."""
        is_start_agent, router = request.agent == desk.config.start, desk.team.router
        has_answered = any(message.agent == request.agent and _is_answer(message) for message in request.messages)
        classifier = router.classifier if isinstance(router, Router) and router.classifier.teams else self._classifier
        if not (classifier.teams and (is_start_agent or has_answered)):
            return None
        prediction, agents = classifier.predict_nearest_team(text), desk.team.agents
        min_confidence = MIN_ROUTING_CONFIDENCE if is_start_agent else MIN_REROUTING_CONFIDENCE
        normalized_text = normalize_text(text)
        for example in classifier.index.examples:  # A correction is an example, so it decides an exact repeat.
            if example.team and example.text == normalized_text:
                prediction = Prediction(example.team, 1)
        if prediction.team == request.agent or prediction.confidence < min_confidence:
            return None
        edges = [edge for edge in agents[request.agent].edges if agents[prediction.team] in edge.targets]
        tool_name, reason = edges[0].tool_name if edges else "wrong_team", "Its examples are the closest in meaning."
        return call(tool_name, reason=reason) if tool_name in tool_names else None

    @cached_property
    def _classifier(self) -> Classifier:
        """For a desk whose router has no examples: it also learns from each agent's description."""
        assert self.desk
        desk = self.desk
        texts = {key: [*desk.examples[key], desk.config.agents[key].description] for key in desk.assignable_agents}
        return Classifier.fit(
            [(text, None if key == desk.config.start else key) for key in texts for text in texts[key] if text]
        )


def _is_answer(message: Message) -> bool:
    return message.role == "assistant" and not message.calls


def _collect_quotes(desk: Desk, agent_name: str, text: str, turn_messages: Sequence[Message]) -> list[str]:
    """The turn's tool results, or else a passage for each question. Empty if one of the questions has no answer."""
    questions = QUESTION_BOUNDARY_PATTERN.split(text)
    results = [message.text for message in turn_messages if message.role == "tool" and not message.is_internal]
    if results and results[-1].startswith(DENIED_OUTPUT):
        return [results[-1].replace(DENIED_OUTPUT, "Your request was not approved.", 1)]
    if results and len(questions) == 1:
        return [] if results[-1].startswith("Error") else results[-1:]
    audience = next((message.scope for message in reversed(turn_messages) if message.retrieval), "external")
    quotes = [_quote_best_passage(desk, agent_name, question, audience) for question in questions]
    return quotes if all(quotes) and len(set(quotes)) == len(quotes) else []


def _quote_prompt_passage(desk: Desk, agent_name: str, prompt: str) -> str:
    """Answers the prompt's last paragraph. The audience is unknown, so a passage for members must be in `prompt`."""
    query = SPEAKER_PATTERN.sub("", prompt.rpartition("\n\n")[2])[-300:]
    return _quote_best_passage(desk, agent_name, query, "external") or _quote_best_passage(
        desk, agent_name, query, "members", required_in=prompt
    )


def _quote_best_passage(desk: Desk, agent_name: str, query: str, audience: str, required_in: str = "") -> str:
    retriever = desk.knowledge.get_retriever(agent_name)
    result = retriever.search_query(query, audience) if retriever else None
    if not (result and result.hits and result.coverage is Coverage.COVERED):
        return ""
    hit = result.hits[0]
    if required_in and hit.passage.text not in required_in:
        return ""
    text = SOFT_LINE_BREAK_PATTERN.sub(" ", hit.passage.text)
    return f"**{hit.passage.heading or hit.passage.title}**\n\n{text} [source: {hit.citation_name}]"
