"""The installed package, in a clean environment outside the checkout."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import aiohttp
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from bot.sandbox import HELP_CHANNEL_ID, REQUESTER_USER_ID, FakeOpenAI, FakeSlack, get_visible_text
from bot.slack.manifest import load_manifest
from bot.version import VERSION
from tests.harness import write_desk
from tests.processes import ServeProcess
from tests.redis_server import RedisServer

PROJECT_ROOT = Path(__file__).parents[1]
SLOW_IMPORTS = {"openai", "slack_bolt", "slack_sdk", "redis", "mcp", "numpy"}


def run_command(*command, cwd):
    process = subprocess.run(
        command, cwd=cwd, env=build_user_environment(), capture_output=True, text=True, timeout=900
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def build_user_environment():
    excluded_prefixes = ("PYTHON", "GIT_", "VIRTUAL_ENV")
    return {name: value for name, value in os.environ.items() if not name.startswith(excluded_prefixes)}


def run_uv(*arguments, cwd):
    return run_command(find_uv_bin(), "--quiet", *arguments, cwd=cwd)


def snapshot_files(directory):
    """Commit the current files to a new repository: the checkout may be shallow, modified or not a repository."""
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    shutil.copytree(
        PROJECT_ROOT, directory, ignore=shutil.ignore_patterns(".*", "__pycache__", "venv", "tests", "bench")
    )
    shutil.copy(PROJECT_ROOT / ".gitignore", directory)
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], ["commit", "--no-verify", "-m", "Snapshot"]):
        run_command(*git, *command, cwd=directory)
    return directory


async def get_demo_answer(command, cwd, question):
    arguments = ["demo", "--no-browser", "--port", "0"]
    demo = await asyncio.create_subprocess_exec(
        command, *arguments, cwd=cwd, env=build_user_environment(), stdout=subprocess.PIPE
    )
    try:
        async with asyncio.timeout(180), aiohttp.ClientSession(read_bufsize=2**22) as session:
            while not (url := re.search(r"http://127\.0\.0\.1:\d+", line := (await demo.stdout.readline()).decode())):
                assert line, "The demo stopped."
            await session.post(
                f"{url[0]}/page/send", json={"user": REQUESTER_USER_ID, "channel": HELP_CHANNEL_ID, "text": question}
            )
            async with session.get(f"{url[0]}/page/state") as stream:
                async for line in stream.content:
                    threads = (
                        json.loads(line[5:])["channels"][HELP_CHANNEL_ID]["threads"]
                        if line.startswith(b"data:")
                        else {}
                    )
                    if replies := [reply for thread in threads.values() for reply in thread]:
                        return json.dumps(replies)
    finally:
        if demo.returncode is None:
            demo.terminate()
        await demo.wait()


@pytest.mark.parametrize("form", ["wheel", "git URL"])
async def test_clean_install_runs_demo_and_includes_library(tmp_path, form):
    source, home = snapshot_files(tmp_path / "source"), tmp_path / "home"
    home.mkdir()
    package = f"git+{source.as_uri()}"
    if form == "wheel":
        run_uv("build", "--wheel", "--out-dir", tmp_path, cwd=source)
        (package,) = tmp_path.glob("*.whl")
    switchboard, python = (home / "env" / "bin" / name for name in ("switchboard", "python"))
    run_uv("venv", "--python", sys.executable, "env", cwd=home)
    run_uv("pip", "install", "--python", python, "--constraints", PROJECT_ROOT / "requirements.txt", package, cwd=home)
    shutil.rmtree(source)

    answer = await get_demo_answer(switchboard, home, "I was charged twice for INV-1190.")
    assert "Billing team now" in answer
    assert "double charge" in answer

    assert run_command(switchboard, "--version", cwd=home) == f"switchboard {VERSION}\n"

    probe = "import sys, handoff, bot.cli.app; print(handoff.__path__[0], *sys.modules, sep='\\n')"
    library, *imported = run_command(python, "-c", probe, cwd=home).splitlines()
    assert Path(library).is_relative_to(home.resolve())
    assert (Path(library) / "py.typed").exists()
    assert not SLOW_IMPORTS & set(imported)


def read_pins(file_name):
    return [Requirement(line) for line in (PROJECT_ROOT / file_name).read_text().splitlines()]


def test_production_pins_satisfy_every_dependency_and_include_no_development_tool():
    project = tomllib.loads((PROJECT_ROOT / "pyproject.toml").read_text())["project"]
    pins = read_pins("requirements.txt")
    versions = {pin.name: next(iter(pin.specifier)).version for pin in pins}

    for dependency in map(Requirement, project["dependencies"]):
        assert versions[canonicalize_name(dependency.name)] in dependency.specifier
    assert not versions.keys() & set(map(canonicalize_name, project["optional-dependencies"]["dev"]))
    assert set(pins) < set(read_pins("requirements-dev.txt"))


async def test_procfile_command_answers_a_request_with_only_requirements_installed(tmp_path):
    application = snapshot_files(tmp_path / "app")
    (application / "desk").mkdir()
    desk_directory = write_desk(application / "desk")
    run_uv("venv", "--python", sys.executable, "env", cwd=tmp_path)
    run_uv("pip", "install", "--python", "env/bin/python", "-r", application / "requirements.txt", cwd=tmp_path)
    command = (application / "Procfile").read_text().removeprefix("web: ")

    with RedisServer(tmp_path / "redis") as redis:
        async with FakeSlack(load_manifest()) as slack, FakeOpenAI(lambda request: "The answer.") as model:
            worker = ServeProcess(desk_directory, slack, model, redis.url, PATH=tmp_path / "env" / "bin", PYTHONPATH="")
            worker.command, worker.working_directory = ["/bin/sh", "-c", f"exec {command}"], application
            async with worker:
                slack.request_url = worker.events_url
                thread = await slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "Hello")
                (reply,) = await slack.wait_until(lambda: slack.get_replies(HELP_CHANNEL_ID, thread["ts"]), 60)

    assert "The answer." in get_visible_text(reply)


def test_files_that_the_dockerfile_copies_build_a_complete_wheel(tmp_path):
    for sources in re.findall(r"^COPY (\w.*) \S+$", (PROJECT_ROOT / "Dockerfile").read_text(), re.MULTILINE):
        run_command("cp", "-RP", *sources.split(), tmp_path, cwd=PROJECT_ROOT)

    run_uv("build", "--wheel", cwd=tmp_path)

    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        assert wheel.read("bot/slack/manifest.yml") == (PROJECT_ROOT / "manifest.yml").read_bytes()
