"""The `switchboard` command. Each subcommand imports what it needs when it runs, so that `--help` is quick."""

import atexit
import gc
import io
import logging
import sys
from collections.abc import Coroutine
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from bot.errors import SetupError
from bot.version import VERSION

app = typer.Typer(
    help="A help desk in Slack: AI specialists answer, people take over, nothing is lost.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
DeskPathOption = Annotated[Path, typer.Option("--desk", metavar="PATH", help="desk.yml, or its directory.")]
ThreadArgument = Annotated[str, typer.Argument(help="A link to the thread, or a run id.")]


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # The terminal's encoding may lack some characters.
    try:
        app()
    except SetupError as error:
        sys.exit(str(error))


def _run_command(command: Coroutine[Any, Any, bool | None]) -> None:
    """Run a command, which returns False if it found errors."""
    if sys.platform == "win32":
        from asyncio import run
    else:
        from uvloop import run
    if run(command) is False:
        raise typer.Exit(1)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"switchboard {VERSION}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


@app.command()
def demo(
    desk: Annotated[Path | None, typer.Option(metavar="PATH", help="Your own desk, reloaded on save.")] = None,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="Default: 8150, or any free port.")] = None,
    browser: Annotated[bool, typer.Option(help="Open the page.")] = True,
) -> None:
    """Run a desk against a simulated Slack in the browser."""
    from bot.sandbox.demo import run_demo

    _run_command(run_demo(desk, port, browser))


@app.command()
def init(
    directory: Annotated[Path, typer.Argument(metavar="DIR")],
    url: Annotated[str | None, typer.Option("--url", metavar="URL", help="For HTTP mode: the bot's address.")] = None,
) -> None:
    """Write a starter desk, .env.example and the Slack manifest."""
    from bot.cli.commands.init import initialize_desk

    initialize_desk(directory, url)


@app.command()
def check(
    desk: DeskPathOption = Path(), mermaid: Annotated[bool, typer.Option(help="Draw it as Mermaid.")] = False
) -> None:
    """Validate a desk offline, and print its transfer graph."""
    from bot.cli.commands.check import check_desk

    _run_command(check_desk(desk, mermaid))


@app.command()
def doctor(desk: DeskPathOption = Path()) -> None:
    """Check Slack, Redis and each model, and print the fix for each error."""
    from bot.cli.commands.doctor import run_diagnostics

    _run_command(run_diagnostics(desk))


@app.command()
def serve(desk: DeskPathOption = Path()) -> None:
    """Run a worker. Several workers can share one Redis."""
    from bot.cli.commands.serve import serve_desk

    _run_command(serve_desk(desk))


@app.command("eval")
def evaluate(
    cases: Annotated[
        Path | None, typer.Argument(help="A CSV: text,team or question,page. Default: stored corrections.")
    ] = None,
    desk: DeskPathOption = Path(),
    triage: Annotated[bool, typer.Option(help="Ask the real triage where the router is unsure.")] = False,
    floor: Annotated[float | None, typer.Option(help="Exit with 1 if accuracy is under this, such as 0.95.")] = None,
) -> None:
    """Report how labelled messages are routed."""
    from bot.cli.commands.evaluate import evaluate_routing

    _run_command(evaluate_routing(desk, cases, triage, floor))


@app.command()
def test(
    files: Annotated[list[Path] | None, typer.Argument(help="Case files. Default: the desk's tests/*.yml.")] = None,
    desk: DeskPathOption = Path(),
    repeat: Annotated[int, typer.Option(min=1, max=1000, help="Attempts at each case.")] = 1,
    floor: Annotated[float, typer.Option(help="The pass rate that each case needs, such as 0.8.")] = 1,
    concurrency: Annotated[int, typer.Option(min=1, max=200, help="Attempts that run at once.")] = 8,
    junit: Annotated[Path | None, typer.Option(metavar="PATH", help="Also write the results as JUnit XML.")] = None,
    from_run: Annotated[str | None, typer.Option(metavar="LINK", help="Write a case from this thread.")] = None,
) -> None:
    """Run conversation tests on the desk's prompts, knowledge and model."""
    from bot.cli.commands.conversation_tests import run_conversation_tests, write_case_from_run
    from bot.logs import configure_logging

    configure_logging(logging.WARNING)
    if from_run is not None:
        _run_command(write_case_from_run(from_run, desk))
    else:
        _run_command(run_conversation_tests(desk, files, repeat, floor, concurrency, junit))


