"""The router on a desk with `embeddings:`."""

import pytest

from bot.embeddings.local import LocalEmbedder
from bot.sandbox.knowledge.embeddings import API_KEY, FakeEmbeddings
from tests.routing.helpers import BALANCE_QUESTION, RECIPE_QUESTION, route_request, stub_triage, wait_until

RUSSIAN_BALANCE_QUESTION = "Сколько денег на счёте?"


def embed_text(text):
    """Knows one Russian sentence, and gives unrelated texts a cosine similarity of about 0.8."""
    english_text = text.replace(RUSSIAN_BALANCE_QUESTION, BALANCE_QUESTION)
    return [2.0, *LocalEmbedder().embed_texts([english_text])[0].tolist()]


@pytest.fixture
async def server(monkeypatch, tmp_path):
    monkeypatch.setenv("EMBEDDINGS_KEY", API_KEY)
    monkeypatch.setattr("bot.embeddings.disk_cache.get_cache_directory", lambda: tmp_path)
    async with FakeEmbeddings(embed_text) as server:
        yield server


async def test_router_follows_the_endpoints_languages_and_scale_and_survives_its_outages(
    server, unstarted_harness, build_desk_overrides
):
    harness = unstarted_harness
    stub_triage(harness, lambda text: "billing")
    embeddings = {"name": "multilingual", "base_url": f"{server.url}/v1", "api_key_env": "EMBEDDINGS_KEY"}
    server.faults["/embeddings"] = [400]
    await harness.start(build_desk_overrides({"embeddings": embeddings, "router": {"learn": False}}))
    await wait_until(lambda: harness.services[0].desk.team.router.classifier.can_route)

    assert await route_request(harness, RUSSIAN_BALANCE_QUESTION) == [("billing", "router")]
    assert await route_request(harness, RECIPE_QUESTION) == [("billing", "model")]
    server.faults["/embeddings"] = [400]
    assert await route_request(harness, BALANCE_QUESTION) == [("billing", "model")]
