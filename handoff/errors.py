"""Exceptions from application code: what is logged, and what a model or an event may contain."""

import logging
import os
import re
import traceback
from urllib.parse import quote, quote_plus

from pydantic import ValidationError

logger = logging.getLogger("handoff")

REDACTED_TEXT = "[redacted]"
MIN_SECRET_LENGTH = 8  # Shorter values, such as MAX_TOKENS=4096, also occur in ordinary text.
SECRET_NAME_PATTERN = re.compile(
    r"key|token|secret|passw|passphrase|credential|auth(?!or(?!iz))|webhook|dsn|_(pass|pat)$", re.I
)
URL_USERINFO_PATTERN = re.compile(r"(?<=://)[^\s/?#]+(?=@)")
URL_PARAMETER_PATTERN = re.compile(r"([?&]([\w.-]+)=)[^\s&#'\"]+")
BEARER_TOKEN_PATTERN = re.compile(r"(?<=Bearer )[\w.~+/=-]{8,}")


class OutcomeUnknownError(Exception):
    """Raised by a tool that sent a request and got no result. Unless the tool is idempotent, the turn stops."""


def redact_secrets(text: str) -> str:
    """Replace the values of secret environment variables, URL credentials and bearer tokens in `text`."""
    for secret in sorted(_collect_secret_values(), key=len, reverse=True):
        text = text.replace(secret, REDACTED_TEXT)
    text = BEARER_TOKEN_PATTERN.sub(REDACTED_TEXT, URL_USERINFO_PATTERN.sub(REDACTED_TEXT, text))
    return URL_PARAMETER_PATTERN.sub(_redact_parameter, text)


def _redact_parameter(match: re.Match[str]) -> str:
    name = match[2].lower()
    is_secret = SECRET_NAME_PATTERN.search(name) or name.endswith(("sig", "signature", "pwd", "appid"))
    return match[1] + REDACTED_TEXT if is_secret else match[0]


def _collect_secret_values() -> set[str]:
    """Each secret in the environment: verbatim, URL-encoded, and as `repr` escapes it."""
    values = {value.strip() for name, value in os.environ.items() if SECRET_NAME_PATTERN.search(name)}
    values |= {
        match.partition(":")[2] for value in os.environ.values() for match in URL_USERINFO_PATTERN.findall(value)
    }
    return {
        encoded
        for value in values
        if len(value) >= MIN_SECRET_LENGTH
        for raw in [os.fsencode(value)]
        for encoded in (value, quote(raw), quote(raw, safe=""), quote_plus(raw), repr(value)[1:-1])
    }


def format_error(error: BaseException) -> str:
    """The exception's type and redacted message, for a model or an event."""
    return redact_secrets(f"{type(error).__name__}: {error}")


def format_validation_error(error: ValueError, root_name: str) -> str:
    """Each invalid field and its redacted message. `root_name` stands for the whole value."""
    details = error.errors() if isinstance(error, ValidationError) else []
    text = "; ".join(f"{'.'.join(map(str, detail['loc'])) or root_name}: {detail['msg']}" for detail in details)
    return redact_secrets(text or str(error))


def log_error(source: str, error: BaseException) -> None:
    """Log the exception's type and location. Its message is omitted, because it may quote a user or a secret."""
    attribute = f" (attribute {error.name!r})" if isinstance(error, AttributeError) and error.name else ""
    frames = list(traceback.walk_tb(error.__traceback__))[-3:]
    location = " < ".join(f"{frame.f_code.co_filename}:{line_number}" for frame, line_number in reversed(frames))
    logger.warning("%s raised %s%s at %s", source, type(error).__name__, attribute, location)
