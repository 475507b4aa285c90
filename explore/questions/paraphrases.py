"""Tests of whether an option may also be right, from the words of one story and its sketch."""

from functools import cached_property, reduce
from operator import or_

from explore.questions.characters import characters_of
from explore.questions.question import sketch_of
from explore.questions.similarity import Similarity
from explore.stories.story import Sketch, State, Story

# A text with this share of its meaningful words in a scenario may be true of it.
_FITTING_SHARE = 0.6
_FITTING_SHARE_OF_A_REASON = 0.5
# With less than this share, a scenario's text does not tell it.
_TELLING_SHARE = 1 / 3
# What someone means to do and what they do are often one thing in two wordings.
TWIN_STATES: dict[State, State] = {"intention": "action", "action": "intention"}


class ParaphraseFilter:
    def __init__(self, story: Story) -> None:
        self._story = story
        self.similarity = Similarity(" ".join(character.name for character in characters_of(story)))
        self._fitting: dict[tuple[str, State, int], bool] = {}

    @cached_property
    def sketch(self) -> Sketch:
        return sketch_of(self._story)

    def share_told(self, text: str, at: int) -> float:
        """Of its meaningful words, those that the scenario has."""
        return self._share(text, self._told[at])

    def is_told_elsewhere(self, answer: str, at: int) -> bool:
        """Stories sometimes stray from their sketch, and tell the answer in another scenario."""
        shares = [self._share(answer, told) for told in self._told]
        return shares[at] < _TELLING_SHARE and max(shares) >= _FITTING_SHARE

    def is_told_better(self, text: str, answer: str, at: int) -> bool:
        share = self.share_told(text, at)
        return share >= _TELLING_SHARE and share > self.share_told(answer, at)

    def fits(self, text: str, at: int) -> bool:
        return self._share(text, self._known[at]) >= _FITTING_SHARE

    def fits_state(self, text: str, state: State, at: int) -> bool:
        if (key := (text, state, at)) not in self._fitting:
            tracks = [self.sketch.tracks[each] for each in {state, TWIN_STATES.get(state, state)}]
            self._fitting[key] = (
                any(self.similarity.alike(text, track.short[at]) for track in tracks)
                or any(self.similarity.says(track.long[at], text) for track in tracks)
                or self.fits(text, at)
            )
        return self._fitting[key]

    def may_explain(self, reason: str, answer: str, at: int) -> bool:
        """A reason such as "Positive response" explains any step. So a wrong one must name something that
        the story tells in another scenario, and not in the one that this step leads to."""
        reasons = (track.reasons[at - 1] for track in self.sketch.tracks.values())
        if any(self.similarity.alike(reason, other) for other in reasons):
            return True
        here = self._known[at]
        # What happens in the scenario before can explain the step too, if that is where the answer is told.
        if not self._share(answer, self._told[at] & ~self._told[at - 1]):
            here |= self._known[at - 1]
        elsewhere = reduce(or_, self._told) & ~here
        return not self._share(reason, elsewhere) or self._share(reason, here) > _FITTING_SHARE_OF_A_REASON

    def _share(self, text: str, meaning: int) -> float:
        words = self.similarity.words(text)
        return (words.meaning & meaning).bit_count() / words.weight

    @cached_property
    def _told(self) -> list[int]:
        """The meaningful words of each scenario."""
        return [self.similarity.words(each.words()).meaning for each in self._story.scenarios]

    @cached_property
    def _known(self) -> list[int]:
        """Those, with the sketch's words for the states in that scenario."""
        tracks = self.sketch.tracks.values()
        return [
            told | self.similarity.words(" ".join(f"{t.short[at]} {t.long[at]}" for t in tracks)).meaning
            for at, told in enumerate(self._told)
        ]
