"""Creates the client for the server that `REDIS_URL` names: Redis, Valkey, a Cluster or a Sentinel group."""

import re
import ssl
from typing import Any, cast
from urllib.parse import unquote, urlsplit

from redis.asyncio import BlockingConnectionPool, Redis, RedisCluster
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import MasterNotFoundError, Sentinel, SentinelConnectionPool
from redis.backoff import ExponentialBackoff, NoBackoff
from redis.exceptions import AuthenticationError, RedisError

from bot.errors import SetupError
from bot.settings import REDIS_URL_HINT, Settings

DEFAULT_SENTINEL_PORT = 26379
POOL_TIMEOUT_SECONDS = 10
CONNECTION_OPTIONS = {"socket_timeout": 5, "socket_connect_timeout": 2, "protocol": 2}


class BlockingSentinelPool(SentinelConnectionPool, BlockingConnectionPool):  # type: ignore[misc]
    """Waits for a free connection instead of raising, and owns its connections to the Sentinels."""

    async def aclose(self) -> None:
        await super().aclose()
        await self.sentinel_manager.aclose()


async def connect_redis(url: str, settings: Settings | None = None) -> Redis:
    """Check that the server answers, and return a client. `settings` supplies the TLS and pool options."""
    settings, url = settings or Settings.model_construct(), re.sub("^valkey", "redis", url)
    try:
        async with _create_client(url, settings, Retry(NoBackoff(), 0)) as probe:
            is_cluster = (await probe.info("cluster")).get("cluster_enabled")
    except (RedisError, OSError) as error:
        raise SetupError(_describe_connection_error(url, error)) from None
    except (ValueError, TypeError):
        raise SetupError(
            "REDIS_URL is not a Redis address. Write it like redis://localhost:6379, rediss://HOST:PORT for TLS, or "
            "redis+sentinel://HOST:PORT,HOST:PORT/PRIMARY_NAME."
        ) from None
    # Every script is idempotent, so a call can be retried across a restart. These retries take about 8 s.
    retry = Retry(ExponentialBackoff(cap=1, base=0.05), 11)
    if is_cluster:  # This client's pool raises when it is exhausted, so it has no effective limit.
        options = CONNECTION_OPTIONS | _build_tls_options(url, settings)
        return cast(Redis, RedisCluster.from_url(url, max_connections=10_000, retry=retry, **options))
    return _create_client(url, settings, retry)


def _create_client(url: str, settings: Settings, retry: Retry) -> Redis:
    options = CONNECTION_OPTIONS | _build_tls_options(url, settings)
    pool_options = {"max_connections": settings.redis_max_connections, "timeout": POOL_TIMEOUT_SECONDS, "retry": retry}
    parts = urlsplit(url)
    if parts.scheme not in ("redis+sentinel", "rediss+sentinel"):
        return Redis.from_pool(BlockingConnectionPool.from_url(url, **options | pool_options))

    credentials, separator, hosts = parts.netloc.rpartition("@")
    primary_name, _, database = parts.path.strip("/").partition("/")
    addresses = [urlsplit(f"//{host}") for host in hosts.split(",")]
    if not primary_name or not all(address.hostname for address in addresses):
        raise ValueError
    options["ssl"] = parts.scheme.startswith("rediss")
    sentinel = Sentinel(
        [(str(address.hostname), address.port or DEFAULT_SENTINEL_PORT) for address in addresses],
        sentinel_kwargs=options | {"password": settings.redis_sentinel_password or None},
    )
    options |= parse_url(f"redis://{credentials}{separator}/{int(database or 0)}?{parts.query}")
    return Redis.from_pool(BlockingSentinelPool(unquote(primary_name), sentinel, **options | pool_options))  # type: ignore[no-untyped-call]


def _build_tls_options(url: str, settings: Settings) -> dict[str, Any]:
    if not url.lower().startswith("rediss"):
        if settings.redis_ca_file:
            raise SetupError("REDIS_CA_FILE is set, but REDIS_URL does not use TLS. Start the URL with rediss://.")
        return {}
    if not settings.redis_tls_verify:
        return {"ssl_cert_reqs": "none", "ssl_check_hostname": False}
    if not settings.redis_ca_file:
        return {}
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(settings.redis_ca_file)
    except OSError:
        raise SetupError(f"REDIS_CA_FILE ({settings.redis_ca_file}) is not a readable PEM certificate file.") from None
    return {"ssl_ca_certs": str(settings.redis_ca_file)}


def _describe_connection_error(url: str, error: Exception) -> str:
    """The client reports these causes only in its message, which is never shown because it may hold the password."""
    server, message = f"Redis at {urlsplit(url).netloc.rpartition('@')[2]} (REDIS_URL)", str(error)
    if match := re.search(r"certificate verify failed: ([\w -]+)", message):
        return (
            f"{server} has a certificate that cannot be verified: {match[1].strip()}. Set REDIS_CA_FILE to its CA's "
            "PEM file, and use a host name that it lists. If the provider publishes no CA, set REDIS_TLS_VERIFY=false."
        )
    if isinstance(error, MasterNotFoundError):
        return (
            f"No Sentinel of {server} reported a primary. Check their addresses, the primary's name in the URL's path, "
            "and REDIS_SENTINEL_PASSWORD."
        )
    if isinstance(error, AuthenticationError):
        return "Redis refused the password. Write REDIS_URL like redis://:PASSWORD@host:6379."
    if "DB index" in message:
        return f"{server} has no database of that number. Remove the number from the end of the URL, or lower it."
    # A server at its connection limit closes the socket, usually before the client has read the reason.
    if re.search("max number of clients|Connection (lost|not ready|closed|reset)|SSL|Timeout", message):
        return (
            f"{server} cannot be reached: it closed the connection or did not answer. Check the address, that the URL "
            "starts with rediss:// if the port uses TLS, and that REDIS_MAX_CONNECTIONS for all processes together "
            "is within the server's connection limit."
        )
    return f"{server} cannot be reached: {type(error).__name__}. {REDIS_URL_HINT}"
