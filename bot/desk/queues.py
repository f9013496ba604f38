"""A desk's queues, with their inherited settings resolved."""

from dataclasses import dataclass

from bot.desk.config.models import DeskConfig
from bot.desk.config.queues import DEFAULT_QUEUE_NAME, QueueConfig, QueueSettings


@dataclass(frozen=True)
class Queue:
    name: str
    config: QueueConfig

    @property
    def is_private(self) -> bool:
        return self.config.private

    def add_working_time(self, start: float, seconds: float) -> float:
        return self.config.hours.add_working_time(start, seconds) if self.config.hours else start + seconds

    def count_working_seconds(self, start: float, end: float) -> float:
        return self.config.hours.count_working_seconds(start, end) if self.config.hours else end - start


def resolve_queues(desk_config: DeskConfig) -> dict[str, Queue]:
    """The default queue comes first."""
    configs = {
        DEFAULT_QUEUE_NAME: QueueConfig(channel=desk_config.channels.support, tracker=desk_config.tracker),
        **desk_config.queues,
    }

    def inherit_settings(config: QueueConfig) -> QueueConfig:
        unset_keys = QueueSettings.model_fields.keys() - config.model_fields_set
        return config.model_copy(update={key: getattr(desk_config, key) for key in unset_keys})

    return {name: Queue(name, inherit_settings(config)) for name, config in configs.items()}
