"""`switchboard init`."""

import json
import re
import shlex
from pathlib import Path

import yaml

from bot.desk.config.json_schema import build_desk_schema
from bot.desk.file import STARTER_DIRECTORY
from bot.errors import SetupError
from bot.slack.manifest import build_app_creation_url, load_manifest

EVENTS_PATH = "/slack/events"
SCHEMA_FILE_NAME = "desk.schema.json"
ENV_EXAMPLE = """\
# Copy this file to .env and fill it in. Variables already in the environment take precedence.

# xoxb-..., from the Slack app's OAuth & Permissions page.
SLACK_BOT_TOKEN=
# Socket Mode: xapp-..., with connections:write, from Basic Information > App-Level Tokens.
SLACK_APP_TOKEN=
# HTTP mode instead: from Basic Information > App Credentials.
SLACK_SIGNING_SECRET=

# Start one with: redis-server --appendonly yes --appendfsync always
REDIS_URL=redis://localhost:6379

OPENAI_API_KEY=
# Only for another server, such as http://localhost:11434/v1
OPENAI_BASE_URL=
"""
NEXT_STEPS_TEMPLATE = """
1. Edit {desk}, and try it:
     switchboard check --desk {directory}
     switchboard demo --desk {directory}
2. Create the Slack app with this link, and install it in your workspace:

{link}

3. Copy .env.example to .env and fill it in. Invite the bot to the desk's channels. Then:
     switchboard doctor --desk {directory}
     switchboard test --desk {directory}
     switchboard serve --desk {directory}"""


def initialize_desk(directory: Path, public_url: str | None = None) -> None:
    """Write the desk's files that do not exist yet."""
    manifest = load_manifest(_build_request_url(public_url) if public_url else None)
    files = {} if (directory / "desk.yml").exists() else _read_starter_files()
    files |= {
        ".env.example": ENV_EXAMPLE,
        ".gitignore": ".env\n",
        SCHEMA_FILE_NAME: json.dumps(build_desk_schema(), indent=1) + "\n",
        "manifest-http.yml" if public_url else "manifest.yml": yaml.safe_dump(manifest, sort_keys=False),
    }
    existing_names = [name for name, text in files.items() if not _create_file_if_missing(directory / name, text)]
    written_names = dict.fromkeys(re.sub("/.*", "/", name) for name in files if name not in existing_names)
    if written_names:
        print(f"Wrote to {directory}: {', '.join(written_names)}")
    if existing_names:
        print(f"Already present, not overwritten: {', '.join(existing_names)}")
    print(
        NEXT_STEPS_TEMPLATE.format(
            desk=directory / "desk.yml", directory=shlex.quote(str(directory)), link=build_app_creation_url(manifest)
        )
    )


def _read_starter_files() -> dict[str, str]:
    paths = sorted(path for path in STARTER_DIRECTORY.rglob("*") if path.suffix in (".yml", ".py", ".md", ".txt"))
    files = {path.relative_to(STARTER_DIRECTORY).as_posix(): path.read_text("utf-8") for path in paths}
    return files | {"desk.yml": f"# yaml-language-server: $schema={SCHEMA_FILE_NAME}\n{files['desk.yml']}"}


def _build_request_url(url: str) -> str:
    if not re.fullmatch(r"https://[^\s/?#@]+(/[^\s?#]*)?", url):
        raise SetupError("--url is the public address that Slack will call. Write it like https://desk.example.com.")
    return url.rstrip("/").removesuffix(EVENTS_PATH) + EVENTS_PATH


def _create_file_if_missing(path: Path, text: str) -> bool:
    try:
        if path.is_symlink() or path.exists():
            return False
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise SetupError(f"{path} cannot be written: {error.strerror}. Choose another directory.") from None
    return True
