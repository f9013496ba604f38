"""Each error in a desk file is reported once, with its line and its fix."""

import email
import re
import sys
from datetime import timedelta

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from bot.desk.build import build_desk
from bot.desk.file import DeskFile
from bot.errors import SetupError
from handoff import ScriptedModel

DESK_YAML = """\
model: gpt-6-luna
channels:
  support: "#support"
  dashboard: "#routing"
start: triage
agents:
  billing:
    instructions: Be concise.
  triage:
    instructions: Pick the team.
"""
NEXT_LINE_NUMBER = 11
TOOLS_SOURCE = """
class Opaque: ...
def lookup(invoice: str): ...
def untyped(invoice): ...
def opaque(thing: Opaque): ...
async def slow_switch(ctx): ...
LIMIT = 3
"""


@pytest.fixture
def build_test_desk(tmp_path):
    def build_from_text(text, **modules):
        for name, source in ({"tools": TOOLS_SOURCE} | modules).items():
            (tmp_path / f"{name}.py").write_text(source)
        (tmp_path / "desk.yml").write_text(text, encoding="utf-8")
        return build_desk(DeskFile(tmp_path), lambda _: ScriptedModel())

    return build_from_text


@pytest.fixture
def get_build_error(build_test_desk, tmp_path):
    def get_error_message(text, **modules):
        with pytest.raises(SetupError) as raised:
            build_test_desk(text, **modules)
        (message,) = str(raised.value).splitlines()
        return message.removeprefix(f"{tmp_path / 'desk.yml'}:")

    return get_error_message


@pytest.mark.parametrize(
    ("line", "expected_fix"),
    [
        ("    handofs: [billing]", "agents.triage.handofs: Unknown key. Did you mean 'handoffs'?"),
        ("    handoffs: [biling]", "There is no agent 'biling'. Did you mean 'billing'?"),
        ("    handoffs: billing, triage", "in brackets: [billing, triage]"),
        ("    handoffs: {to: [billing, triage]}", "need `choose` and `tool_name`"),
        ("    handoffs: {to: billing, filter: x}", "Did you mean 'context_filter'?"),
        ("    handoffs: {to: billing, context_filter: last_messages}", "Did you mean 'last_messages(5)'?"),
        ("    handoffs: {to: billing, enabled: tools.slow_switch}", "Remove its `async`"),
        ("    handoffs: {to: billing, input_type: tools.Opaque}", "subclass of pydantic's BaseModel"),
        ("    handoffs: {to: billing, on_handoff: tools.lookup}", "Make tools.lookup take (ctx, input)"),
        ("    handoffs: [billing", "close each quote and bracket"),
        ("    input_guards: tools.lookup", "Make tools.lookup take (text, ctx)"),
        ("    reviewer: triage", "Reviews would never end"),
        ("    instructions: Again.", "also on line 10"),
        ("    name: Ask in #it-help please", "YAML drops '#it-help'"),
        ("    name: Team: billing", "quote text that holds :"),
        ('    name: "C:\\docs"', "single quotes"),
        ("    name: !env TEAM", "no !tags"),
        ("    name: ${TEAM}", "Variables are not filled in"),
        ("    name: {{team}}", "Quote text that starts with {"),
        ("    name: a\x07b", "control character"),
        ("\tname: Triage", "Use spaces, not tabs"),
        ("    tools: tools.lokup", "Did you mean 'lookup'?"),
        ("    tools: tool.lookup", "There is no module tool beside the desk. Did you mean 'tools'?"),
        ("    tools: lookup", "as module.name"),
        ("    tools: tools.untyped", "a named parameter with a type"),
        ("    tools: tools.opaque", "cannot be a tool"),
        ("    tools: tools.LIMIT", "is not a function"),
        ("    examples: [Error: E42]", "agents.triage.examples: This must be one piece of text"),
        ("    examples: absent.txt", "There is no file 'absent.txt'"),
        ("    knowledge: absent", "does not exist"),
        ("    audience: []", "at least one entry"),
        ("    mode: sugest", "'answer' or 'suggest'"),
        ("    terminal: maybe", "Write true or false"),
        ("    mcp: {allow: a}", "either `command`"),
        ("    mcp: {command: x, allow: find, idempotent: fnd}", "Did you mean 'find'?"),
        ("    model: {name: x, base_url: 'localhost:11434'}", "starting with http://"),
        ("    model: {name: x, settings: {stream: true}}", "fills in 'stream' itself"),
        ("  sales:", "agents.sales.instructions: This key is required"),
        ("  sales: Sell things.", "needs keys of its own"),
        ("  sales: {instruction: Sell.}", "Did you mean 'instructions'?"),
        ("handoffs: [billing]", "Check its indentation"),
        ("remind_after: 15", "one number and a unit"),
        ("remind_after: 15ms", "one number and a unit"),
        ("retention: 6m", "m means minutes"),
        ("on_call: alice", "Copy member ID"),
        ("hours: {time_zone: berlin}", "Did you mean 'Europe/Berlin'?"),
        ("hours: {timezone: UTC}", "Did you mean 'time_zone'?"),
        ("hours: {time_zone: UTC, week: {mon-fri: 9:00-5:00}}", "24-hour clock"),
        ("hours: {time_zone: UTC, holidays: [01/02/2027]}", "year first"),
        ("phrases: {thank: Cheers}", "Did you mean 'thanks'?"),
        ("phrases: {announcement: '{team.__class__}'}", "may use {team}"),
    ],
)
def test_config_error_reports_line_and_fix(get_build_error, line, expected_fix):
    message = get_build_error(f"{DESK_YAML}{line}\n")
    assert message.startswith(f"{NEXT_LINE_NUMBER}: ")
    assert expected_fix in message


