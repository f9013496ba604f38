"""Drafts a reply for staff to edit, with one model call and no tools. The run does not change."""

import asyncio
from collections.abc import Awaitable, Callable

from bot.desk.citations import split_citations
from bot.desk.desk import Desk
from bot.logs import describe_error, log
from bot.runs.state import Run
from bot.runs.transcript import format_conversation, list_posted_messages
from handoff import Agent, Context, Message, Reply, Request, RetrievedText
from handoff.guards import evaluate_guards
from handoff.tools import invoke_callback

DRAFT_PROMPT = (
    "A staff member now has this conversation. Draft their next reply to the requester, in the requester's language. "
    "Write only the reply. You have no tools: use only the conversation and the passages, "
    "and claim no action that the conversation does not show."
)
DRAFT_TIMEOUT_SECONDS = 60
MAX_MESSAGE_COUNT = 50
UsageRecorder = Callable[[Run, str, Reply], Awaitable[None]]  # The string is the name of the drafting agent.


async def draft_staff_reply(run: Run, desk: Desk, record_usage: UsageRecorder) -> str | None:
    """Returns None if no agent may read the run, or if the model fails."""
    if not (agent := _find_drafting_agent(run, desk)):
        return None
    try:
        async with asyncio.timeout(DRAFT_TIMEOUT_SECONDS):
            reply = await desk.team.resolve_model(agent).step(await _build_request(run, desk, agent))
    except Exception as error:  # Knowledge and prompts run the desk's own code, which may raise anything.
        log.warning("draft_failed", run=run.id, error=describe_error(error))
        return None
    log.info("reply_drafted", run=run.id, input_tokens=reply.input_tokens, output_tokens=reply.output_tokens)
    await record_usage(run, agent.name, reply)
    return None if reply.refusal else split_citations(reply.text, ())[0].strip() or None


def _find_drafting_agent(run: Run, desk: Desk) -> Agent | None:
    """A private queue's text goes only to the model of one of that queue's agents."""
    agent_name: str | None = run.next_agent
    if desk.get_agent_queue(run.next_agent).name != run.queue.name:
        agent_name = desk.find_queue_agent(run.queue.name) or (None if run.queue.is_private else run.next_agent)
    if not agent_name or run.queue.is_text_withheld or desk.is_paused(agent_name):
        return None
    return desk.team.agents.get(agent_name)


async def _build_request(run: Run, desk: Desk, agent: Agent) -> Request:
    messages = await _list_readable_messages(run, agent)
    # `recall` omits the passages that the history already has, so it gets a history without them.
    context = Context(run.acting_user, run.conversation.but(agent_name=agent.name, history=tuple(messages)))
    query = next((message.text for message in reversed(messages) if message.role == "user"), "")
    recalled = await invoke_callback(agent.recall, query, context, source="recall") if agent.recall and query else ""
    passages = recalled.text if isinstance(recalled, RetrievedText) else recalled
    text = "\n\n".join(filter(None, [passages, "Conversation:", format_conversation(run, desk, messages)]))
    instructions = f"{await agent.build_prompt(context)}\n\n{DRAFT_PROMPT}"
    return Request(agent.name, instructions, [Message(role="user", text=text)])


async def _list_readable_messages(run: Run, agent: Agent) -> list[Message]:
    """The latest posted messages, without those of another audience or that an input guard rejects."""
    context, messages = Context(run.acting_user, run.conversation), []
    for message in list_posted_messages(run)[-MAX_MESSAGE_COUNT:]:
        if message.is_internal or not run.conversation.is_in_scope(message):
            continue
        if message.role != "user" or not await evaluate_guards(agent.input_guards, message.text, context):
            messages.append(message.but(visible_to=(agent.name,)))
    return messages