@app.command()
def search(
    question: str,
    agent: Annotated[str | None, typer.Option(metavar="KEY", help="Default: each agent that has knowledge.")] = None,
    audience: Annotated[str | None, typer.Option(help="members, guests or external.")] = None,
    desk: DeskPathOption = Path(),
) -> None:
    """Print the passages that an agent would get for a question, with scores and sources."""
    from bot.cli.commands.knowledge import print_search_results

    _run_command(print_search_results(question, agent, audience, desk))


@app.command()
def index(desk: DeskPathOption = Path()) -> None:
    """Fetch the embedding model and index local files. It needs no secrets, so it suits image builds."""
    from bot.cli.commands.knowledge import index_local_files

    _run_command(index_local_files(desk))


@app.command()
def answers(
    action: Annotated[Literal["list", "export", "edit", "remove"], typer.Argument()] = "list",
    answer_id: Annotated[str, typer.Argument(metavar="ID", help="For edit and remove.")] = "",
    question: Annotated[str | None, typer.Option(help="For edit: the new question.")] = None,
    answer: Annotated[str | None, typer.Option(help="For edit: the new answer.")] = None,
    desk: DeskPathOption = Path(),
) -> None:
    """List, export, edit or remove the answers that staff saved as knowledge."""
    from bot.cli.commands import answers as commands

    if action == "edit":
        _run_command(commands.edit_answer(answer_id, question, answer, desk))
    elif action == "remove":
        _run_command(commands.remove_answer(answer_id, desk))
    else:
        _run_command(commands.export_answers(desk) if action == "export" else commands.list_answers(desk))


@app.command()
def show(
    thread: ThreadArgument,
    desk: DeskPathOption = Path(),
    include_private: Annotated[bool, typer.Option("--include-private", help="Also for a private queue.")] = False,
) -> None:
    """Print one run's trace."""
    from bot.cli.commands.show import print_run_trace

    _run_command(print_run_trace(thread, desk, include_private))


@app.command()
def report(
    since: Annotated[str, typer.Option(help="The first day: a duration such as 7d, or a date.")] = "7d",
    until: Annotated[str, typer.Option(help="The last day. Default: today.", show_default=False)] = "",
    by: Annotated[Literal["team", "queue", "day"], typer.Option(help="What each row covers.")] = "team",
    output_format: Annotated[Literal["table", "csv", "json"], typer.Option("--format")] = "table",
    gaps: Annotated[bool, typer.Option("--gaps", help="List the knowledge gaps instead.")] = False,
    desk: DeskPathOption = Path(),
) -> None:
    """Print volume, outcomes, response times, failures and cost."""
    from bot.cli.commands.report import print_report

    atexit.register(gc.freeze)  # Skips the final garbage collection, which takes longer than the report.
    _run_command(print_report(desk, since, until, by, output_format, gaps))


@app.command()
def export(
    person: Annotated[str | None, typer.Option(metavar="USER_ID", help="Only runs that they took part in.")] = None,
    desk: DeskPathOption = Path(),
) -> None:
    """Write runs to standard output as JSON Lines."""
    from bot.cli.commands.export import export_runs

    _run_command(export_runs(person, desk))


@app.command()
def forget(
    what: Annotated[str, typer.Argument(help="A member id, a link to a thread, or a run id.")],
    desk: DeskPathOption = Path(),
) -> None:
    """Erase a person or a thread from Redis."""
    from bot.cli.commands.forget import forget_user_or_thread

    _run_command(forget_user_or_thread(what, desk))
