import pytest

from bot.embeddings import disk_cache


@pytest.fixture(autouse=True)
def cache_directory(tmp_path_factory, monkeypatch):
    directory = tmp_path_factory.mktemp("cache")
    monkeypatch.setattr(disk_cache, "get_cache_directory", lambda: directory)
    return directory
