"""The product's search and mix, for benchmarks that bring their own target, judge or learner."""

from dataclasses import replace

from explore.core.seeds import stream
from explore.models.protocol import Score
from explore.questions.pools import JudgeFeedback
from explore.runs.lineage import JudgedStory
from explore.runs.verdicts import Judgement, Verdict, unjudged
from explore.search.candidates import list_candidates
from explore.search.experience import Learner, split_waves
from explore.search.objective import Prompting
from explore.search.story import search_story
from explore.train.mix import mix_story


class Guesser:
    """Stands in for the target under the strategy `random`, where no reply chooses an item."""

    def __init__(self, story):
        self._rng = stream(0, story.id, "guesses")

    async def score(self, prompts):
        logits = ([self._rng.gauss() for _ in prompt.options] for prompt in prompts)
        return [Score.of(values, tokens=0, are_logprobs=False) for values in logits]


async def search(stories, index, target_for, settings, found=None):
    """Searches in waves, as `explore search` does. A story that `found` has is not searched again."""
    learner, found, results = Learner(), {} if found is None else found, []
    for wave in split_waves(stories):
        experience = learner.experience
        for story in (story for story in wave if story.id not in found):
            candidates = list_candidates(story, index, settings.search, settings.seed, experience=experience)
            found[story.id] = await search_story(
                story,
                candidates,
                target_for(story),
                settings.search,
                settings.seed,
                prompting=Prompting(settings.target.scoring),
                learned=experience.spreads,
            )
        results += (own := [found[story.id] for story in wave])
        learner.add_results(own)
    return results


def judge_perfectly(result, wrong_keys=frozenset()):
    """A simulated judge, which knows the ids of the questions with wrong keys and upholds all the others."""
    verdicts = (
        Verdict(item, "rejected", "unsupported") if item.id in wrong_keys else Verdict(item, "verified")
        for item in result.kept
    )
    return Judgement(result.story.id, tuple(verdicts))


def mix(result, settings, *, is_tuned, judgement=None):
    judgement = judgement or unjudged(result)
    denied = frozenset(verdict.item.id for verdict in judgement.verdicts if verdict.denies_sketch)
    found = JudgedStory(replace(result, target_is_tuned=is_tuned), judgement)
    return mix_story(result.story, [found], [], JudgeFeedback(unsupported=denied), settings)
