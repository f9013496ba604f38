import os

import pytest

from bot.errors import SetupError
from bot.settings import load_settings


@pytest.fixture
def load_env_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "desk").mkdir()

    def load(text, encoding="utf-8"):
        (tmp_path / "desk" / ".env").write_bytes(text.encode(encoding))
        return load_settings(tmp_path / "desk")

    return load


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line", ["{}={}", "export {}='{}'\r\n", ' {} = "{}"  # ours', "{}={}\N{NO-BREAK SPACE}"])
def test_env_file_is_read_in_any_encoding(load_env_file, line, encoding):
    assert load_env_file(line.format("SLACK_BOT_TOKEN", "xoxb-1"), encoding).slack_bot_token == "xoxb-1"


def test_precedence_is_environment_then_desk_env_file_then_working_directory_env_file(load_env_file, tmp_path):
    os.environ["PORT"] = "1"
    (tmp_path / ".env").write_text("PORT=3\nHOST=outer\nREDIS_URL=outer\nTICKETS_KEY=k")
    settings = load_env_file("PORT=2\nHOST=desk\nREDIS_URL=")
    assert (settings.port, settings.host, settings.redis_url, os.environ["TICKETS_KEY"]) == (1, "desk", "outer", "k")


@pytest.mark.parametrize(
    ("line", "expected_fix"),
    [
        ("SLACK_BOT_TOKEN: hunter2", "NAME=value"),
        ("hunter2", "NAME=value"),
        ('SLACK_BOT_TOKEN="hunter2', "close any quote"),
        ("SLACK_BOT_TOKEN=“hunter2”", "curly quote"),
        ("OPENAI_API_KEY=Bearer hunter2", "a space"),
        ("OPENAI_BASE_URL=hunter2:11434/v1", "starting with http://"),
        ("PORT=hunter2", "PORT: Input should be a valid integer"),
    ],
)
def test_invalid_env_line_is_reported_without_its_content(load_env_file, line, expected_fix):
    with pytest.raises(SetupError, match=rf"\.env:4: .*{expected_fix}") as raised:
        load_env_file(f"HOST=127.0.0.1\n# secrets\n\n{line}\n")
    assert "hunter2" not in str(raised.value)


def test_serve_reports_all_missing_misspelt_or_swapped_variables_at_once(load_env_file):
    bot, app, redis = load_env_file("SLACK_BOT_TOKEN=xapp-hunter2\nSLACK_APP_TOKN=xapp-hunter2").list_serve_errors()
    assert "SLACK_BOT_TOKEN is not a bot token" in bot
    assert "SLACK_APP_TOKN" in app
    assert "redis-server --appendonly yes" in redis
    assert "hunter2" not in bot + app + redis


def test_printed_settings_contain_no_secrets(load_env_file):
    names = "SLACK_BOT_TOKEN SLACK_APP_TOKEN SLACK_SIGNING_SECRET REDIS_URL OPENAI_API_KEY METRICS_TOKEN"
    assert "hunter2" not in repr(load_env_file("\n".join(f"{name}=hunter2" for name in names.split())))
