"""Sources in the running service: changes apply with no restart, and workers share one index through Redis."""

import asyncio
import os
import shutil

import pytest

from bot.embeddings.local import LocalEmbedder
from bot.errors import SetupError
from bot.integrations.knowledge import jobs
from bot.knowledge import indexing, sync
from bot.sandbox import COLLEAGUE_USER_ID, DASHBOARD_CHANNEL_ID, OPERATOR_USER_ID
from bot.sandbox.knowledge import confluence, embeddings, notion
from bot.sandbox.knowledge.website import FakeWebsite
from bot.store import LeaseLostError
from bot.store.failures import FailureStore
from bot.store.knowledge import SourceStore
from tests.harness import TRANSFER_TO_BILLING
from tests.knowledge.helpers import ask_billing, wait_for_passage

QUESTION = "How long does a refund take?"
HOUR_SECONDS = 3_600


def configure_knowledge(*entries):
    return {"agents": {"billing": {"knowledge": list(entries)}}}


@pytest.fixture
def harness(unstarted_harness):
    (unstarted_harness.desk_directory / "pages").mkdir()
    (unstarted_harness.desk_directory / "pages" / "refunds.md").write_text("# Refunds\n\nA refund takes five days.")
    return unstarted_harness


@pytest.fixture
async def website():
    async with FakeWebsite() as website:
        website.resources["/"] = "<title>Refunds</title><p>A refund takes five days.</p>"
        yield website


@pytest.fixture
async def embedding_server():
    def embed_text(text):
        server.texts.append(text)
        return LocalEmbedder().embed_texts([text])[0].tolist()

    async with embeddings.FakeEmbeddings(embed_text) as server:
        server.texts = []
        os.environ["EMBEDDINGS_KEY"] = embeddings.API_KEY
        server.config = {
            "embeddings": {"name": "small", "base_url": f"{server.url}/v1", "api_key_env": "EMBEDDINGS_KEY"}
        }
        yield server


async def test_edited_added_and_deleted_files_change_the_next_answer_in_every_worker(harness):
    for _ in range(2):
        await harness.start(configure_knowledge("pages"))
    assert "five days" in await ask_billing(harness, QUESTION)

    (harness.desk_directory / "pages" / "refunds.md").write_text("# Refunds\n\nA refund takes nine days.")
    await wait_for_passage(harness, QUESTION, "nine days")
    prompt = await ask_billing(harness, QUESTION, COLLEAGUE_USER_ID)
    assert "nine days" in prompt and "five days" not in prompt

    (harness.desk_directory / "pages" / "refunds.md").unlink()
    (harness.desk_directory / "pages" / "vpn.md").write_text("Switch the VPN to TCP.")
    await wait_for_passage(harness, "VPN drops", "TCP")
    assert "nine days" not in await ask_billing(harness, QUESTION, OPERATOR_USER_ID)


async def test_new_worker_with_empty_disk_fetches_and_embeds_no_page(
    harness, website, embedding_server, cache_directory
):
    changes = configure_knowledge("pages", {"website": website.url}) | embedding_server.config
    await harness.start(changes)
    assert any("five days" in text for text in embedding_server.texts)
    await harness.stop()
    shutil.rmtree(cache_directory)
    embedding_server.texts.clear()
    website.requests.clear()

    await harness.start(changes)

    assert (await ask_billing(harness, QUESTION)).count("five days") == 2
    assert not website.requests
    assert not [text for text in embedding_server.texts if "A refund takes" in text]
    assert embedding_server.texts.count(QUESTION) == 1


async def test_one_of_two_workers_refreshes_a_website(harness, website):
    for _ in range(2):
        await harness.start(configure_knowledge({"website": website.url, "refresh": "1h"}))
    website.resources["/"] = "<title>Refunds</title><p>A refund takes nine days.</p>"

    await harness.advance_clock(HOUR_SECONDS)
    await wait_for_passage(harness, QUESTION, "nine days")

    assert [path for path, _ in website.requests].count("/") == 2


async def test_failed_listing_keeps_the_index_and_is_reported_until_a_sync_succeeds(harness, website):
    await harness.start(configure_knowledge({"website": website.url}))
    failure_store = FailureStore(harness.store)
    website.faults["/"] = [503] * 100

    await harness.advance_clock(HOUR_SECONDS)
    async with asyncio.timeout(15):
        while not (streaks := await failure_store.read_streaks()):
            await asyncio.sleep(0.02)

    ((operation, streak),) = streaks.items()
    assert operation == ("source", "127.0.0.1") and "503" in streak.error_codes[0]
    async with asyncio.timeout(15):
        while "503" not in str(harness.slack.get_top_level_messages(DASHBOARD_CHANNEL_ID)):
            await asyncio.sleep(0.02)
    await harness.restart(configure_knowledge({"website": website.url}))
    assert "five days" in await ask_billing(harness, QUESTION)

    website.faults.clear()
    await harness.advance_clock(HOUR_SECONDS)
    async with asyncio.timeout(15):
        while await failure_store.read_streaks():
            await asyncio.sleep(0.02)


async def test_index_is_stored_again_after_redis_loses_it(harness, redis):
    await harness.start(configure_knowledge("pages"))
    await redis.delete(*await redis.keys("sb:{knowledge}:*"))

    await harness.start(configure_knowledge("pages"))

    await wait_for_passage(harness, QUESTION, "five days")


