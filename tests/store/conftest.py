import pytest
from fakeredis import FakeAsyncRedis

from bot.store import Store
from bot.store.connection import connect_redis
from tests.redis_server import RedisCluster


class FakeClock:
    now = 1_700_000_000.0

    def __call__(self):
        return self.now


@pytest.fixture(scope="session")
def redis_cluster(tmp_path_factory):
    with RedisCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture(params=["fakeredis", "redis_server", "redis_cluster"])
def url(request):
    return None if request.param == "fakeredis" else request.getfixturevalue(request.param).url


@pytest.fixture
async def store(url):
    """A store on each Redis variant, with 10 s leases and a clock that the test advances."""
    redis = await connect_redis(url) if url else FakeAsyncRedis()
    await redis.flushall()
    yield Store(redis, lease_seconds=10, clock=FakeClock())
    await redis.aclose()
