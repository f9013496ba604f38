"""Connecting to real servers: TLS with a private CA, Sentinel, a demoted primary and connection limits."""

import asyncio
import ssl
import subprocess

import pytest

from bot.errors import SetupError
from bot.settings import Settings
from bot.store import open_store
from tests.redis_server import RedisSentinelGroup, RedisServer, find_free_port
from tests.store.helpers import RUN_ID, enqueue_and_lease, enqueue_message

LATER_TS = "1700000020.000000"


@pytest.fixture(autouse=True)
def uncached_ssl_context(monkeypatch):
    """The client modifies its context, so it must not get the one that conftest.py shares among tests."""
    monkeypatch.setattr(ssl, "create_default_context", ssl.create_default_context.__wrapped__)


@pytest.fixture(scope="module")
def certificate_directory(tmp_path_factory):
    """Holds ca.pem, and server.pem, which that CA issued for 127.0.0.1."""
    directory = tmp_path_factory.mktemp("certificates")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
    for options in (
        "-subj /CN=ca -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign",
        "-subj /CN=redis -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ):
        subprocess.run(f"{command} {options}".split(), cwd=directory, check=True, capture_output=True)
    return directory


def build_tls_options(directory, port):
    files = {"cert": "server.pem", "key": "server.key", "ca-cert": "ca.pem"}
    options = [argument for kind, name in files.items() for argument in (f"--tls-{kind}-file", str(directory / name))]
    return [*options, "--tls-port", str(port), "--tls-auth-clients", "no"]


@pytest.fixture(scope="module")
def tls_port(certificate_directory):
    port = find_free_port()
    with RedisServer(certificate_directory / "redis", *build_tls_options(certificate_directory, port)):
        yield port


async def check_connection(**settings):
    async with open_store(Settings(**settings)) as store:
        assert (await enqueue_message(store))[1] == RUN_ID


async def test_tls_connects_with_the_private_ca_or_with_verification_disabled(certificate_directory, tls_port):
    await check_connection(redis_url=f"rediss://127.0.0.1:{tls_port}", redis_ca_file=certificate_directory / "ca.pem")
    await check_connection(redis_url=f"valkeys://127.0.0.1:{tls_port}", redis_tls_verify=False)


@pytest.mark.parametrize(
    ("url", "ca_file", "expected_error"),
    [
        ("rediss://:hunter2@127.0.0.1:{port}", None, "cannot be verified: self.signed.*REDIS_CA_FILE"),
        ("rediss://localhost:{port}", "ca.pem", "cannot be verified: Hostname mismatch"),
        ("rediss://127.0.0.1:{port}/99", "ca.pem", "no database of that number"),
        ("rediss://127.0.0.1:{port}", "ca.key", "not a readable PEM certificate"),
        ("rediss://127.0.0.1:{port}", "absent.pem", "not a readable PEM certificate"),
        ("redis://127.0.0.1:{port}", "ca.pem", "does not use TLS"),
        ("redis://:hunter2@127.0.0.1:{port}", None, "rediss:// if the port uses TLS"),
        ("redis+sentinel://:hunter2@127.0.0.1:{port}", None, "not a Redis address"),
        ("redis+sentinel://:hunter2@127.0.0.1:{port}/desk", None, "No Sentinel"),
    ],
)
async def test_connection_error_names_its_cause(certificate_directory, tls_port, url, ca_file, expected_error):
    with pytest.raises(SetupError, match=expected_error) as raised:
        await check_connection(
            redis_url=url.format(port=tls_port), redis_ca_file=ca_file and certificate_directory / ca_file
        )
    assert "hunter2" not in str(raised.value)


async def test_sentinel_url_supports_tls_passwords_a_database_and_an_unreachable_sentinel(
    certificate_directory, tmp_path
):
    primary_port, sentinel_port = find_free_port(), find_free_port()
    config = f"sentinel monitor desk 127.0.0.1 {primary_port} 1\nsentinel auth-pass desk p@ss\n"
    sentinel_options = (
        "--sentinel",
        "--tls-replication",
        "yes",
        *build_tls_options(certificate_directory, sentinel_port),
    )
    with (
        RedisServer(tmp_path / "primary", *build_tls_options(certificate_directory, primary_port)) as primary,
        RedisServer(tmp_path / "sentinel", *sentinel_options, config=config) as sentinel,
    ):
        primary.execute_command("CONFIG", "SET", "requirepass", "p@ss")
        primary.url = f"redis://:p%40ss@127.0.0.1:{primary.port}/2"
        sentinel.execute_command("ACL", "SETUSER", "default", ">sesame")

        await check_connection(
            redis_url=f"rediss+sentinel://:p%40ss@127.0.0.1:{find_free_port()},127.0.0.1:{sentinel_port}/desk/2",
            redis_sentinel_password="sesame",
            redis_ca_file=certificate_directory / "ca.pem",
        )

        assert primary.execute_command("DBSIZE")


async def test_store_follows_a_sentinel_failover(tmp_path):
    with RedisSentinelGroup(tmp_path) as group:
        async with open_store(Settings(redis_url=group.url)) as store:
            lease = await enqueue_and_lease(store)
            assert await store.recovery.wait_for_replica(lease.run_id, lease.token, lease.commit_count)

            group.primary.kill()
            await asyncio.to_thread(group.wait_for_promotion)

            assert await store.commit_writes(lease, [], consumed_item_count=0) == (True, [b"first"])


async def test_store_reconnects_when_its_primary_is_demoted(tmp_path):
    with RedisServer(tmp_path / "old") as old_primary, RedisServer(tmp_path / "new") as new_primary:
        async with open_store(Settings(redis_url=old_primary.url)) as store:
            await enqueue_message(store)
            # As with a DNS change, existing connections keep the old server and new ones reach its successor.
            old_primary.execute_command("REPLICAOF", "127.0.0.1", new_primary.port)
            old_primary.execute_command("CONFIG", "SET", "port", find_free_port())
            new_primary.execute_command("CONFIG", "SET", "port", old_primary.port)

            assert await enqueue_message(store, LATER_TS) == ("stored", RUN_ID)


async def test_two_busy_stores_stay_within_a_limit_of_20_connections(tmp_path):
    with RedisServer(tmp_path, "--maxclients", "20") as server:
        settings = Settings(redis_url=server.url)
        async with open_store(settings) as first, open_store(settings) as second:
            await asyncio.gather(*(store.read_log(RUN_ID) for store in (first, second) for _ in range(100)))
            assert server.execute_command("INFO")["rejected_connections"] == 0

            server.execute_command("CONFIG", "SET", "maxclients", 1)
            with pytest.raises(SetupError, match="REDIS_MAX_CONNECTIONS"):
                await check_connection(redis_url=server.url)
