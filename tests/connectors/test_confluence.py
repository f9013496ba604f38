import pytest

from bot.knowledge.connectors.confluence import ConfluenceSource
from bot.knowledge.connectors.http import MAX_ATTEMPT_COUNT
from bot.knowledge.sources import SourceError
from bot.sandbox.knowledge.confluence import GATEWAY_PREFIX, SPACE_KEY, TOKEN, USER, ConfluenceContent, FakeConfluence


@pytest.fixture
async def wiki():
    async with FakeConfluence() as wiki:
        wiki.contents |= {
            "1": ConfluenceContent("Home", "<p>Welcome</p>"),
            "2": ConfluenceContent("Folder", parent_id="1", type="folder"),
            "3": ConfluenceContent("VPN", "<p>Connect</p>", parent_id="2"),
            "4": ConfluenceContent("Keys", "<p>Rotate</p>", parent_id="3"),
            "5": ConfluenceContent("Old", "<p>Fax</p>", status="archived"),
        }
        yield wiki


def create_source(wiki, prefix="", token=TOKEN):
    return ConfluenceSource(wiki.url + prefix, [SPACE_KEY], USER, token)


@pytest.mark.parametrize("prefix", ["", "/wiki/", GATEWAY_PREFIX])
async def test_current_pages_are_indexed_with_their_urls(runner, wiki, prefix):
    assert await runner.fetch_texts(create_source(wiki, prefix)) == {
        "Home": "Welcome",
        "VPN": "Connect",
        "Keys": "Rotate",
    }
    assert runner.documents["confluence/3"].passages[0].url == f"{wiki.url}/wiki/spaces/IT/pages/3/VPN"
    assert all(path.startswith(prefix) for path, _ in wiki.requests)


async def test_only_new_versions_are_fetched(runner, wiki):
    await runner.fetch_texts(create_source(wiki))
    wiki.contents["3"].html, wiki.contents["3"].version = "<p>Edited</p>", 2
    del wiki.contents["4"]
    wiki.requests.clear()
    assert await runner.fetch_texts(create_source(wiki)) == {"Home": "Welcome", "VPN": "Edited"}
    assert [path for path, _ in wiki.requests if path[-1].isdigit()] == ["/wiki/api/v2/pages/3"]


@pytest.mark.parametrize("content_id", ["2", "3"])
@pytest.mark.parametrize(
    ("field", "value"), [("restricted_to", "user"), ("restricted_to", "group"), ("is_readable", False)]
)
async def test_restriction_removes_a_page_and_its_descendants(runner, wiki, content_id, field, value):
    await runner.fetch_texts(create_source(wiki))
    setattr(wiki.contents[content_id], field, value)
    assert set(await runner.fetch_texts(create_source(wiki))) == {"Home"}


async def test_page_is_omitted_when_its_restriction_check_fails(runner, wiki):
    wiki.faults["/4/restriction/byOperation/read"] = [500] * MAX_ATTEMPT_COUNT
    assert set(await runner.fetch_texts(create_source(wiki))) == {"Home", "VPN"}
    assert "restrictions are unknown" in runner.warnings[0]


@pytest.mark.parametrize(("status", "cause"), [(503, "HTTP 503"), (200, "unexpected response")])
async def test_failed_listing_fails_the_sync(runner, wiki, status, cause):
    wiki.faults["/pages"] = [status] * MAX_ATTEMPT_COUNT
    with pytest.raises(SourceError, match=cause):
        await runner.fetch_texts(create_source(wiki))


async def test_lost_access_is_not_an_empty_listing(runner, wiki):
    with pytest.raises(SourceError, match="token_env"):
        await runner.fetch_texts(create_source(wiki, token="expired"))
    wiki.contents.clear()
    with pytest.raises(SourceError, match="lists no pages"):
        await runner.fetch_texts(create_source(wiki))
