"""What an agent is told before each request (date, requester and passages), and its search tool."""

import asyncio
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo

from bot.desk.config.models import DeskConfig
from bot.desk.users import Audience, User
from bot.knowledge.base import KnowledgeBase
from bot.knowledge.results import ConversationMessage, Coverage, SearchResult
from handoff import Context, Message, Retrieval, RetrievedText, Source, Tool, tool

SEARCH_TOOL_NAME = "search_knowledge"
KNOWLEDGE_PROMPT = (
    "Answer from knowledge passages where they apply, and cite each one that you use as [source: its name]."
)
ROUTING_AGENT_PROMPT = (
    "Staff saved these answers to requests that no team covers. If one answers this request, reply from it instead of "
    "transferring or escalating, and cite it as [source: its name]."
)
HEADER_PREFIX = "Today is "
NOT_INDEXED_RESULT = SearchResult(Coverage.UNCOVERED, (), "The knowledge pages are not available yet.")
AUDIENCE_DESCRIPTIONS: dict[Audience, str] = {"members": "member", "guests": "guest", "external": "external"}


@dataclass
class AgentKnowledge:
    agent_name: str
    knowledge: KnowledgeBase
    has_sources: bool  # Without sources, the agent has no search tool, and searches only saved answers.
    clock: Callable[[], float]
    time_zone: tzinfo

    async def build_request_note(self, question: str, ctx: Context[User]) -> RetrievedText | str:
        """The note is appended to the history. In the system prompt, a new date or user would change its prefix."""
        messages, header = ctx.state.get_visible_messages(), self._format_header(ctx.app)
        header = "" if header == _find_latest_header(messages) else header
        result = NOT_INDEXED_RESULT
        if retriever := self.knowledge.get_retriever(self.agent_name):
            conversation, prompt_texts = _build_conversation(messages, question), _list_search_texts(messages)
            result = await asyncio.to_thread(
                retriever.search_conversation, conversation, ctx.app.audience, prompt_texts
            )
        if not (self.has_sources or result.hits):
            return header
        text = result.text if self.has_sources else KNOWLEDGE_PROMPT + result.passage_text
        return _build_retrieved_text(f"{header}\n{text}" if header else text, result)

    async def search_passages(self, query: str, ctx: Context[User]) -> RetrievedText:
        result = NOT_INDEXED_RESULT
        if retriever := self.knowledge.get_retriever(self.agent_name):
            prompt_texts = _list_search_texts(ctx.state.get_visible_messages())
            result = await asyncio.to_thread(retriever.search_query, query, ctx.app.audience, prompt_texts)
        return _build_retrieved_text(result.text, result)

    def build_search_tool(self) -> Tool:
        return tool(
            self.search_passages, name=SEARCH_TOOL_NAME, description="Search your team's pages.", read_only=True
        )

    def _format_header(self, user: User | None) -> str:
        """`user` is None if a library caller passed no context."""
        date = f"{HEADER_PREFIX}{datetime.fromtimestamp(self.clock(), self.time_zone):%A %Y-%m-%d}."
        if user is None:
            return date
        # A user chooses their own name, so it is quoted.
        return (
            f"{date} Requester: {json.dumps(user.name, ensure_ascii=False)} ({AUDIENCE_DESCRIPTIONS[user.audience]})."
        )


async def recall_covering_passages(
    knowledge: KnowledgeBase, agent_name: str, question: str, ctx: Context[User]
) -> RetrievedText | str:
    """The `recall` of a routing-only agent. A weak match adds nothing, so that the agent routes the question."""
    if not (retriever := knowledge.get_retriever(agent_name)):
        return ""
    prompt_texts = _list_search_texts(ctx.state.get_visible_messages())
    result = await asyncio.to_thread(retriever.search_query, question, ctx.app.audience, prompt_texts)
    if result.coverage is not Coverage.COVERED or not result.hits:
        return ""
    return _build_retrieved_text(ROUTING_AGENT_PROMPT + result.passage_text, result)


def is_routing_only(config: DeskConfig, agent_name: str) -> bool:
    """Such an agent gets no request note, which would only lengthen each routing decision."""
    agent = config.agents[agent_name]
    return agent_name == config.start and bool(agent.handoffs) and not (agent.knowledge or agent.tools or agent.mcp)


def _find_latest_header(messages: Sequence[Message]) -> str:
    notes = (message.text for message in reversed(messages) if message.role == "note" and message.is_internal)
    return next((text.partition("\n")[0] for text in notes if text.startswith(HEADER_PREFIX)), "")


def _build_conversation(messages: Sequence[Message], question: str) -> list[ConversationMessage]:
    """Return the earlier requests and replies, followed by `question`, which joins the open turn's messages."""
    conversation = [
        ConversationMessage(message.text, is_reply=message.role != "user")
        for message in messages
        if message.role in ("user", "assistant", "staff") and not (message.is_internal or message.calls)
    ]
    while conversation and not conversation[-1].is_reply and conversation[-1].text in question:
        conversation.pop()
    return [*conversation, ConversationMessage(question)]


def _list_search_texts(messages: Sequence[Message]) -> list[str]:
    return [message.text for message in messages if message.retrieval]


def _build_retrieved_text(text: str, result: SearchResult) -> RetrievedText:
    passages = {hit.citation_name: hit.passage for hit in result.hits}
    sources = tuple(Source(name=name, title=passage.title, url=passage.url) for name, passage in passages.items())
    return RetrievedText(text, Retrieval(coverage=result.coverage.value, sources=sources))
