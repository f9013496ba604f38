"""The fake OpenAI server, tested with the real client."""

import openai
import pytest

from bot.sandbox import FakeOpenAI, ModelReply, ToolCall

USER_MESSAGE = {"role": "user", "content": "hello"}
TOOL_CALL_MESSAGE = {
    "role": "assistant",
    "content": None,
    "tool_calls": [{"id": "c1", "type": "function", "function": {"name": "look", "arguments": "{}"}}],
}
TOOL_RESULT_MESSAGE = {"role": "tool", "tool_call_id": "c1", "content": "found"}
NON_STRICT_SCHEMA = {"type": "object", "properties": {"id": {"type": "string"}}, "additionalProperties": False}


def build_tools(name="look", **fields):
    return [{"type": "function", "function": {"name": name, **fields}}]


@pytest.fixture
async def server():
    async with FakeOpenAI(lambda request: "Hi.") as server:
        yield server


@pytest.fixture
async def model(server):
    async with openai.AsyncOpenAI(base_url=server.url, api_key="none", max_retries=0) as client:
        yield client


async def test_both_apis_are_parsed_into_same_model_request(server, model):
    messages = [{"role": "system", "content": "Be brief."}, USER_MESSAGE, TOOL_CALL_MESSAGE, TOOL_RESULT_MESSAGE]
    completion = await model.chat.completions.create(model="any", messages=messages, tools=build_tools())
    response = await model.responses.create(
        model="any",
        store=False,
        instructions="Be brief.",
        tools=[{"type": "function", "name": "look"}],
        input=[
            {"role": "user", "content": [{"type": "input_text", "text": "hello"}]},
            {"type": "function_call", "call_id": "c1", "name": "look", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "c1", "output": "found"},
        ],
    )
    assert completion.choices[0].message.content == response.output_text == "Hi."
    assert completion.usage.prompt_tokens > 0 < response.usage.output_tokens
    parsed_requests = [(request.instructions, request.messages, request.tools) for request in server.requests]
    assert parsed_requests == [("Be brief.", [USER_MESSAGE, TOOL_CALL_MESSAGE, TOOL_RESULT_MESSAGE], ["look"])] * 2


@pytest.mark.parametrize(
    ("fields", "expected_reason"),
    [
        ({"messages": [USER_MESSAGE, TOOL_CALL_MESSAGE]}, "No result follows"),
        ({"messages": [USER_MESSAGE, TOOL_CALL_MESSAGE, USER_MESSAGE, TOOL_RESULT_MESSAGE]}, "No result follows"),
        ({"messages": [USER_MESSAGE, TOOL_RESULT_MESSAGE]}, "No tool call found"),
        (
            {
                "messages": [
                    USER_MESSAGE,
                    TOOL_CALL_MESSAGE,
                    TOOL_RESULT_MESSAGE,
                    TOOL_CALL_MESSAGE,
                    TOOL_RESULT_MESSAGE,
                ]
            },
            "repeated",
        ),
        ({"tools": build_tools("請求")}, "Invalid tool name"),
        ({"tools": build_tools(strict=True, parameters=NON_STRICT_SCHEMA)}, "must be required"),
        ({"tools": build_tools(), "model": "gpt-6-luna"}, "Use /v1/responses"),
        ({"tools": build_tools(), "model": "gpt-6.2-sol", "reasoning_effort": "none"}, "effort 'none'"),
        ({"model": "gpt-6-luna", "max_tokens": 9}, "max_tokens"),
        ({"model": "gpt-6-luna", "temperature": 0}, "temperature"),
        ({"parallel_tool_calls": False}, "only allowed"),
        ({"store": True}, "store=false"),
    ],
)
async def test_request_invalid_for_openai_is_rejected(server, model, fields, expected_reason):
    with pytest.raises(openai.BadRequestError, match=expected_reason):
        await model.chat.completions.create(**{"model": "any", "messages": [USER_MESSAGE], **fields})
    assert len(server.rejection_reasons) == 1


async def test_function_call_with_item_id_requires_its_reasoning_item(server, model):
    server.respond = lambda request: ModelReply(tool_calls=[ToolCall("look", {"id": 1}, "c1")])
    first = await model.responses.create(model="gpt-6.2-sol", input="hello", store=False)
    reasoning, call = (item.model_dump(exclude_none=True) for item in first.output)
    result = {"type": "function_call_output", "call_id": "c1", "output": "found"}
    await model.responses.create(model="gpt-6.2-sol", input=[USER_MESSAGE, reasoning, call, result], store=False)
    with pytest.raises(openai.BadRequestError, match="without its required reasoning"):
        await model.responses.create(model="gpt-6.2-sol", input=[USER_MESSAGE, call, result], store=False)


async def test_refusals_truncations_and_errors_match_each_api_format(server, model):
    async def refuse(request):
        return ModelReply(refusal="No.", finish_reason="length", usage=False)

    server.respond = refuse
    completion = await model.chat.completions.create(model="any", messages=[USER_MESSAGE])
    response = await model.responses.create(model="any", input="hello", store=False)
    assert completion.choices[0].message.refusal == response.output[0].content[0].refusal == "No."
    assert (completion.choices[0].finish_reason, response.incomplete_details.reason) == ("length", "max_output_tokens")
    assert completion.usage is response.usage is None

    server.respond = lambda request: ModelReply.from_error(429, "insufficient_quota")
    with pytest.raises(openai.RateLimitError) as caught:
        await model.responses.create(model="any", input="hello", store=False)
    assert caught.value.code == "insufficient_quota"
