from datetime import UTC, datetime

import pytest

from bot.knowledge.connectors.notion import NotionSource
from bot.knowledge.connectors.notion_markdown import convert_notion_markdown
from bot.knowledge.sources import SourceError
from bot.sandbox.knowledge.notion import TOKEN, FakeNotion, NotionBlock


@pytest.fixture
async def notion():
    async with FakeNotion() as notion:
        owner = {"Owner": {"type": "select", "select": {"name": "IT"}}}
        notion.blocks |= {
            "root": NotionBlock("Home", "Welcome", truncated_block_ids=["toggle", "unshared"]),
            "unshared": NotionBlock("Secret", "Secret", "root", is_shared=False),
            "toggle": NotionBlock("", "More", "root", "toggle"),
            "vpn": NotionBlock("VPN", "Connect", "toggle"),
            "database": NotionBlock(parent_id="root", type="child_database"),
            **{f"row{n}": NotionBlock(f"Row {n}", "", "database", properties=owner) for n in range(3)},
            "outside": NotionBlock("Outside", "Shared, but under no root"),
        }
        yield notion


def create_source(notion, root_id="root", token=TOKEN):
    return NotionSource([root_id], token, f"{notion.url}/v1")


async def test_shared_pages_under_a_root_are_indexed(runner, notion):
    notion.faults["/root/children"] = [429, 529]
    rows = {f"Row {n}": "Owner: IT" for n in range(3)}
    assert await runner.fetch_texts(create_source(notion)) == {"Home": "Welcome\n\nMore", "VPN": "Connect", **rows}
    assert runner.documents["notion/vpn"].passages[0].url == "https://app.notion.com/p/vpn"
    assert await runner.fetch_texts(create_source(notion, "database")) == rows


async def test_second_edit_within_a_minute_is_fetched_and_unchanged_pages_are_not(runner, notion):
    notion.blocks["vpn"].edited_at = datetime.now(UTC)
    await runner.fetch_texts(create_source(notion))
    notion.blocks["vpn"].markdown = "Edited"
    notion.blocks["row0"].in_trash = True
    notion.requests.clear()
    texts = await runner.fetch_texts(create_source(notion))
    assert (texts["VPN"], "Row 0" in texts) == ("Edited", False)
    assert [path for path, _ in notion.requests if path.endswith("markdown")] == ["/v1/pages/vpn/markdown"]


async def test_lost_access_or_an_incomplete_query_fails_the_sync(runner, notion):
    with pytest.raises(SourceError, match="HTTP 401"):
        await runner.fetch_texts(create_source(notion, token="revoked"))
    with pytest.raises(SourceError, match="Share it"):
        await runner.fetch_texts(create_source(notion, "unshared"))
    notion.max_query_row_count = 2
    with pytest.raises(SourceError, match="incomplete"):
        await runner.fetch_texts(create_source(notion))


@pytest.mark.parametrize(
    ("markdown", "expected"),
    [
        ('<toggle><p>Run `<cmd>`</p></toggle> {color="red"}<page url="x">Secret</page>', "Run `<cmd>`"),
        ("[Form](https://files.example.com/a.pdf?X-Amz-Signature=1)", "[Form]"),
        ("<table>\n\t<tr><td>Days</td></tr>\n\t<tr><td>25</td></tr>\n</table>", "| Days |\n| --- |\n| 25 |"),
    ],
)
def test_notion_markup_becomes_plain_markdown(markdown, expected):
    assert convert_notion_markdown(markdown).strip() == expected
