"""`switchboard forget`."""

from collections import Counter
from functools import partial
from pathlib import Path

from bot.analytics.projections import ANALYTICS_PROJECTIONS
from bot.cli.arguments import parse_member_id, parse_run_id
from bot.cli.progress import map_with_progress
from bot.dashboard.views.redaction import redact_rows
from bot.desk.file import DeskFile
from bot.errors import SetupError
from bot.privacy.erasure import ErasableProjection, Eraser, ErasureOutcome
from bot.privacy.slack_redaction import SlackRedactor, load_redactions
from bot.routing.projection import RoutingProjection
from bot.settings import Settings, load_settings
from bot.slack.client import SlackClient, SlackError, create_http_session
from bot.slack.workspace import fetch_workspace
from bot.store import Store, open_store
from bot.store.saved_answers import SavedAnswerStore

MAX_CONCURRENCY = 16
ERASABLE_PROJECTIONS: list[ErasableProjection] = [*ANALYTICS_PROJECTIONS, RoutingProjection]
SLACK_COPY_NOTICE = "Slack keeps the threads themselves and what people wrote under the cards: delete those there."


async def forget_user_or_thread(reference: str, desk_path: Path) -> bool:
    """Returns False if Slack posts remain to be redacted."""
    user_id = parse_member_id(reference)
    try:
        run_id = "" if user_id else parse_run_id(reference)
    except SetupError as error:
        raise SetupError(f"{error} For a person, give their member id, such as U0123ABCD.") from None
    settings = load_settings(desk_path)
    async with open_store(settings, ignore_maxmemory=True) as store:
        eraser = Eraser(store, ERASABLE_PROJECTIONS)
        saved_answers = SavedAnswerStore(store)  # Saved answers are stored separately from runs.
        if user_id:
            answer_count = await saved_answers.erase_user(user_id)
        else:
            answer_count = await saved_answers.erase_run(await store.resolve_run_id(run_id))
        counts = Counter(await _erase_user(eraser, user_id) if user_id else [await eraser.erase_thread(run_id)])
        if not (counts["erased"] or counts["redacted"] or answer_count or await load_redactions(store)):
            raise SetupError(f"Nothing is stored for {user_id or run_id}. Check the id and REDIS_URL.")
        summary = f"Runs erased: {counts['erased']:,}. Other people's runs redacted: {counts['redacted']:,}."
        print(f"Forgot {user_id}. {summary}" if user_id else f"Erased {run_id}.")
        if answer_count:
            print(f"Saved answers deleted or anonymized: {answer_count:,}.")
        for url in eraser.ticket_urls:
            print(f"The tracker keeps its copy. Edit or delete it there: {url}")
        return await _redact_slack(store, settings, desk_path)


async def _erase_user(eraser: Eraser, user_id: str) -> list[ErasureOutcome]:
    run_ids = list(await eraser.find_user_runs(user_id))
    outcomes = await map_with_progress(
        "Forgetting", partial(eraser.remove_user_from_run, user_id), run_ids, MAX_CONCURRENCY
    )
    await eraser.delete_user_keys(user_id)
    return outcomes


async def _redact_slack(store: Store, settings: Settings, desk_path: Path) -> bool:
    """Apply every pending redaction, including those left by an earlier command."""
    if not (pending := await load_redactions(store)):
        return True
    for redaction in pending.values():
        if redaction.was_with_staff:
            print(f"Dropped {redaction.run_id}, which was open with staff. The requester has not been told.")
    try:
        if token_error := settings.get_bot_token_error():
            raise SetupError(token_error)
        config = DeskFile(desk_path).config
        async with create_http_session() as session:
            slack_client = SlackClient(settings.slack_bot_token, settings.slack_api_url, session)
            workspace = await fetch_workspace(slack_client, config.channels, config.queues)
            redactor = SlackRedactor(store, slack_client, workspace, dict(config.phrases), redact_rows)
            await redactor.apply_redactions(pending)
    except (SetupError, SlackError) as error:
        run_ids = ", ".join(sorted({redaction.run_id for redaction in pending.values()}))
        print(f"Cannot redact the Slack posts of {run_ids}: {error}\nRun this command again to redact them.")
        return False
    counts = redactor.counts
    print(f"Redacted in Slack: {counts['support']:,} messages to staff, {counts['dashboard']:,} dashboard posts.")
    print(SLACK_COPY_NOTICE)
    return True
