"""Settings that are read from environment variables: secrets and addresses."""

import io
import os
import re
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated

from dotenv import dotenv_values
from dotenv.parser import parse_stream
from pydantic import AfterValidator, Field, HttpUrl, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from bot.errors import SetupError
from bot.text.files import read_text

DEFAULT_HTTP_PORT = 3000
REDIS_URL_HINT = (
    "Point it at the desk's Redis. To start one locally, run `redis-server --appendonly yes --appendfsync always` "
    "(apt install redis-server, or brew install redis), and set REDIS_URL=redis://localhost:6379."
)
BOT_TOKEN_HINT = "Copy the xoxb- token from the Slack app's OAuth & Permissions page."
APP_TOKEN_HINT = "Create an xapp- token with connections:write on the Slack app's Basic Information page."


def _validate_token(value: str) -> str:
    if not re.fullmatch(r"[!-~]*", value):
        raise ValueError("The value contains a space or a typographic character, such as a curly quote. Paste it again")
    return value


def _validate_http_url(value: str) -> str:
    try:
        if value:
            HttpUrl(value)
    except ValidationError:
        raise ValueError("The value is not an HTTP URL. Write it in full, starting with http:// or https://") from None
    return value


Token = Annotated[str, AfterValidator(_validate_token), Field(repr=False)]
HttpUrlString = Annotated[str, AfterValidator(_validate_http_url)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_ignore_empty=True, str_strip_whitespace=True)

    slack_bot_token: Token = ""
    slack_app_token: Token = ""
    slack_signing_secret: Token = ""
    slack_api_url: HttpUrlString = "https://slack.com/api/"
    slack_posts_per_second: float = Field(1, gt=0)
    redis_url: str = Field("", repr=False)
    redis_sentinel_password: str = Field("", repr=False)
    redis_ca_file: Path | None = None
    redis_tls_verify: bool = True
    redis_max_connections: int = Field(8, ge=4)  # Two workers and a command fit a plan that allows 20 connections.
    openai_api_key: Token = ""
    openai_base_url: HttpUrlString = Field("", repr=False)
    host: str = "0.0.0.0"  # Slack connects from outside. Each request's signature is verified.
    port: int | None = Field(None, ge=0, le=65535)
    metrics_port: int | None = Field(None, ge=0, le=65535)
    metrics_token: Token = ""
    lease_seconds: float = Field(12, ge=1)

    @property
    def http_port(self) -> int:
        return DEFAULT_HTTP_PORT if self.port is None else self.port

    @property
    def serves_http(self) -> bool:
        return not self.slack_app_token or self.port is not None

    def require_redis_url(self) -> str:
        if not self.redis_url:
            raise SetupError(format_unset_variable_error("REDIS_URL", REDIS_URL_HINT))
        return self.redis_url

    def list_serve_errors(self) -> list[str]:
        errors = [
            self.get_bot_token_error(),
            self.get_event_delivery_error(),
            not self.redis_url and format_unset_variable_error("REDIS_URL", REDIS_URL_HINT),
        ]
        return [error for error in errors if error]

    def get_bot_token_error(self) -> str | None:
        if not self.slack_bot_token:
            return format_unset_variable_error("SLACK_BOT_TOKEN", BOT_TOKEN_HINT)
        return None if "xoxb-" in self.slack_bot_token else f"SLACK_BOT_TOKEN is not a bot token. {BOT_TOKEN_HINT}"

    def get_event_delivery_error(self) -> str | None:
        if not (self.slack_app_token or self.slack_signing_secret):
            return format_unset_variable_error(
                "SLACK_APP_TOKEN", f"{APP_TOKEN_HINT} For HTTP mode, set SLACK_SIGNING_SECRET instead."
            )
        if self.slack_app_token and not self.slack_app_token.startswith("xapp-"):
            return f"SLACK_APP_TOKEN is not an app-level token. {APP_TOKEN_HINT}"
        return None


def format_unset_variable_error(name: str, hint: str) -> str:
    known_names = {name, *(field.upper() for field in Settings.model_fields)}
    candidates = {candidate.upper(): candidate for candidate in os.environ if candidate not in known_names}
    matches = get_close_matches(name.upper(), candidates, n=1, cutoff=0.85)
    suggestion = f" (did you mean it by {candidates[matches[0]]}?)" if matches else ""
    return f"{name} is not set{suggestion}. {hint}"


def load_settings(desk_path: Path | None = None) -> Settings:
    """The environment takes precedence, then `.env` in the desk's directory, then `.env` in the working directory."""
    desk_directories = [desk_path if desk_path.is_dir() else desk_path.parent] if desk_path else []
    locations: dict[str, str] = {}
    for path in (directory / ".env" for directory in (*desk_directories, Path())):
        if path.is_file():
            locations |= _load_env_file(path)
    try:
        return Settings()
    except ValidationError as error:
        reasons = {str(item["loc"][0]).upper(): item["msg"].removeprefix("Value error, ") for item in error.errors()}
        lines = [f"{locations.get(name, '')}{name}: {reason}." for name, reason in reasons.items()]
        raise SetupError("\n".join(lines)) from None


def _load_env_file(path: Path) -> dict[str, str]:
    """Add the file's variables to `os.environ`, which tools and models also read. Return each one's `path:line: `."""
    text, locations = read_text(path, max_megabytes=1), {}
    for entry in parse_stream(io.StringIO(text)):
        source = entry.original.string
        line_number = entry.original.line + source.removesuffix(source.lstrip()).count("\n")
        location = f"{path}:{line_number}: "
        if entry.error or (entry.key and entry.value is None):  # The message omits the line, which may hold a secret.
            raise SetupError(f"{location}This line cannot be parsed. Write it as NAME=value, and close any quote.")
        if entry.key and entry.value and entry.key not in os.environ:
            locations[entry.key] = location
    values = dotenv_values(stream=io.StringIO(text))
    os.environ.update({name: value for name in locations if (value := values[name])})
    return locations
