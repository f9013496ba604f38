"""Decides when a team's first model call may start beside triage's. `bot.engine.speculation` makes the call."""

from collections import deque
from collections.abc import Callable
from functools import cached_property

from bot.desk.config.models import ModelConfig
from bot.desk.desk import Desk, get_agent_audiences
from bot.desk.users import User
from bot.logs import log
from bot.routing.router import Router
from handoff import Context, Handoff

GUESS_WINDOW_SIZE = 40
MIN_SUSPENSION_MISS_COUNT = 8
RATE_LIMIT_PAUSE_SECONDS = 60


def list_private_triage_targets(desk: Desk) -> list[str]:
    """Any of these rules out speculation: a wrong guess would show their text to another team."""
    teams = [target.name for edge in desk.team.start.edges for target in edge.targets]
    return [name for name in dict.fromkeys([desk.config.start, *teams]) if desk.get_agent_queue(name).is_private]


class RouterSpeculationPolicy:
    """Each worker keeps its own record of guesses and rate limits, in memory."""

    def __init__(self, router: Router, clock: Callable[[], float]) -> None:
        self._router, self._desk, self._clock = router, router.desk, clock
        self._recent_guesses: deque[bool] = deque(maxlen=GUESS_WINDOW_SIZE)
        self._paused_until = 0.0

    @cached_property
    def is_enabled(self) -> bool:
        is_configured = self._desk.config.router.speculate and not self._router.disabled_reason
        return is_configured and not list_private_triage_targets(self._desk)

    @property
    def is_suspended(self) -> bool:
        return self._is_mostly_wrong or self._clock() < self._paused_until

    async def guess_handoffs(self, ctx: Context[User]) -> list[Handoff]:
        """Return the handoffs to the most likely teams, of those that may read the message before triage decides."""
        teams = await self._router.guess_teams(ctx.state.turn.question)
        handoffs = map(self._router.handoffs_by_team.get, teams)
        return [handoff for handoff in handoffs if handoff and self._is_allowed(handoff, ctx)]

    def record_guess(self, is_correct: bool) -> None:
        was_mostly_wrong = self._is_mostly_wrong
        self._recent_guesses.append(is_correct)
        if self._is_mostly_wrong != was_mostly_wrong:
            log.warning("speculation_resumed" if was_mostly_wrong else "speculation_suspended")

    def record_rate_limit(self) -> None:
        if self._clock() >= self._paused_until:
            log.warning("speculation_rate_limited", seconds=RATE_LIMIT_PAUSE_SECONDS)
        self._paused_until = self._clock() + RATE_LIMIT_PAUSE_SECONDS

    @property
    def _is_mostly_wrong(self) -> bool:
        miss_count = self._recent_guesses.count(False)
        return miss_count >= MIN_SUSPENSION_MISS_COUNT and 2 * miss_count > len(self._recent_guesses)

    def _is_allowed(self, handoff: Handoff, ctx: Context[User]) -> bool:
        desk, target = self._desk, handoff.targets[0]
        # These can reject or rewrite the message, and may have side effects.
        has_callback = handoff.on_handoff or handoff.choose or target.input_guards
        has_filter = handoff.context_filter or desk.team.context_filter
        return (
            not (has_callback or has_filter or desk.is_paused(target.name))
            and ctx.app.audience in get_agent_audiences(desk.config, target.name)
            and handoff.tool_name in desk.team.get_available_tools(ctx)
            and self._get_endpoint(target.name) == self._get_endpoint(desk.config.start)
        )

    def _get_endpoint(self, agent_name: str) -> tuple[object, ...]:
        """The key and the headers count too: they can select another account, or another server behind a gateway."""
        model: ModelConfig = self._desk.config.agents[agent_name].model or self._desk.config.model
        return model.base_url, model.api_key_env, model.headers
