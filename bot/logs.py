"""Structured logs. They name runs, events and error types, and never contain a secret or a message's text."""

import logging
import sys
import traceback

import structlog

log = structlog.get_logger()


class StructlogHandler(logging.Handler):
    """Forwards the `handoff` library's records, which name an error's type and location and omit its message."""

    def emit(self, record: logging.LogRecord) -> None:
        log.log(record.levelno, "application_error", logger=record.name, error=record.getMessage())


def configure_logging(level: int = logging.INFO) -> None:
    renderer = structlog.dev.ConsoleRenderer() if sys.stderr.isatty() else structlog.processors.JSONRenderer()
    structlog.configure(
        processors=[structlog.processors.add_log_level, structlog.processors.TimeStamper(fmt="iso"), renderer],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    library_logger = logging.getLogger("handoff")
    library_logger.handlers = [StructlogHandler()]
    # Slack's libraries log whole payloads when something fails.
    for name in ("slack_bolt", "slack_sdk"):
        logging.getLogger(name).setLevel(logging.CRITICAL)


def describe_error(error: BaseException) -> str:
    """Return the error's type and location. Its message is omitted, because it may quote a user's text."""
    frames = traceback.extract_tb(error.__traceback__)[-3:]
    return " < ".join([type(error).__name__, *(f"{frame.filename}:{frame.lineno}" for frame in reversed(frames))])
