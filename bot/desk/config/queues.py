"""The keys of desk.yml that describe a queue of staff."""

from datetime import timedelta
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field, TypeAdapter, field_validator

from bot.desk.config.fields import ChannelReference, ConfigSection, Duration, MentionTarget, OneOrMany
from bot.desk.config.hours import WorkingHours
from bot.desk.config.tracker import TrackerConfig

DEFAULT_QUEUE_NAME = "default"
# A card's menu carries the name in its `block_id`, which holds 255 characters.
QueueName = Annotated[str, Field(min_length=1, max_length=40)]
Priority = Literal["urgent", "high", "normal", "low"]
PRIORITIES: tuple[Priority, ...] = get_args(Priority)
SlaTarget = Literal["first_response", "resolution"]


def _expand_single_duration(value: Any) -> Any:
    if isinstance(value, dict):
        return value
    TypeAdapter(Duration).validate_python(value)  # Otherwise an error would name the key `low`, which the desk lacks.
    return {"low": value}


DurationsByPriority = Annotated[
    dict[Priority, Duration], BeforeValidator(_expand_single_duration, json_schema_input_type=str | dict[Priority, str])
]


class SlaConfig(ConfigSection):
    first_response: DurationsByPriority = Field({}, description="Working time: one value, or one for each priority.")
    resolution: DurationsByPriority = Field({}, description="Working time: one value, or one for each priority.")

    def get_limit_seconds(self, target: SlaTarget, priority: Priority) -> float | None:
        """A priority with no value of its own takes that of the next lower priority that has one."""
        limits = self.first_response if target == "first_response" else self.resolution
        candidates = PRIORITIES[PRIORITIES.index(priority) :]
        return next((limits[candidate].total_seconds() for candidate in candidates if candidate in limits), None)


class QueueSettings(ConfigSection):
    """At the top level of the desk, these keys configure the default queue and are the other queues' defaults."""

    on_call: OneOrMany[MentionTarget] = Field(["here"], min_length=1)
    second_tier: OneOrMany[MentionTarget] = Field(["channel"], min_length=1)
    remind_after: Duration = timedelta(minutes=15)
    hours: WorkingHours | None = None
    retention: Duration = timedelta(days=90)
    sla: SlaConfig | None = None
    assign: Literal["manual", "round_robin"] = "manual"
    nudge_after: Duration | Literal["never"] = Field(
        timedelta(days=3), description="Silence from the requester of a held thread, before they are asked about it."
    )
    close_after: Duration = Field(timedelta(days=4), description="Silence after the nudge, before the thread closes.")

    @field_validator("nudge_after", mode="before")
    @classmethod
    def _normalize_case(cls, value: Any) -> Any:
        return value.lower() if isinstance(value, str) else value

    @field_validator("retention")
    @classmethod
    def _validate_min_retention(cls, retention: timedelta) -> timedelta:
        if retention < timedelta(hours=1):
            raise ValueError("Threads are kept for at least 1h, and m means minutes. Write six months as 180d")
        return retention


class QueueConfig(QueueSettings):
    channel: ChannelReference = Field(description="Private. The queue's cards go here, and its members are the queue.")
    name: str = Field("", max_length=60, description="What requesters and staff see. Defaults to the queue's key.")
    private: bool = Field(False, description="Nothing of its requests but counts and routes leaves the queue.")
    tracker: TrackerConfig | None = Field(None, description="Not inherited from the desk.")
