"""Loads and validates desk.yml. Each error is reported with its line and its fix."""

import os
from pathlib import Path

from pydantic import ValidationError

from bot.desk.config.errors import filter_root_errors, format_error_message
from bot.desk.config.models import DeskConfig
from bot.desk.config.queues import DEFAULT_QUEUE_NAME
from bot.desk.config.yaml_loader import KeyPath, YamlLoader
from bot.desk.phrases import extract_placeholders, load_default_phrases
from bot.errors import SetupError
from bot.settings import format_unset_variable_error
from bot.text.suggestions import format_suggestion

STARTER_DIRECTORY = Path(__file__).parent / "starter"
MAX_INSPECTED_ERRORS = 100
MAX_DISPLAYED_ERRORS = 10


class DeskFile:
    """A validated desk.yml. The Python modules that it names have not been imported yet."""

    def __init__(self, path: Path) -> None:
        self.path = path / "desk.yml" if path.is_dir() else path
        if not self.path.is_file():
            raise SetupError(f"There is no desk at {self.path}. Give --desk PATH, or run `switchboard init DIR`.")
        self.directory = self.path.absolute().parent.resolve()
        loader = YamlLoader(self.path)
        self.build_error = loader.build_error
        if not isinstance(values := loader.load_values(), dict):
            raise self.build_error((), "A desk needs the keys model, channels, start and agents.")
        try:
            self.config = DeskConfig.model_validate(values)
        except ValidationError as validation_error:
            errors = filter_root_errors(validation_error.errors()[:MAX_INSPECTED_ERRORS])[:MAX_DISPLAYED_ERRORS]
            lines = (str(self.build_error(error["loc"], format_error_message(error))) for error in errors)
            raise SetupError("\n".join(lines)) from None
        self._check_agent_references()
        self._check_reviewers()
        self._check_queues()
        self._check_private_boundaries()
        self._check_phrases()

    def require_variable(self, name: str, key_path: KeyPath) -> str:
        """Return the environment variable `name`, which the desk refers to at `key_path`."""
        if value := os.environ.get(name, "").strip():
            return value
        hint = "Set it in the environment, or in .env beside the desk."
        raise self.build_error(key_path, format_unset_variable_error(name, hint))

    def validate_webhook_secrets(self) -> None:
        for index, webhook in enumerate(self.config.webhooks):
            self.require_variable(webhook.secret_env, ("webhooks", index, "secret_env"))

    def _list_helper_references(self, agent_name: str) -> list[tuple[KeyPath, str]]:
        """The agent's delegates and reviewer."""
        agent = self.config.agents[agent_name]
        references: list[tuple[KeyPath, str]] = [
            (("agents", agent_name, "delegates", index), name) for index, name in enumerate(agent.delegates)
        ]
        return [*references, (("agents", agent_name, "reviewer"), agent.reviewer)] if agent.reviewer else references

    def _check_agent_references(self) -> None:
        agents = self.config.agents
        references: list[tuple[KeyPath, str]] = [(("start",), self.config.start)]
        for agent_name, agent in agents.items():
            for index, handoff in enumerate(agent.handoffs):
                references += [(("agents", agent_name, "handoffs", index), target) for target in handoff.to]
            references += self._list_helper_references(agent_name)
        for key_path, name in references:
            if name not in agents:
                raise self.build_error(key_path, f"There is no agent {name!r}. {format_suggestion(name, agents)}")

    def _check_reviewers(self) -> None:
        agents = self.config.agents
        for agent_name in agents:
            chain = [agent_name]
            while (reviewer := agents[chain[-1]].reviewer) and reviewer not in chain:
                chain.append(reviewer)
            if reviewer == agent_name:
                message = f"Reviews would never end: {' -> '.join([*chain, agent_name])}. Remove one."
                raise self.build_error(("agents", agent_name, "reviewer"), message)

    def _check_queues(self) -> None:
        config = self.config
        if DEFAULT_QUEUE_NAME in config.queues:
            message = "The default queue is `channels.support`, and its keys are the desk's own. Rename this queue."
            raise self.build_error(("queues", DEFAULT_QUEUE_NAME), message)
        queue_names = [DEFAULT_QUEUE_NAME, *config.queues]
        for agent_name, agent in config.agents.items():
            if agent.queue not in queue_names:
                message = f"There is no queue {agent.queue!r}. {format_suggestion(agent.queue, queue_names)}"
                raise self.build_error(("agents", agent_name, "queue"), message)

    def _check_private_boundaries(self) -> None:
        """A delegate or reviewer exchanges text with its caller, so it must not connect a private queue to another."""
        agents, assignable_agents = self.config.agents, self.config.list_assignable_agents()
        private_queues = {name for name, queue in self.config.queues.items() if queue.private}
        for agent_name, agent in agents.items():
            for key_path, helper_name in self._list_helper_references(agent_name):
                helper_queue = agents[helper_name].queue
                is_leaving = agent.queue in private_queues and helper_name in assignable_agents
                if helper_queue != agent.queue and (is_leaving or helper_queue in private_queues):
                    raise self.build_error(
                        key_path,
                        f"{agent_name} is in the queue {agent.queue!r} and {helper_name} in {helper_queue!r}, so text "
                        "would leave a private queue. Use a handoff, or put both agents in one queue.",
                    )

    def _check_phrases(self) -> None:
        default_phrases = load_default_phrases()
        for key, phrase in self.config.phrases.items():
            if key not in default_phrases:
                raise self.build_error(("phrases", key), f"Unknown phrase. {format_suggestion(key, default_phrases)}")
            allowed_placeholders = extract_placeholders(default_phrases[key])
            try:
                is_valid = extract_placeholders(phrase) <= allowed_placeholders
            except ValueError:
                is_valid = False
            if not is_valid:
                names = ", ".join(f"{{{name}}}" for name in sorted(allowed_placeholders)) or "no placeholder"
                raise self.build_error(("phrases", key), f"This phrase may use {names}. Write a brace itself twice.")
