"""The errors that the store raises."""

from collections.abc import Iterator
from contextlib import contextmanager

from redis.exceptions import RedisClusterException, RedisError

CLIENT_ERRORS = (RedisError, RedisClusterException, OSError)


class LeaseLostError(Exception):
    """Another worker holds the run's lease, or the run was erased. Nothing was written."""


class StoreUnavailableError(Exception):
    """Redis failed or refused a command. The message is the client exception's class name, so it is safe to log."""


@contextmanager
def translate_client_errors() -> Iterator[None]:
    try:
        yield
    except CLIENT_ERRORS as error:
        raise StoreUnavailableError(type(error).__name__) from error
