"""The shape of a game: which models it trains, in what order, from which model and on which stories.

1. Plain SFT on all the game's stories comes first, and is the submission until a model beats it on valid.
2. Round 1 takes half of the stories. Its target has not learned the task, so it trains on no searched item.
3. Each later round searches the last round's model on stories that it has not seen, and replays earlier data.
4. A round's baselines start from the same model as the round, with the same stories and as many tokens.
5. If the rounds end before they have had every story, a final training gives the best of them the rest.
6. The judge writes the unseen stories that a round lacks. If that round is not the best on valid, the game
   goes on from the best one, without those stories, and writes no more.
7. With `play.fill`, more rounds follow on written stories. Then a stretch trains the best model for one epoch
   on published-style questions, for as long as that gives a better one. Last, the best models are averaged.
"""

import math
from collections.abc import Collection, Iterator

from explore.models.identity import read_provenance
from explore.rounds.arm import CLOSING, SFT, UNTOUCHED, Arm, ArmKind
from explore.rounds.preflight import PlayInputs
from explore.rounds.record import PlayRun
from explore.settings.schema import Settings
from explore.stories.story import Story
from explore.train.averaging import can_average
from explore.train.base_model import base_name

# Round 1 must teach the task, and leave stories on which a model that has learned it can be searched.
_FIRST_SHARE = 0.5
_MOST_STRETCHES = 4
# For each closing arm of a kind, how many of the best models it is made from.
_PARENTS: dict[ArmKind, tuple[int, ...]] = {"stretch": (1,), "average": (2, 3)}


