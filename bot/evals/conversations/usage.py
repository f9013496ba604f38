"""Counts the calls, tokens and cost of the models that a test run uses."""

from dataclasses import dataclass, field

from bot.desk.config.models import ModelConfig
from handoff import Model, Reply, Request


@dataclass
class Usage:
    call_count: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0
    unpriced_model_names: set[str] = field(default_factory=set)


@dataclass
class MeteredModel:
    model: Model
    config: ModelConfig
    usage: Usage

    async def step(self, request: Request) -> Reply:
        reply = await self.model.step(request)
        self.usage.call_count += 1
        self.usage.input_tokens += reply.input_tokens
        self.usage.output_tokens += reply.output_tokens
        if price := self.config.price:
            self.usage.cost += price.compute_cost(reply.input_tokens, reply.cached_input_tokens, reply.output_tokens)
        else:
            self.usage.unpriced_model_names.add(self.config.name)
        return reply