async def test_worker_that_lost_the_lease_cannot_write(harness, redis):
    first, second = SourceStore(harness.store, "source"), SourceStore(harness.store, "source")
    assert [(await source_store.poll_status()).is_leader for source_store in (first, second)] == [True, False]
    await redis.delete(*await redis.keys("sb:{knowledge}:*:lease"))
    await second.poll_status()
    await second.write_documents({"a": b"new"}, replaces_all=True)

    with pytest.raises(LeaseLostError):
        await first.write_documents({"a": b"old"}, replaces_all=True)
    assert await second.read_documents() == [b"new"]


async def test_confluence_notion_and_function_entries_are_searched(harness):
    function_source = """
from bot.knowledge import Document

def list_pages():
    yield Document("wires", "Wires", "", "A refund by wire takes ten days.")
"""
    os.environ.update(WIKI_USER=confluence.USER, WIKI_TOKEN=confluence.TOKEN, NOTION_TOKEN=notion.TOKEN)
    async with confluence.FakeConfluence() as wiki, notion.FakeNotion() as workspace:
        wiki.contents["1"] = confluence.ConfluenceContent("Cards", "<p>A refund by card takes two days.</p>")
        workspace.blocks["root"] = notion.NotionBlock("Cheques", "A refund by cheque takes forty days.")
        entries = [
            {"confluence": wiki.url, "spaces": "IT", "user_env": "WIKI_USER", "token_env": "WIKI_TOKEN"},
            {"notion": "root", "token_env": "NOTION_TOKEN", "url": f"{workspace.url}/v1"},
            {"source": "tools.list_pages"},
        ]
        await harness.start(configure_knowledge(*entries), function_source)
        for payment_method, duration in {"card": "two days", "cheque": "forty days", "wire": "ten days"}.items():
            await wait_for_passage(harness, f"refund by {payment_method}", duration)


@pytest.mark.parametrize(
    ("entry", "expected_error"),
    [
        ({"notion": "root", "token_env": "UNSET_TOKEN"}, "UNSET_TOKEN"),
        ({"confluence": "http://localhost:1"}, "also needs: spaces, user_env, token_env"),
        ({"path": "pages", "source": "tools.pages"}, "exactly one of"),
        ({"path": "pages", "refresh": "1h"}, "does not take `refresh`"),
        ({"path": "pages", "url": "example.com/{path}"}, "Start `url` with https://"),
        ("https://example.com/", "{website: URL}"),
        ("absent", "does not exist"),
    ],
)
async def test_invalid_entry_stops_the_start_with_its_line(harness, entry, expected_error):
    with pytest.raises(SetupError, match=r"desk\.yml:\d+") as error:
        await harness.start(configure_knowledge(entry))
    assert expected_error in str(error.value)


async def test_next_worker_finishes_the_first_sync_of_a_killed_worker(harness, redis):
    await harness.start(configure_knowledge("pages"))
    await harness.stop()
    # What a worker leaves if it is killed between two batches: documents, no completion mark, and a held lease.
    (state_key,) = await redis.keys("sb:{knowledge}:*:state")
    await redis.hdel(state_key, "complete")
    await redis.set(state_key.replace(b":state", b":lease"), "killed", px=500)
    (harness.desk_directory / "pages" / "refunds.md").unlink()
    (harness.desk_directory / "pages" / "new.md").write_text("A refund takes nine days.")

    await harness.start(configure_knowledge("pages"))

    assert "nine days" in await ask_billing(harness, QUESTION)
    assert await redis.hkeys(state_key.replace(b":state", b":documents")) == [b"new.md"]


async def test_large_source_is_searched_by_terms_until_its_first_vectors_exist(harness, redis, monkeypatch):
    embed_in_batches, release = sync._embed_in_batches, asyncio.Event()

    async def embed_when_released(*arguments):
        await release.wait()
        return await embed_in_batches(*arguments)

    monkeypatch.setattr(sync, "MIN_PASSAGES_FOR_PREVIEW", 1)
    monkeypatch.setattr(sync, "_embed_in_batches", embed_when_released)
    monkeypatch.setattr(jobs, "STARTUP_TIMEOUT_SECONDS", 0)
    await harness.start(configure_knowledge("pages"))

    assert "five days" in await ask_billing(harness, QUESTION)
    assert not await redis.keys("sb:{knowledge}:*:documents")
    await wait_for_passage(harness, "When do I get my money back?", "five days", is_expected=False)
    release.set()
    await wait_for_passage(harness, "When do I get my money back?", "five days")


async def test_router_and_search_embed_a_message_once(harness, embedding_server):
    examples = {"billing": ["I want a refund", "My invoice is wrong"], "technical": ["The app crashes", "VPN is down"]}
    agents = {name: {"examples": texts, "knowledge": "pages"} for name, texts in examples.items()}
    await harness.start({"agents": agents} | embedding_server.config)
    harness.model.respond = lambda request: TRANSFER_TO_BILLING if "triage." in request.instructions else "An answer."

    await harness.start_thread(QUESTION)

    assert "I want a refund" in embedding_server.texts and "five days" in harness.get_prompt()
    assert embedding_server.texts.count(QUESTION) == 1


def test_slow_indexing_logs_its_progress(logs, monkeypatch):
    monkeypatch.setattr(indexing, "PROGRESS_LOG_INTERVAL_SECONDS", -1)
    with indexing.report_progress("pages") as on_progress:
        on_progress(64, 100)
    assert [(line["event"], line["done"], line["total"]) for line in logs] == [("indexing", 64, 100)]
