"""Turns one story's prompts into progress, even while a slow model is part-way through a batch."""

from collections.abc import Sequence
from statistics import fmean

from explore.core.progress import Progress, watching_batch
from explore.models.protocol import Score, Scorer
from explore.prompts.render import Prompt
from explore.search.candidates import Candidate, rough_tokens


class StoryProgress:
    """A story's share goes by tokens, since reading the story takes as long as ten prompts."""

    def __init__(
        self, model: Scorer, progress: Progress, candidates: Sequence[Candidate], budget: int
    ) -> None:
        self._model, self._progress, self._left = model, progress, budget
        self._usual = fmean(
            candidate.usual_tokens(next(iter(candidate.references), None))
            for candidate in candidates
            if candidate.slots
        )
        self._spent = self._shown = 0.0

    async def score(self, prompts: Sequence[Prompt]) -> list[Score]:
        size = sum(rough_tokens(prompt.question, prompt.options) for prompt in prompts)
        size += 0 if self._spent else rough_tokens(prompts[0].context, ())
        self._left -= len(prompts)
        whole, counted = self._spent + size + self._left * self._usual, 0

        def advance(share: float, tokens: int) -> None:
            nonlocal counted
            self._progress.count(0, tokens - counted)
            counted = tokens
            self._show(max(self._shown, (self._spent + share * size) / whole))

        with watching_batch(advance):
            scores = await self._model.score(prompts)
        advance(1, sum(score.tokens for score in scores))
        self._progress.count(len(scores), 0)
        self._spent += size
        return scores

    def finish(self) -> None:
        """The stage counts a finished story itself."""
        self._show(0)

    def _show(self, share: float) -> None:
        self._progress.done += share - self._shown
        self._shown = share
