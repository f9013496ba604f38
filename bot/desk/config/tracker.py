"""The `tracker` section of desk.yml."""

import re
from datetime import timedelta
from hashlib import sha256
from typing import Any, Literal, Self

from pydantic import Field, HttpUrl, field_validator, model_validator

from bot.desk.config.fields import ConfigSection, Duration, NonEmptyText, VariableName

GITHUB_API_URL = "https://api.github.com"
REQUIRED_KEYS_BY_TYPE = {"github": ("repository",), "jira": ("url", "project"), "zendesk": ("url",)}
TYPE_SPECIFIC_KEYS = {
    "github": {"repository", "allow_public_repository"},
    "jira": {"project", "issue_type", "service_desk", "request_type", "user_env", "api_url"},
    "zendesk": {"client_id"},
    "custom": {"options"},
}


class TrackerConfig(ConfigSection):
    type: NonEmptyText = Field(description="github (also for Gitea), jira, zendesk, or module.YourClass.")
    url: HttpUrl | None = Field(None, description="GitHub's or Gitea's API, or the Jira or Zendesk site.")
    token_env: VariableName = Field(description="The variable that holds the token, or Zendesk's client secret.")
    create: Literal["manual", "on_escalation"] = "manual"
    poll_interval: Duration = timedelta(seconds=30)
    resend_after: Duration | None = Field(None, description="How long to search for a write whose outcome is unknown.")
    repository: str = Field("", description="GitHub: OWNER/NAME.")
    allow_public_repository: bool = Field(False, description="GitHub: let anyone read the conversations.")
    project: str = Field("", description="Jira: the project's key.")
    issue_type: NonEmptyText = Field("Task", description="Jira without `service_desk`.")
    service_desk: int | None = Field(None, gt=0, description="Jira Service Management: the service desk's id.")
    request_type: int | None = Field(None, gt=0, description="Defaults to the service desk's first request type.")
    user_env: VariableName | None = Field(None, description="Jira: the variable that holds the account's email.")
    api_url: HttpUrl | None = Field(None, description="Jira with a scoped token: https://api.atlassian.com/ex/jira/ID.")
    client_id: str = Field("", description="Zendesk: the identifier of a confidential OAuth client.")
    options: dict[str, Any] = Field({}, description="Settings for your own class.")

    @property
    def is_custom(self) -> bool:
        return self.type not in REQUIRED_KEYS_BY_TYPE

    @property
    def tracker_id(self) -> str:
        """Identifies where the tickets are. A ticket id means nothing to a tracker with another `tracker_id`."""
        location = f"{self.type} {str(self.url).rstrip('/')} {self.repository.lower()} {self.project}"
        return sha256(location.encode()).hexdigest()[:12]

    @field_validator("type")
    @classmethod
    def _validate_type(cls, value: str) -> str:
        if value not in REQUIRED_KEYS_BY_TYPE and "." not in value:
            raise ValueError(
                f"{value!r} is not a tracker type. Use github (also for Gitea), jira, zendesk or module.Class"
            )
        return value

    @field_validator("url", "api_url")
    @classmethod
    def _validate_url(cls, url: HttpUrl | None) -> HttpUrl | None:
        if url and (url.username or url.password or url.query or url.fragment):
            raise ValueError("Give the URL without credentials, query or fragment. The token belongs in `token_env`")
        if url and url.host in ("github.com", "www.github.com"):
            raise ValueError(f"This is GitHub's website. Use {GITHUB_API_URL}, and put OWNER/NAME in `repository`")
        return url

    @field_validator("repository")
    @classmethod
    def _validate_repository(cls, value: str) -> str:
        if not re.fullmatch(r"[\w.-]+/[\w.-]+", value):
            raise ValueError(f"{value!r} is not a repository. Write it as OWNER/NAME")
        return value

    @field_validator("project")
    @classmethod
    def _validate_project(cls, value: str) -> str:
        if not re.fullmatch(r"[A-Z][A-Z0-9_]*", value):
            raise ValueError(f"{value!r} is not a project key. Give the prefix of its issues, such as IT for IT-7")
        return value

    @model_validator(mode="after")
    def _validate_keys_for_type(self) -> Self:
        if self.is_custom:
            return self
        if missing_keys := [key for key in REQUIRED_KEYS_BY_TYPE[self.type] if not getattr(self, key)]:
            raise ValueError(f"A tracker of type {self.type} needs `{missing_keys[0]}`. Add it")
        for tracker_type, keys in TYPE_SPECIFIC_KEYS.items():
            if tracker_type != self.type and (unused_keys := keys & self.model_fields_set):
                raise ValueError(f"`{min(unused_keys)}` is for a {tracker_type} tracker, not {self.type}. Remove it")
        if self.request_type and not self.service_desk:
            raise ValueError("`request_type` needs `service_desk`. Add the service desk's id")
        self.url = self.url or HttpUrl(GITHUB_API_URL)
        return self