@pytest.mark.parametrize(
    ("handoffs", "expected_fix"),
    [
        ("[billing, billing]", "both called 'transfer_to_billing'"),
        ("{to: billing, tool_name: a b}", "cannot name a tool"),
    ],
)
def test_invalid_or_duplicate_tool_name_is_reported_at_its_agent(get_build_error, handoffs, expected_fix):
    assert re.match(f"9: agents.triage: .*{expected_fix}", get_build_error(f"{DESK_YAML}    handoffs: {handoffs}"))


@pytest.mark.parametrize("yaml_value", ["#support", "“#support”", '"#support, #it"'])
def test_channel_name_that_yaml_misparses_is_rejected(get_build_error, yaml_value):
    assert get_build_error(DESK_YAML.replace('"#support"', yaml_value)).startswith("3: channels.support: ")


@pytest.mark.parametrize("text", ["", "# nothing", "- a list", "words"])
def test_non_desk_file_error_lists_required_keys(get_build_error, text):
    assert "needs the keys" in get_build_error(text)


@pytest.mark.parametrize(
    "line",
    [
        "fallback: {name: x, api_key: sk-hunter2}",
        "fallback: {name: x, api_key_env: sk-hunter2}",
        "fallback: {name: x, base_url: 'htp://me:hunter2@example.com'}",
        "fallback: {name: x, api_key_env: 'hunter2}",
        "webhooks: {url: 'https://example.com', secret_env: whsec_hunter2}",
    ],
)
def test_secret_in_desk_file_is_omitted_from_errors(get_build_error, line):
    assert "hunter2" not in get_build_error(DESK_YAML + line)


def build_exponential_yaml(first, repeat):
    return f"a0: &a0 {first}\n" + "".join(
        f"a{n + 1}: &a{n + 1} {repeat % ', '.join([f'*a{n}'] * 9)}\n" for n in range(12)
    )