class Schedule:
    """`stories` are the game's: those that the untouched model has not seen, up to a limit for each round."""

    def __init__(self, game: PlayRun, settings: Settings, inputs: PlayInputs) -> None:
        self.game, self.settings, self.inputs = game, settings, inputs
        seen = note.stories if (note := read_provenance(base_name(settings))) else {}
        self._base_is_tuned = bool(seen)
        self._unseen = [story for story in inputs.stories if story.text_hash() not in seen]
        self._usable = self._unseen or inputs.stories
        self.stories = self._usable[: settings.limit and settings.limit * max(1, settings.play.rounds)]

    def arms_left(self, given_up: Collection[ArmKind] = ()) -> list[Arm]:
        """Lists what is still to be played, in order, if each model is the best so far.

        Once rounds are `given_up`, for want of time or after an error, so are their baselines and plain SFT.
        """
        game, play = self.game, self.settings.play
        arms, last = [UNTOUCHED], max(0, len(game.rounds()) - 1)
        if "round" not in given_up:
            arms += [SFT] if play.sft_first and play.rounds else []
            for number in range(1, (last := self._find_last_round(last)) + 1):
                arms += [Arm(number), *self.baselines(number)]
        arms += [] if "final" in given_up else self.final_after(last)
        arms = [arm for arm in arms if not game.round(arm)]
        for kind in (kind for kind in CLOSING if play.fill and last and kind not in given_up):
            arms += self._list_closing(kind, awaits_models=bool(arms))
        return arms

    def is_optional(self, arm: Arm) -> bool:
        """Whether only `play.fill` asks for the arm, so that it is played if there is time."""
        return arm.is_closing or (not arm.takes_all_stories and arm.round > self.settings.play.rounds)

    def rank_models(self) -> list[Arm]:
        """Lists the best tuned models, from which closing arms are made. In a tie, the earlier leads."""
        game, records = self.game, self.game.contenders()
        tuned = (arm for arm in records if arm.kind != "average" and game.is_trained(arm))
        return sorted(tuned, key=lambda arm: -records[arm].valid.accuracy.mean)[: max(_PARENTS["average"])]

    def choose_parents(self, arm: Arm) -> list[Arm]:
        """A closing arm that has begun keeps its parents. Before any model is tuned, it has none."""
        return self.game.parents().get(arm) or next(iter(self._list_untried(arm.kind)), self.rank_models())

    def _find_last_round(self, played: int) -> int:
        play = self.settings.play
        if not play.fill:
            has_stalled = played > 0 and played - self.game.best_round().round >= play.patience
            return played if has_stalled else max(played, play.rounds)
        if played > play.rounds and self.game.best_round() != Arm(played):
            return played
        last = max(played, play.rounds)
        while last < 2 * play.rounds and self.count_to_write(last + 1, self.count_stories(Arm(last + 1)))[-1]:
            last += 1
        return last

    def _list_closing(self, kind: ArmKind, awaits_models: bool) -> list[Arm]:
        begun = [arm for arm in self.game.parents() if arm.kind == kind]
        count = len(_PARENTS[kind] if awaits_models else self._list_untried(kind))
        if count and kind == "stretch":
            count = _MOST_STRETCHES - len(begun)
        new = (Arm(len(begun) + number, kind) for number in range(1, count + 1))
        return [arm for arm in (*begun, *new) if not self.game.round(arm)]

    def _list_untried(self, kind: ArmKind) -> list[list[Arm]]:
        """Lists the groups of the best models from which no arm of this kind has been made."""
        game, best = self.game, self.rank_models()
        if kind == "average":
            best = [arm for arm in best if can_average(game.folder(arm).training.model)]
        tried = [set(parents) for arm, parents in game.parents().items() if arm.kind == kind]
        return [best[:size] for size in _PARENTS[kind] if size <= len(best) and set(best[:size]) not in tried]

    def baselines(self, number: int) -> Iterator[Arm]:
        """A baseline that is asked for after its round is left out if a model that it needs is pruned."""
        game, play = self.game, self.settings.play
        wanted = {"plain": play.plain_sft, "control": play.control and self.trains_on_searched(number)}
        for arm in (Arm(number, "plain"), Arm(number, "control")):
            tuned = self.models_needed(arm) - {UNTOUCHED}
            if wanted[arm.kind] and all(game.is_trained(model) or not game.round(model) for model in tuned):
                yield arm

    def models_needed(self, baseline: Arm) -> set[Arm]:
        """The model that it starts from, and the one that a control searches."""
        return {self.parent(baseline), *([self.previous(baseline.round)] if baseline.finds_items else [])}

    def final_after(self, number: int, size: int | None = None) -> list[Arm]:
        """Gives the final training, if so many rounds leave stories unseen. `size` is the last one's."""
        if not number:
            return []
        settings, size = self.settings, size or self.count_stories(Arm(number))
        forgets = settings.play.train_from == "base" and not settings.train.mix.takes("earlier")
        seen = size + (0 if forgets else self.count_earlier(number))
        return [Arm(number, "final")] if seen < len(self.stories) else []

    def trains_on_searched(self, number: int) -> bool:
        return number > 0 and self.settings.train.mix.takes_searched(number > 1 or self._base_is_tuned)

    def parent(self, arm: Arm) -> Arm:
        """The model that the arm's training starts from."""
        if arm.is_closing:
            return next(iter(self.choose_parents(arm)), UNTOUCHED)
        if arm == SFT or self.settings.play.train_from == "base":
            return UNTOUCHED
        return self.game.best_round(arm.round) if arm.kind == "final" else self.previous(arm.round)

    def ancestors(self, arm: Arm) -> set[Arm]:
        """Every model whose training has gone into the arm's."""
        if arm == UNTOUCHED:
            return set()
        parents = self.choose_parents(arm) if arm.is_closing else [self.parent(arm)]
        return set(parents).union(*map(self.ancestors, parents))

    def previous(self, number: int) -> Arm:
        """The round whose model this one searches, and whose data it replays."""
        game, last = self.game, number - 1
        return game.best_round(last) if game.has_lost_with_written(last) else Arm(last)

    def count_to_write(self, number: int, size: int) -> list[int]:
        """Counts the unseen stories that each round up to this one lacks, as far as `play.written` allows."""
        settings, counts, searched = self.settings, list[int](), 0
        share = settings.play.written if settings.has_judge else 0
        real = sum(not story.writer for story in self.inputs.stories)
        for at, own in enumerate((*self._size_rounds(number - 1), size), 1):
            searched, written = searched + own, sum(counts)
            most = min(share * searched, real * share / (1 - share)) - written
            most = most if settings.train.mix.takes("earlier") else share * own
            counts.append(max(0, min(own, searched - written - len(self._unseen), math.floor(most))))
            share = 0 if self.game.has_lost_with_written(at) else share
        return counts

    def count_stories(self, arm: Arm) -> int:
        """Counts the stories that the arm's round searches, or that plain SFT or a final training takes."""
        if arm.takes_all_stories:
            return self.game.stories_planned(arm) or len(self.stories)
        return self._size_rounds(arm.round)[-1]

    def count_earlier(self, number: int) -> int:
        """Counts the stories that the rounds before this one search."""
        return sum(self._size_rounds(number - 1))

    def count_seen(self, text_hashes: Collection[str]) -> int:
        return sum(story.text_hash() in text_hashes for story in self._usable)

    def list_stories(self, arm: Arm, limit: int | None = None) -> list[Story]:
        """Lists the stories of an arm that searches none."""
        if arm.kind != "plain":
            return self._usable[: limit or self.count_stories(arm)]
        first = 1 if self.settings.train.mix.takes("earlier") else arm.round
        runs = (self.game.folder(Arm(number)) for number in range(first, arm.round + 1))
        return list({name: result.story for run in runs for name, result in run.results.items()}.values())

    def _size_rounds(self, count: int) -> list[int]:
        """A round that has begun keeps its size."""
        sizes, rounds, whole = list[int](), max(1, self.settings.play.rounds), len(self.stories)
        for number in range(1, count + 1):
            given = self.game.stories_planned(Arm(number)) or self.settings.limit
            wanted = given or size_round(number, rounds, whole - sum(sizes), whole)
            sizes.append(min(wanted, len(self.inputs.stories)))
        return sizes


def size_round(number: int, rounds: int, left: int, whole: int) -> int:
    """Gives a round its part of the stories that are `left`. Once none is, it takes seen ones again."""
    if number == 1 and rounds > 1:
        return math.ceil(_FIRST_SHARE * left)
    return math.ceil(left / max(1, rounds + 1 - number) if left > 0 else whole / rounds)
