import json
import re
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml
from jsonschema import Draft202012Validator

from bot.cli.commands.check import check_desk
from bot.cli.commands.init import initialize_desk
from bot.errors import SetupError
from bot.settings import load_settings
from bot.slack.manifest import load_manifest


def parse_linked_manifest(capsys):
    link = re.search(r"https://api.slack.com/apps\?\S+", capsys.readouterr().out)[0]
    return json.loads(parse_qs(urlsplit(link).query)["manifest_json"][0])


def read_files(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes() for path in directory.rglob("*") if path.is_file()
    }


async def test_new_desk_is_valid_and_setup_link_contains_its_manifest(tmp_path, capsys):
    initialize_desk(directory := tmp_path / "new" / "desk")
    assert parse_linked_manifest(capsys) == yaml.safe_load((directory / "manifest.yml").read_text()) == load_manifest()
    (directory / ".env.example").rename(directory / ".env")
    assert load_settings(directory).redis_url
    assert await check_desk(directory)


def test_json_schema_accepts_starter_and_rejects_typo(tmp_path):
    initialize_desk(tmp_path)
    text = (tmp_path / "desk.yml").read_text()
    schema = Draft202012Validator(json.loads((tmp_path / re.search(r"\$schema=(\S+)", text)[1]).read_text()))
    schema.validate(yaml.safe_load(text))
    assert not schema.is_valid(yaml.safe_load(text.replace("handoffs:", "handofs:")))


def test_init_neither_overwrites_files_nor_restores_deleted_starter_files(tmp_path):
    initialize_desk(tmp_path)
    (tmp_path / "tools.py").unlink()
    for name in read_files(tmp_path):
        (tmp_path / name).write_text("mine")
    before = read_files(tmp_path)
    initialize_desk(tmp_path)
    assert read_files(tmp_path) == before


@pytest.mark.parametrize("path", ["", "/", "/slack/events"])
def test_url_option_generates_http_mode_manifest(tmp_path, capsys, path):
    initialize_desk(tmp_path, f"https://desk.example.com{path}")
    app = parse_linked_manifest(capsys)
    assert app == yaml.safe_load((tmp_path / "manifest-http.yml").read_text())
    settings, (command,) = app["settings"], app["features"]["slash_commands"]
    urls = {settings["event_subscriptions"]["request_url"], settings["interactivity"]["request_url"], command["url"]}
    assert (urls, settings["socket_mode_enabled"]) == ({"https://desk.example.com/slack/events"}, False)


def test_invalid_url_or_directory_is_rejected_before_writing(tmp_path):
    with pytest.raises(SetupError, match="Write it like https://"):
        initialize_desk(tmp_path, "desk.example.com")
    (tmp_path / "file").touch()
    with pytest.raises(SetupError, match="Choose another directory"):
        initialize_desk(tmp_path / "file")
    assert read_files(tmp_path) == {"file": b""}
