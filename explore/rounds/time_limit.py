"""Fits a game's arms into its time, with room kept for a final training and for answering the test set."""

import asyncio
import logging
import time

from explore.rounds.arm import SFT, Arm
from explore.rounds.estimate import FIRST_CLOSING, MARGIN, Estimator, Speeds, build_estimator
from explore.rounds.round import RoundContext
from explore.system.processes import visible_gpus

log = logging.getLogger(__name__)


class TimeLimit:
    """All must be done by the monotonic time `end`. `rehearsed` speeds hold until the game has its own."""

    def __init__(self, context: RoundContext, end: float, rehearsed: Speeds | None) -> None:
        self._context, self._end, self._rehearsed = context, end, rehearsed
        self._estimator: Estimator | None = None

    async def play(self, arm: Arm) -> None:
        """An arm that does not fit is left out. One that overruns is stopped, with its work saved."""
        context, game = self._context, self._context.game
        self._estimator = estimator = self._estimator or await build_estimator(
            context.schedule, len(visible_gpus())
        )
        speeds = estimator.measure_speeds(game, self._rehearsed, context.servers.start_seconds)
        left = self._end - time.monotonic()
        reserve = MARGIN * (context.servers.start_seconds + speeds.seconds(estimator.final()))
        log.info("%.1f hours are left, and %.1f of them are kept for the end.", left / 3600, reserve / 3600)
        if context.schedule.is_optional(arm) and not arm.is_closing:
            reserve += MARGIN * speeds.seconds(estimator.list_work(FIRST_CLOSING))
        if (room := left - reserve) <= 0 or not (stories := self._fit(arm, estimator, speeds, room)):
            return
        # An arm is stopped in time for the final training, unless its own training has all the stories.
        played, knows_training = len(game.rounds()) - 1, speeds.is_measured or game.round(SFT)
        may_leave_stories = knows_training and arm.kind != "final" and not arm.is_closing
        finals = context.schedule.final_after(played) if may_leave_stories else []
        for_final = MARGIN * speeds.seconds(estimator.list_work(finals))
        if room <= for_final:
            return
        is_last = arm.kind == "round" and not context.schedule.final_after(arm.round, stories)
        end = asyncio.get_running_loop().time() + room

        async def play_arm() -> None:
            await context.find_items(arm, stories)
            if is_last:
                deadline.reschedule(end)
            await context.play(arm, stories)

        try:
            async with asyncio.timeout_at(end - for_final) as deadline:
                await context.servers.restarting(play_arm)
        except TimeoutError:
            if not deadline.expired():
                raise

    def _fit(self, arm: Arm, estimator: Estimator, speeds: Speeds, room: float) -> int:
        """Counts the stories that the arm can have. One that has begun or is optional never shrinks."""
        game, whole = self._context.game, self._context.schedule.count_stories(arm)
        if not speeds.is_measured:
            return whole
        if self._context.schedule.is_optional(arm):
            work = (estimator.with_followers if arm.kind == "round" else estimator.round)(arm, whole)
            return whole if MARGIN * (speeds.seconds(work) - game.seconds(arm)) <= room else 0
        if arm.kind not in ("round", "sft") or game.folder(arm).exists():
            if speeds.seconds(estimator.round(arm, whole)) - game.seconds(arm) > room:
                log.warning("%s may not end in time. To shorten it, lower its training's epochs.", arm.name)
            return whole
        if stories := estimator.fit_stories(arm, speeds, room):
            hours = speeds.seconds(estimator.with_followers(arm, stories)) / 3600
            log.info("%s: %d of %d stories fit, in about %.1f hours.", arm.name, stories, whole, hours)
        return stories
