import asyncio

import pytest

from bot.embeddings.local import LocalEmbedder
from bot.embeddings.remote import LOCAL_MODEL_SCALE, OpenAIEmbedder, measure_similarity_scale
from bot.knowledge.results import Coverage
from bot.knowledge.retriever import KnowledgeRetriever
from bot.knowledge.sources import SourceError
from bot.sandbox.knowledge.embeddings import API_KEY, FakeEmbeddings
from tests.knowledge.helpers import index_files

FILES = {"refunds.md": "Refunds reach your card within five days.", "vpn.md": "Connect to the VPN before printing."}


def embed_text(text):
    """Knows one Russian phrase, and gives unrelated texts a cosine similarity of about 0.8."""
    return [2.0, *LocalEmbedder().embed_texts([text.replace("Верните деньги", "refund my card")])[0].tolist()]


@pytest.fixture
async def server():
    async with FakeEmbeddings(embed_text) as server:
        yield server


@pytest.fixture
async def search(server):
    embedder = OpenAIEmbedder("multilingual", base_url=f"{server.url}/v1", api_key=API_KEY)
    retriever = KnowledgeRetriever([await index_files(FILES, embedder=embedder)], embedder)
    yield lambda query: asyncio.to_thread(retriever.search_query, query, "members")
    embedder.close()


async def test_search_works_in_the_languages_and_on_the_scale_of_the_model(search):
    assert (await search("Верните деньги")).hits[0].citation_name == "refunds.md"
    assert (await search("Where should we go for lunch?")).coverage is Coverage.UNCOVERED


async def test_search_matches_terms_while_the_endpoint_is_down(search, server):
    server.faults["/embeddings"] = [503, 503]
    assert (await search("refund")).hits[0].citation_name == "refunds.md"
    assert server.faults["/embeddings"] == []


async def test_rejected_key_fails_the_sync_and_the_environment_key_is_not_sent(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    with pytest.raises(SourceError, match=r"HTTP 401.*api_key_env"):
        await index_files(FILES, embedder=OpenAIEmbedder("model", base_url=f"{server.url}/v1", api_key=""))


def test_reference_scale_is_that_of_the_local_model():
    assert measure_similarity_scale(LocalEmbedder()) == pytest.approx(LOCAL_MODEL_SCALE, abs=0.02)
