"""The schema of desk.yml."""

# ruff: noqa: RUF012  (pydantic copies mutable defaults)

import shlex
from datetime import timedelta
from typing import Any, Literal, Self

from pydantic import Field, HttpUrl, field_validator, model_validator

from bot.desk.config.fields import (
    Audiences,
    ChannelReference,
    ConfigSection,
    Duration,
    MentionTarget,
    NonEmptyText,
    OneOrMany,
    ShorthandSection,
    VariableName,
)
from bot.desk.config.knowledge import KnowledgeConfig
from bot.desk.config.queues import DEFAULT_QUEUE_NAME, QueueConfig, QueueName, QueueSettings
from bot.desk.config.tracker import TrackerConfig
from bot.text.suggestions import format_suggestion
from handoff.events import History

RESERVED_REQUEST_FIELDS = ("model", "messages", "input", "instructions", "tools", "stream")

AnswerMode = Literal["answer", "suggest"]
ModelApi = Literal["responses", "chat"]
WebhookEvent = Literal["escalated", "claimed", "resolved", "approved", "denied"]


class PriceConfig(ConfigSection):
    """The price of a million tokens."""

    input: float = Field(ge=0)
    cached_input: float | None = Field(None, ge=0, description="Defaults to `input`.")
    output: float = Field(ge=0)

    def compute_cost(self, input_tokens: int, cached_input_tokens: int, output_tokens: int) -> float:
        """`input_tokens` includes `cached_input_tokens`."""
        cached_price = self.input if self.cached_input is None else self.cached_input
        input_cost = (input_tokens - cached_input_tokens) * self.input + cached_input_tokens * cached_price
        return (input_cost + output_tokens * self.output) / 1_000_000


class ModelConfig(ShorthandSection):
    name: NonEmptyText
    base_url: HttpUrl | None = Field(None, description="Defaults to the desk model's, OPENAI_BASE_URL, or OpenAI.")
    api_key_env: VariableName | None = Field(None, description="The variable that holds this server's key.")
    headers: dict[str, str] = Field({}, description="More HTTP headers for each request. Not for secrets.")
    api: ModelApi | None = None
    settings: dict[str, Any] = Field({}, description="More fields for each request, such as temperature.")
    timeout: Duration = timedelta(seconds=60)
    price: PriceConfig | None = None

    @field_validator("settings")
    @classmethod
    def _reject_reserved_fields(cls, settings: dict[str, Any]) -> dict[str, Any]:
        if reserved_keys := [key for key in settings if key in RESERVED_REQUEST_FIELDS]:
            raise ValueError(f"Switchboard fills in {reserved_keys[0]!r} itself. Remove it")
        return settings


class HandoffConfig(ShorthandSection):
    to: OneOrMany[NonEmptyText] = Field(
        min_length=1, description="An agent, or several together with choose and tool_name."
    )
    tool_name: str = ""
    description: str = ""
    context_filter: str | None = Field(
        None, description="user_messages_only, without_tools, last_messages(N) or module.function."
    )
    history: History | None = None
    input_type: str | None = Field(None, description="module.Class, a pydantic model that the model fills in.")
    on_handoff: str | None = Field(None, description="module.function(ctx, input); raising vetoes the transfer.")
    enabled: str = Field("true", description="true, false or module.function(ctx).")
    choose: str | None = Field(None, description="module.function(ctx, input), which returns one of `to`.")

    @model_validator(mode="after")
    def _validate_targets(self) -> Self:
        if len(self.to) > 1 and not (self.choose and self.tool_name):
            raise ValueError("Several agents in one `to` need `choose` and `tool_name`. Add them, or list each apart")
        return self


