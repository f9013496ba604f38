"""Real Redis servers on loopback: one node, a Cluster or a Sentinel group. A test may kill and restart a node."""

import random
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, suppress

import pytest
import redis

DURABILITY_OPTIONS = ("--appendonly", "yes", "--appendfsync", "always")
CLUSTER_BUS_PORT_OFFSET = 10_000  # a Cluster node also listens on its port plus this offset
CLUSTER_SLOT_COUNT = 16_384


def find_free_port():
    """Return a free port below the ephemeral range, so that it stays free while its server is down."""
    while True:
        port = random.SystemRandom().randrange(10_000, 20_000)
        with (
            suppress(OSError),
            socket.create_server(("127.0.0.1", port)),
            socket.create_server(("127.0.0.1", port + CLUSTER_BUS_PORT_OFFSET)),
        ):
            return port


class RedisServer:
    def __init__(self, directory, *options, program="redis-server", config=None):
        """`config` is the text of a configuration file, which a Sentinel requires."""
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")
        directory.mkdir(parents=True, exist_ok=True)
        self.port = find_free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.command = [program]
        if config:
            (directory / "redis.conf").write_text(config)
            self.command.append(str(directory / "redis.conf"))
        self.command += [
            "--bind",
            "127.0.0.1",
            "--port",
            str(self.port),
            "--dir",
            str(directory),
            "--save",
            "",
            *options,
        ]
        self.nodes = [self]

    def start(self, *options):
        self.process = subprocess.Popen([*self.command, *options], stdout=subprocess.DEVNULL)
        self.wait_for_reply("PING")
        return self

    def kill(self, *exception):
        self.process.kill()
        self.process.wait()

    __enter__, __exit__ = start, kill

    def execute_command(self, *command):
        with redis.Redis.from_url(self.url, retry=None) as client:
            return client.execute_command(*command)

    def wait_for_reply(self, *command, until=bool):
        deadline = time.monotonic() + 60
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(redis.RedisError):
                if until(self.execute_command(*command)):
                    return
            time.sleep(0.01)
        self.kill()
        raise TimeoutError(f"The server did not become ready: {' '.join(self.command)}")


class RedisCluster:
    """Three primaries with a third of the slots each."""

    def __init__(self, directory, *options, program="redis-server"):
        self.nodes = [
            RedisServer(directory / f"node-{index}", "--cluster-enabled", "yes", *options, program=program)
            for index in range(3)
        ]
        self.url = self.nodes[0].url

    def __enter__(self):
        with ExitStack() as stack:
            for index, node in enumerate(self.nodes):
                stack.enter_context(node)
                node.execute_command(
                    "CLUSTER",
                    "ADDSLOTS",
                    *range(CLUSTER_SLOT_COUNT * index // 3, CLUSTER_SLOT_COUNT * (index + 1) // 3),
                )
                node.execute_command("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
                for peer in self.nodes[:index]:
                    node.execute_command("CLUSTER", "MEET", "127.0.0.1", peer.port)
            for node in self.nodes:
                node.wait_for_reply("CLUSTER INFO", until=lambda info: info["cluster_state"] == "ok")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()


class RedisSentinelGroup:
    """A primary, a replica and one Sentinel."""

    PRIMARY_NAME = "switchboard"

    def __init__(self, directory, *options, program="redis-server"):
        options += ("--repl-diskless-sync-delay", "0")
        self.nodes = [RedisServer(directory / f"node-{index}", *options, program=program) for index in range(2)]
        self.primary, self.replica = self.nodes
        config = (
            f"sentinel monitor {self.PRIMARY_NAME} 127.0.0.1 {self.primary.port} 1\n"
            f"sentinel down-after-milliseconds {self.PRIMARY_NAME} 1000\n"
            f"sentinel failover-timeout {self.PRIMARY_NAME} 3000\n"
        )
        self.sentinel = RedisServer(directory / "sentinel", "--sentinel", program=program, config=config)
        self.url = f"redis+sentinel://127.0.0.1:{self.sentinel.port}/{self.PRIMARY_NAME}"

    def __enter__(self):
        with ExitStack() as stack:
            stack.enter_context(self.primary)
            stack.enter_context(self.replica)
            self._attach_replica()
            stack.enter_context(self.sentinel)
            self._wait_until_sentinel_sees_replica()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    def wait_for_promotion(self):
        """Call after killing the primary. Return once the Sentinel reports the replica as the new primary."""
        self.sentinel.wait_for_reply(
            "SENTINEL",
            "GET-MASTER-ADDR-BY-NAME",
            self.PRIMARY_NAME,
            until=lambda reply: int(reply[1]) == self.replica.port,
        )
        self.primary, self.replica = self.replica, self.primary

    def restart_replica(self):
        """Start the killed node as a replica of the new primary."""
        self.replica.start("--replicaof", "127.0.0.1", str(self.primary.port))
        self._attach_replica()
        self._wait_until_sentinel_sees_replica()

    def _attach_replica(self):
        self.replica.execute_command("REPLICAOF", "127.0.0.1", self.primary.port)
        self.replica.wait_for_reply("INFO", until=lambda info: info.get("master_link_status") == "up")

    def _wait_until_sentinel_sees_replica(self):
        self.sentinel.wait_for_reply(
            "SENTINEL", "REPLICAS", self.PRIMARY_NAME, until=lambda reply: "b'ok'" in str(reply)
        )


def get_client(store):
    """Return the store's Redis client, which application code cannot access."""
    return store._redis
