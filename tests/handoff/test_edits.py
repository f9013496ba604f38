"""The old text of an edited or deleted message is removed from the whole state."""

import pytest

from handoff import Agent, Handoff, ScriptedModel, State, apply, run
from handoff import events as ev
from handoff.testing import call, say, transfer
from tests.handoff.helpers import create_recording_tool

OLD_TEXT = 'My "password" is hunter2\nand my PIN is 7731'


def mask_pin(messages, ctx):
    return [message.but(text=message.text.replace("7731", "****")) for message in messages]


def drop_first_message(messages, ctx):
    return messages[1:]


@pytest.mark.parametrize("history", ["full", "brief", "nested"])
@pytest.mark.parametrize("context_filter", [None, mask_pin, drop_first_message])
@pytest.mark.parametrize("new_text", [None, "Never mind, 7731"])
async def test_no_copy_of_the_old_text_remains(history, context_filter, new_text):
    handoff = Handoff(Agent("back"), history=history, context_filter=context_filter)
    agent = Agent("front", tools=[create_recording_tool()[0]], handoffs=[handoff])
    state = apply(State(run_id="run", agent_name="front"), ev.Asked(text=OLD_TEXT, id="1"))
    state = apply(state, ev.Asked(text="Unrelated invoice", id="2"))
    # A filter that drops the message leaves no text to search for, so this script quotes it only otherwise.
    lookups = [] if context_filter is drop_first_message else [call("lookup", id=OLD_TEXT)]
    model = ScriptedModel(*lookups, transfer("back", reason="Uses hunter2", summary="Said hunter2"), say("Done."))
    state = (await run(agent, state=state, model=model)).state
    assert "hunter2" in state.model_dump_json()
    edited = apply(state, ev.Edited(id="1", text=new_text))
    assert "hunter2" not in edited.model_dump_json()
    assert "Unrelated invoice" in str(edited.get_visible_messages())
    assert not context_filter or "7731" not in str(edited.get_visible_messages())


async def test_already_trimmed_message_is_removed_from_nested_transcript():
    state = apply(State(run_id="run", agent_name="front"), ev.Asked(text=OLD_TEXT, id="1"))
    agent, model = Agent("front", handoffs=[Agent("back")]), ScriptedModel(transfer("back"), say("Done."))
    state = apply((await run(agent, state=state, model=model, history="nested")).state, ev.Trimmed(count=1))
    assert "hunter2" not in apply(state, ev.Edited(id="1", text=None)).model_dump_json()
