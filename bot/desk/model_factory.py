"""Creates the clients of a desk's models. They share one connection pool."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from bot.desk.config.models import DeskConfig, ModelConfig
from bot.desk.config.yaml_loader import KeyPath
from bot.errors import SetupError
from bot.settings import format_unset_variable_error
from handoff import Model


@asynccontextmanager
async def open_model_factory(desk_config: DeskConfig) -> AsyncIterator[Callable[[ModelConfig], Model]]:
    import httpx2
    from openai import DefaultAioHttpClient

    from handoff.openai import OpenAIModel

    def create_model(config: ModelConfig) -> Model:
        variable = get_api_key_variable(config)
        api_key = os.environ.get(variable, "").strip() if variable else ""
        base_url = str(config.base_url or os.environ.get("OPENAI_BASE_URL", "")).strip()
        if config.api_key_env and not api_key:
            raise SetupError(format_unset_variable_error(config.api_key_env, f"Set it to the key for {config.name}."))
        if not (api_key or base_url):
            raise SetupError(
                format_unset_variable_error("OPENAI_API_KEY", "Set it, or set OPENAI_BASE_URL to another server.")
            )
        return OpenAIModel(
            config.name,
            base_url=base_url or None,
            api_key=api_key,
            api=config.api or desk_config.api,
            headers=config.headers,
            settings=config.settings,
            timeout=config.timeout.total_seconds(),
            http_client=http_client,
        )

    async with DefaultAioHttpClient(limits=httpx2.Limits(max_connections=2_000)) as http_client:
        yield create_model


def get_api_key_variable(config: ModelConfig) -> str | None:
    """OPENAI_API_KEY is sent only to OpenAI or OPENAI_BASE_URL, never to a `base_url` from desk.yml."""
    return config.api_key_env or (None if config.base_url else "OPENAI_API_KEY")


def list_distinct_models(desk_config: DeskConfig) -> list[tuple[KeyPath, ModelConfig]]:
    """Each distinct model, with the first key path that names it."""
    by_path: dict[KeyPath, ModelConfig | None] = {("model",): desk_config.model, ("fallback",): desk_config.fallback}
    by_path |= {("agents", key, "model"): agent.model for key, agent in desk_config.agents.items()}
    distinct: list[tuple[KeyPath, ModelConfig]] = []
    for key_path, model in by_path.items():
        if model and all(model != other for _, other in distinct):
            distinct.append((key_path, model))
    return distinct