class McpServerConfig(ConfigSection):
    command: list[NonEmptyText] = Field([], description="The program and its arguments, for a server on stdio.")
    url: HttpUrl | None = Field(None, description="For a server on streamable HTTP.")
    env: OneOrMany[VariableName] = Field([], description="Variables to pass on to the command.")
    token_env: VariableName | None = Field(None, description="The variable that holds the URL's bearer token.")
    allow: OneOrMany[NonEmptyText] = Field(min_length=1, description="The only tools that the agent gets.")
    without_approval: OneOrMany[NonEmptyText] = Field([], description="Allowed tools that run without asking staff.")
    idempotent: OneOrMany[NonEmptyText] = Field([], description="Allowed tools that may run again after a crash.")
    read_only: OneOrMany[NonEmptyText] = Field(
        [], description="Allowed tools that change nothing. They need no approval."
    )
    timeout: Duration = timedelta(seconds=30)

    @field_validator("command", mode="before")
    @classmethod
    def _split_command(cls, value: Any) -> Any:
        return shlex.split(value.replace("\\", "\\\\")) if isinstance(value, str) else value  # Keeps Windows paths.

    @model_validator(mode="after")
    def _validate_options(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("Give either `command`, for a server on stdio, or `url`")
        if (self.env and self.url) or (self.token_env and self.command):
            raise ValueError("Use `env` with a command, and `token_env` with a URL")
        for name in (*self.without_approval, *self.idempotent, *self.read_only):
            if name not in self.allow:
                raise ValueError(f"{name!r} is not under `allow`. {format_suggestion(name, self.allow)}")
        return self


class AgentConfig(ConfigSection):
    instructions: NonEmptyText
    name: str = Field("", max_length=200, description='Announced as "NAME now".')
    description: str = Field("", description="Tells other agents what to send here.")
    model: ModelConfig | None = None
    tools: OneOrMany[NonEmptyText] = Field([], description="module.function, from a module beside desk.yml.")
    mcp: OneOrMany[McpServerConfig] = []
    handoffs: OneOrMany[HandoffConfig] = []
    delegates: OneOrMany[NonEmptyText] = Field([], description="Agents that do a subtask for this one and report back.")
    examples: list[NonEmptyText] | NonEmptyText = Field(
        [], description="First messages for the router: a list, or a file."
    )
    knowledge: OneOrMany[KnowledgeConfig] = []
    terminal: bool = False
    procedure: OneOrMany[NonEmptyText] = []
    done_when: str = ""
    reviewer: str | None = Field(None, description="An agent that checks each draft.")
    input_guards: OneOrMany[NonEmptyText] = []
    output_guards: OneOrMany[NonEmptyText] = []
    audience: Audiences | None = Field(None, description="Who it serves. Defaults to the desk's.")
    on_call: OneOrMany[MentionTarget] = []
    mode: AnswerMode | None = None
    queue: NonEmptyText = Field(DEFAULT_QUEUE_NAME, description="The queue that gets its cards.")


class ChannelsConfig(ConfigSection):
    help: OneOrMany[ChannelReference] = Field([], description="Every new message here is a request.")
    support: ChannelReference = Field(description="Private. Pages land here, and its members are the staff.")
    dashboard: ChannelReference = Field(description="Private. Routing decisions land here.")


class RouterConfig(ShorthandSection):
    enabled: bool = True
    learn: bool = Field(True, description="Learn from corrections, and from triage decisions that stood.")
    sample: float = Field(0.05, ge=0, le=1, description="The share of sure messages still sent through triage.")
    speculate: bool = Field(True, description="Start the likeliest team's model call beside triage's.")


class WebhookConfig(ConfigSection):
    url: HttpUrl
    secret_env: VariableName = Field(description="The variable that holds the signing secret.")
    events: OneOrMany[WebhookEvent] = ["escalated", "claimed", "resolved"]


class DeskConfig(QueueSettings):
    model: ModelConfig
    channels: ChannelsConfig
    start: NonEmptyText = Field(description="The agent that sees a new thread first.")
    agents: dict[NonEmptyText, AgentConfig] = Field(min_length=1, max_length=100)
    api: ModelApi | None = None
    fallback: ModelConfig | None = Field(None, description="Asked when an agent's own model fails.")
    embeddings: ModelConfig | None = Field(None, description="Replaces the local, English embedding model.")
    history: History = "brief"
    context_filter: str | None = Field(None, description="For each handoff that has none of its own.")
    max_handoff_depth: int = Field(3, ge=0, le=20)
    max_steps: int = Field(50, ge=1, le=500)
    mode: AnswerMode = "answer"
    audience: Audiences = ["members"]
    workflows: OneOrMany[NonEmptyText] = Field([], description="Workflow or bot ids whose posts count as requests.")
    queues: dict[QueueName, QueueConfig] = Field({}, max_length=20)
    tracker: TrackerConfig | None = Field(None, description="Where the default queue's tickets go.")
    approval_timeout: Duration = timedelta(days=2)
    ping_on_refusal: bool = False
    turns_per_minute: int = Field(20, ge=1, description="For one requester on one worker; the rest wait.")
    router: RouterConfig = RouterConfig()
    webhooks: OneOrMany[WebhookConfig] = []
    phrases: dict[str, NonEmptyText] = {}

    @model_validator(mode="after")
    def _inherit_model_server(self) -> Self:
        """A model without `base_url` uses the desk model's server, so that conversations reach no other by default."""
        models = {"fallback": self.fallback, "embeddings": self.embeddings} | {
            f"agents.{name}.model": agent.model for name, agent in self.agents.items()
        }
        for key_path, model in models.items():
            if model is None or model.base_url:
                continue
            if self.model.base_url and model.api_key_env not in (None, self.model.api_key_env):
                raise ValueError(
                    f"{key_path} has its own `api_key_env` and no `base_url`, while the desk's `model` has a "
                    "`base_url`. Add the `base_url` of the server that this key is for"
                )
            model.base_url = self.model.base_url
            model.api_key_env = model.api_key_env or self.model.api_key_env
            model.headers = self.model.headers | model.headers
            if model.base_url:
                model.api = model.api or self.model.api
        return self

    def list_assignable_agents(self) -> list[str]:
        """The agents that can own a thread: all but those that are only delegates or reviewers."""
        agents = self.agents.values()
        helpers = {name for agent in agents for name in (*agent.delegates, agent.reviewer)}
        targets = {self.start, *(name for agent in agents for handoff in agent.handoffs for name in handoff.to)}
        return [name for name in self.agents if name in targets or name not in helpers]
