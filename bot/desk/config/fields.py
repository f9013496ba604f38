"""Field types and base classes for the sections of desk.yml."""

import re
from datetime import timedelta
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from bot.desk.users import Audience

T = TypeVar("T")
SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
DURATION_PATTERN = re.compile(r"(\d{1,5}(?:\.\d+)?) *([smhdw]|(?:sec|second|min|minute|hr|hour|day|week)s?)")


def _parse_duration(value: Any) -> Any:
    if isinstance(value, timedelta):
        return value
    match = DURATION_PATTERN.fullmatch(str(value).lower())
    if not match or not float(match[1]):
        raise ValueError(f"{value!r} is not a duration. Give one number and a unit, as in 30s, 15m, 2h or 90d")
    return timedelta(seconds=float(match[1]) * SECONDS_PER_UNIT[match[2][0]])


def _parse_mention_target(value: str) -> str:
    match = re.fullmatch(r"<?(?:@|!subteam\^|!)?(here|channel|[UWS][A-Z0-9_]+)>?", value)
    if not match:
        raise ValueError(
            f"{value!r} cannot be mentioned. Give a member id (U…, from Copy member ID in a profile), "
            "a user group's id (S…), here or channel"
        )
    return match[1]


def _validate_variable_name(value: str) -> str:
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*|[a-z_]+", value):  # The error omits `value`, which may be the secret itself.
        raise ValueError("Give the name of an environment variable, such as MY_TOKEN, and put its value in .env")
    return value


def _parse_channel_reference(value: str) -> str:
    if match := re.fullmatch(r"https://\S+/archives/([A-Z0-9]+)/?", value):
        return match[1]
    if not re.fullmatch(r"#?[^\s#,@/\"'“”‘’]+", value):
        raise ValueError(f'{value!r} is not a channel. Write one as "#name" in straight quotes, and several in [ ]')
    return value


OneOrMany = Annotated[list[T], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]
Duration = Annotated[timedelta, BeforeValidator(_parse_duration, json_schema_input_type=str)]
MentionTarget = Annotated[str, AfterValidator(_parse_mention_target)]
NonEmptyText = Annotated[str, Field(min_length=1)]
VariableName = Annotated[str, AfterValidator(_validate_variable_name)]
ChannelReference = Annotated[str, AfterValidator(_parse_channel_reference)]
Audiences = Annotated[OneOrMany[Audience], Field(min_length=1)]


class ConfigSection(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)


class ShorthandSection(ConfigSection):
    """A section that may be written as just the value of its first key."""

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        return value if isinstance(value, dict | cls) else {next(iter(cls.model_fields)): value}