@pytest.mark.parametrize(
    "text",
    [
        build_exponential_yaml("[x]", "[%s]"),
        build_exponential_yaml("{x: y}", "{<<: [%s]}"),
        build_exponential_yaml("x" * 50_000, "[%s]"),
        "a: &a [*a]",
        "a: &a {<<: *a}",
        "a:\n  " + "- " * 5000,
        "#" * 1_000_001,
    ],
    ids=["aliases", "merges", "long text", "a loop", "a merged loop", "nesting", "bytes"],
)
def test_desk_file_over_limits_is_rejected(get_build_error, text):
    assert re.search("at most|over the limit", get_build_error(DESK_YAML + text))


def test_ambiguous_yaml_scalars_are_parsed_as_the_field_type(build_test_desk):
    text = """\
    handoffs: no
  no:
    instructions: 1.10
    model: {name: 4, settings: {temperature: 0.2, logprobs: false, effort: none, day: 2027-13-45}}
remind_after: 2 Hours
"""
    config = build_test_desk(DESK_YAML.replace('"#support"', "https://acme.slack.com/archives/C0123") + text).config
    assert (config.agents["triage"].handoffs[0].to, config.agents["no"].instructions) == (["no"], "1.10")
    expected_settings = {"temperature": 0.2, "logprobs": False, "effort": "none", "day": "2027-13-45"}
    assert config.agents["no"].model.settings == expected_settings
    assert (config.remind_after, config.channels.support) == (timedelta(hours=2), "C0123")


def test_yaml_anchors_and_merge_keys_are_supported(build_test_desk):
    text = """\
  a: &a {instructions: A, name: A, description: A}
  b: &b {<<: *a, name: B}
  c: {description: C, <<: [*b, *a]}
  d: *b
"""
    agents = build_test_desk(DESK_YAML + text).config.agents
    read = {key: agent.model_dump(exclude_unset=True) for key, agent in agents.items()}
    assert read == yaml.safe_load(DESK_YAML + text)["agents"]


@pytest.mark.parametrize(
    ("source", "expected_fix"),
    [
        ("\ndef (", "invalid syntax. Fix {}:2."),
        ("\nimport absent_library", "Install it, or fix {}:2."),
        ("import os\nos.environ['ABSENT']", "KeyError: 'ABSENT'. Fix {}:2."),
        ("\nraise SystemExit(3)", "Fix {}:2."),
    ],
)
def test_module_import_error_reports_line_in_that_module(get_build_error, tmp_path, source, expected_fix):
    assert expected_fix.format(tmp_path / "tools.py") in get_build_error(
        DESK_YAML + "    tools: tools.lookup", tools=source
    )


def test_desk_module_never_shadows_standard_library_module(get_build_error):
    assert "Rename email.py" in get_build_error(DESK_YAML + "    tools: email.lookup", email=TOOLS_SOURCE)
    assert sys.modules["email"] is email


def test_rebuilt_desk_loads_current_code(build_test_desk):
    tools = "import prices\ndef price(): return prices.PRICE"
    for price in (1, 2):
        desk = build_test_desk(DESK_YAML + "    tools: tools.price", tools=tools, prices=f"PRICE = {price}")
        assert desk.team.start.tools[0]() == price


TEXT_FRAGMENTS = [
    *"\n\n\n:-[]{},&*!|>#'\"?",
    "  ",
    "    ",
    ": ",
    "- ",
    "<<",
    "x",
    "model",
    "hours",
    "mcp",
    "examples",
    "!!int ",
]


@settings(max_examples=150)
@given(st.lists(st.sampled_from(TEXT_FRAGMENTS), max_size=8).map("".join), st.integers(0, len(DESK_YAML)))
def test_random_typo_never_raises_unhandled_exception(tmp_path_factory, slip, at):
    path = tmp_path_factory.getbasetemp() / "slip.yml"
    path.write_text(DESK_YAML[:at] + slip + DESK_YAML[at:])
    try:
        assert DeskFile(path).config.agents
    except SetupError as error:
        assert re.match(rf"{re.escape(str(path))}:\d+: ", str(error))
