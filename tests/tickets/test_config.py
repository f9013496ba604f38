import re
from pathlib import Path

import pytest
import yaml

from bot.desk.file import DeskFile
from bot.errors import SetupError
from tests.harness import write_desk

DOCS_PAGE = (Path(__file__).parents[2] / "docs" / "tickets.md").read_text("utf-8")


@pytest.mark.parametrize("example", re.findall(r"```yaml\n(.*?)```", DOCS_PAGE, re.DOTALL))
def test_documented_section_is_valid(tmp_path, example):
    assert DeskFile(write_desk(tmp_path, yaml.safe_load(example))).config.tracker.url


@pytest.mark.parametrize(
    ("section", "expected_error"),
    [
        ({"type": "linear"}, "is not a tracker type"),
        ({"type": "github"}, "needs `repository`"),
        ({"type": "github", "repository": "https://github.com/a/b"}, "OWNER/NAME"),
        ({"type": "github", "repository": "a/b", "url": "https://github.com/a/b"}, "Use https://api.github.com"),
        ({"type": "github", "repository": "a/b", "project": "IT"}, "`project` is for a jira tracker"),
        ({"type": "github", "repo": "a/b"}, "repository"),
        ({"type": "jira", "url": "https://example.com", "project": "IT OR 1"}, "is not a project key"),
        ({"type": "jira", "url": "https://example.com", "project": "IT", "request_type": 5}, "needs `service_desk`"),
        ({"type": "zendesk", "url": "https://user:secret@example.com"}, "without credentials"),
    ],
)
def test_invalid_section_is_reported_with_its_line(tmp_path, section, expected_error):
    with pytest.raises(SetupError, match=rf"desk.yml:\d+.*{expected_error}") as raised:
        DeskFile(write_desk(tmp_path, {"tracker": section | {"token_env": "TRACKER_TOKEN"}}))
    assert "secret" not in str(raised.value)
