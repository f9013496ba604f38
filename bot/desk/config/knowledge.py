"""One entry of an agent's `knowledge` in desk.yml."""

from datetime import timedelta
from typing import Self

from pydantic import Field, HttpUrl, field_validator, model_validator

from bot.desk.config.fields import Audiences, Duration, NonEmptyText, OneOrMany, ShorthandSection, VariableName

# For each type of source, its required keys and its optional ones. All types also take `audience`.
KEYS_BY_SOURCE_TYPE = {
    "path": ((), ("url",)),
    "website": ((), ("refresh",)),
    "confluence": (("spaces", "user_env", "token_env"), ("refresh",)),
    "notion": (("token_env",), ("refresh", "url")),
    "source": ((), ("refresh",)),
}


class KnowledgeConfig(ShorthandSection):
    path: str = Field("", description="A file or directory: Markdown, text, HTML, PDF, Word, PowerPoint, Excel, CSV.")
    website: HttpUrl | None = Field(None, description="The start page. Pages under its directory are crawled.")
    confluence: HttpUrl | None = Field(None, description="The site, such as https://acme.atlassian.net.")
    notion: OneOrMany[NonEmptyText] = Field([], description="The ids of root pages or databases.")
    source: str = Field("", description="module.function, which yields Document(id, title, url, text).")
    url: str = Field("", description="With path: a file's link, with {path} or {slug}. With notion: the API's URL.")
    spaces: OneOrMany[NonEmptyText] = Field([], description="Confluence space keys.")
    user_env: VariableName | None = Field(None, description="The variable that holds the Confluence account's email.")
    token_env: VariableName | None = Field(None, description="The variable that holds the API token.")
    refresh: Duration = Field(timedelta(hours=1), description="The interval between syncs of a remote source.")
    audience: Audiences | None = Field(None, description="Defaults to the agent's.")

    @property
    def label(self) -> str:
        """Names the source in output, logs and alerts."""
        if url := self.website or self.confluence:
            return " ".join([f"{url.host}{url.path}".rstrip("/"), *self.spaces])
        return self.path or self.source or f"Notion {' '.join(self.notion)}"

    @field_validator("path")
    @classmethod
    def _reject_url_as_path(cls, path: str) -> str:
        if path.startswith(("http://", "https://")):
            raise ValueError("This is a URL, not a path. Write it as {website: URL}")
        return path

    @field_validator("url")
    @classmethod
    def _validate_url(cls, url: str) -> str:
        if not url.startswith(("http://", "https://")):
            raise ValueError("Start `url` with https://, and quote it if it contains {path} or {slug}")
        return url

    @model_validator(mode="after")
    def _validate_keys(self) -> Self:
        source_types = [key for key in KEYS_BY_SOURCE_TYPE if getattr(self, key)]
        if len(source_types) != 1:
            raise ValueError(f"Give a value to exactly one of: {', '.join(KEYS_BY_SOURCE_TYPE)}")
        (source_type,) = source_types
        required_keys, optional_keys = KEYS_BY_SOURCE_TYPE[source_type]
        if missing_keys := [key for key in required_keys if not getattr(self, key)]:
            raise ValueError(f"A `{source_type}` entry also needs: {', '.join(missing_keys)}")
        if extra_keys := self.model_fields_set - {source_type, "audience", *required_keys, *optional_keys}:
            raise ValueError(f"A `{source_type}` entry does not take `{min(extra_keys)}`. Remove it")
        return self
